"""Lookups in stores of 10,000 and of 100,000 entries, and what one host's start asks of them.

    python -m benchmarks.load [FOLDER]

Filling takes minutes and 2 GB of disk, so a FOLDER keeps the stores for the next run.
"""

import io
import random
import statistics
import sys
import tarfile
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path

from integration_tests.harness.forks import running_nursery
from integration_tests.harness.hosts import Fleet
from integration_tests.harness.proxy import Proxy
from integration_tests.harness.servers import Minio, Redis, aws_environment, wait_until
from integration_tests.harness.stores import environment_of, new_store
from integration_tests.programs.client import key_of
from kcache_remote import Cache
from kcache_remote._config.key_files import read_signing_key, write_key_pair
from kcache_remote._format.blobs import BlobRef, pack
from kcache_remote._format.names import blob_name, record_name
from kcache_remote._format.record import Record, sign

SIZES = (10_000, 100_000)
ENTRY_BYTES, LOOKUPS, BATCH = 2000, 500, 2500
# A start: two graphs that are too large for the index, and their kernels and tuning results.
START = {f"graph-{n}": 1_000_000 for n in range(2)} | {f"small-{n}": 10_000 for n in range(200)}


def objects(numbers, signing_key):
    for number in numbers:
        key = key_of(str(number))
        (blob,) = pack({"code": random.Random(number).randbytes(ENTRY_BYTES)})
        ref, files = BlobRef.of(blob), (("code", ENTRY_BYTES),)
        record = Record("default", key, "", files, (ref,), 1.0, time.time(), "", {"host": "a-host"})
        yield blob_name("default", ref), blob
        yield record_name("default", key, 0), sign(record, signing_key).data


def batches(count):
    return (range(first, first + BATCH) for first in range(0, count, BATCH))


def fill_bucket(count, minio, signing_key):
    """With archives, which MinIO unpacks. It goes on where an earlier run stopped."""
    bucket = f"entries-{count}"
    with suppress(minio.client.exceptions.BucketAlreadyOwnedByYou):
        minio.client.create_bucket(Bucket=bucket)
    minio.client.put_object(Bucket=bucket, Key=".kcache/id", Body=f"{count:032}".encode())
    for numbers in batches(count):
        with suppress(minio.client.exceptions.ClientError):
            last = record_name("default", key_of(str(numbers[-1])), 0)
            minio.client.head_object(Bucket=bucket, Key=last)
            continue
        with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w") as tar:
            for name, data in objects(numbers, signing_key):
                (member := tarfile.TarInfo(name)).size = len(data)
                tar.addfile(member, io.BytesIO(data))
        unpacked = {"snowball-auto-extract": "true"}
        minio.client.put_object(Bucket=bucket, Key="a", Body=archive.getvalue(), Metadata=unpacked)


def fill_index(count, redis, signing_key):
    prefix = f"kcache-index:{count:032}:"
    for numbers in batches(count):
        pipeline = redis.client.pipeline(transaction=False)
        for name, data in objects(numbers, signing_key):
            pipeline.set(prefix + name, data, ex=7 * 24 * 3600)
        pipeline.execute()
    redis.client.bgsave()
    wait_until(lambda: not redis.client.info("persistence")["rdb_bgsave_in_progress"])


def time_lookups(minio, indexes, key_path, scratch):
    """The sizes take turns, lookup by lookup, so that both meet the same machine."""
    print("| Median lookup, ms |", " | ".join(f"{size:,} entries" for size in SIZES), "|")
    for tier, is_hit in (("Redis", True), ("S3", True), ("Redis and S3", False)):
        caches, seconds = {}, {size: [] for size in SIZES}
        for size in SIZES:
            settings = {
                "KCACHE_URL": f"s3://entries-{size}",
                "KCACHE_REDIS_URL": "" if tier == "S3" else indexes[size].url,
                "KCACHE_TRUSTED_KEYS": f"{key_path}.pub",
                "KCACHE_DIR": str(scratch / f"{tier}-{size}"),
            }
            caches[size] = Cache.from_environment(settings)
        numbers = {size: random.Random(size).sample(range(size), LOOKUPS) for size in SIZES}
        with environment_of(minio.environment):
            for turn in range(LOOKUPS):
                for size, cache in caches.items():
                    key = key_of(str(numbers[size][turn]) if is_hit else f"absent-{turn}")
                    started = time.perf_counter()
                    entry = cache.get(key)
                    seconds[size].append(time.perf_counter() - started)
                    assert bool(entry) == is_hit
        medians = (f"{statistics.median(seconds[size]) * 1000:.2f}" for size in SIZES)
        print(f"| {'Hit' if is_hit else 'Miss'} in {tier} |", " | ".join(medians), "|")


def count_requests(minio, redis, scratch):
    fleet, store = Fleet(scratch), new_store("s3+redis", minio, redis, scratch)
    gets = [f"get:{name}" for name in START]
    puts = [f"put:{name}:::{size}" for name, size in START.items()]
    with running_nursery(fleet) as nursery, Proxy(minio.port) as s3, Proxy(redis.port) as index:
        store |= aws_environment(s3.port) | {"KCACHE_REDIS_URL": f"redis://127.0.0.1:{index.port}"}

        def start(title, host, *actions):
            s3.clear(), index.clear()
            redis.client.config_resetstat()
            assert not nursery.run(host, "client.py", *actions).warnings
            methods = Counter(trip.request.split(b" ")[0] for trip in s3.round_trips)
            commands = redis.client.info("stats")["total_commands_processed"] - 1
            figures = (methods[b"GET"], methods[b"PUT"], f"{s3.bytes_down / 1e6:.2f}", commands)
            figures += (f"{index.bytes_down / 1e6:.2f}", index.connections)
            print(f"| {title} |", " | ".join(map(str, figures)), "|")

        print("| One start | S3 GET | PUT | MB down | Redis commands | MB down | Connections |")
        start("Writer, cold store", fleet.writer(store), *gets, *puts)
        start("Fresh reader", reader := fleet.reader(store), *gets)
        start("The same reader again", reader, *gets)
        start("Fresh writer", fleet.writer(store), *gets)
        redis.client.flushall()
        start("Fresh reader, index lost", fleet.reader(store), *gets)


def main():
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (folder := Path(sys.argv[1]) if sys.argv[1:] else scratch / "stores").mkdir(exist_ok=True)
        if not (key_path := folder / "key").exists():
            write_key_pair(key_path)
        minio = stack.enter_context(Minio(folder / "minio"))
        indexes = {size: stack.enter_context(Redis(folder / f"redis-{size}")) for size in SIZES}
        for size, redis in indexes.items():
            fill_bucket(size, minio, signing_key := read_signing_key(str(key_path)))
            if not redis.client.dbsize():
                fill_index(size, redis, signing_key)
            used = redis.client.info("memory")
            each = (used["used_memory"] - used["used_memory_startup"]) / size
            print(f"Redis, {size:,} entries of {ENTRY_BYTES} bytes: {each:.0f} bytes each")
        time_lookups(minio, indexes, key_path, scratch)
        count_requests(minio, stack.enter_context(Redis(scratch / "redis")), scratch)


if __name__ == "__main__":
    main()
