"""The peak memory of `kcache ls`, `verify` and `gc` as a store grows.

python benchmarks/store_care.py [ENTRIES ...]

It fills a temporary folder, or a new namespace of the store in KCACHE_URL, and gc empties it again.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

from kcache_remote import Key, Kind
from kcache_remote._admin.inventory import open_tiers
from kcache_remote._base.threads import parallel_map
from kcache_remote._config.key_files import write_key_pair
from kcache_remote._config.settings import Settings
from kcache_remote._format.blobs import BlobRef, pack
from kcache_remote._format.names import blob_name, record_name
from kcache_remote._format.record import Record, sign

# Each with the field of its output that must equal the number of entries.
COMMANDS = {"ls": "count", "verify": "count", "gc --unused-for 0s": "removed_blobs"}
# A small parent, since a child's peak starts at the memory of the process that forked it.
MEASURE = """
import os, sys
_, status, usage = os.wait4(os.posix_spawn(sys.executable, sys.orig_argv[3:], os.environ), 0)
print(usage.ru_maxrss, file=sys.stderr)
sys.exit(os.waitstatus_to_exitcode(status))
"""


def fill(settings: Settings, count: int) -> None:
    store, namespace = open_tiers(settings, create=True).store.backend, settings.namespace
    store.connect(writable=True)

    def add(number: int) -> None:
        key, content = Key.of(Kind("kernel"), {"number": str(number)}), os.urandom(200)
        (blob,) = pack({"binary": content})
        ref = BlobRef.of(blob)
        record = Record(namespace, key, "", (("binary", len(content)),), (ref,), 1.0, time.time())
        store.put(blob_name(namespace, ref), blob)
        store.put(record_name(namespace, key, 0), sign(record, settings.signing_key).data)

    for _ in parallel_map(add, range(count)):
        pass


def peak_megabytes(command: str, environment: dict[str, str], count: int) -> float:
    kcache = [sys.executable, "-m", "kcache_remote", *command.split(), "--json"]
    done = subprocess.run(
        [sys.executable, "-c", MEASURE, *kcache], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)[COMMANDS[command]] == count
    return int(done.stderr.split()[-1]) * 1024 / 1e6


with tempfile.TemporaryDirectory() as scratch:
    write_key_pair(key_path := Path(scratch, "key"))
    print(f"{'entries':>8}", *(f"{command.split()[0]:>9}" for command in COMMANDS))
    for count in map(int, sys.argv[1:] or ("1000", "10000", "100000")):
        environment = {
            "KCACHE_URL": f"{scratch}/store",
            **os.environ,
            "KCACHE_NAMESPACE": f"benchmark-{uuid.uuid4().hex[:8]}",
            "KCACHE_SIGNING_KEY": str(key_path),
            "KCACHE_DIR": scratch,
        }
        fill(Settings.read(environment), count)
        peaks = [peak_megabytes(command, environment, count) for command in COMMANDS]
        print(f"{count:>8,}", *(f"{peak:>6.0f} MB" for peak in peaks), flush=True)
