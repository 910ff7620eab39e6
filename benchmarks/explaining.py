"""What `kcache explain` costs a hit, a miss and a record, and how long it searches.

    python benchmarks/explaining.py

The model is a 12-layer transformer. A hit's cost is far below what a clock can tell on a whole
compile, so it is counted in function calls, with the hook off and on.
"""

import cProfile
import gc
import json
import os
import pstats
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from typing import Any

ENTRIES = 2000


def compile_model(batch: int) -> float:
    """CPU seconds from `torch.compile` to the first result."""
    import torch

    torch._dynamo.reset()
    block = torch.nn.TransformerEncoderLayer(64, 4, 256, 0.0, batch_first=True)
    model, x = torch.nn.TransformerEncoder(block, 12), torch.randn(batch, 16, 64)
    gc.collect()
    started = time.process_time()
    with torch.no_grad():
        torch.compile(lambda x: model(x))(x)
    return time.process_time() - started


def measure() -> None:
    from kcache_inductor.keys import complete
    from kcache_inductor.keys import details as graph_details
    from kcache_inductor.keys.capture import explaining
    from kcache_remote import Entry, Key, active_cache
    from kcache_remote._format.details import DETAILS_NOTE

    describe, spent = graph_details.describe, []

    def timed(*arguments: Any) -> Any:
        started = time.process_time()
        details = describe(*arguments)
        spent.append(time.process_time() - started)
        return details

    graph_details.describe = timed
    cold = compile_model(2)
    print(f"miss: {sum(spent) * 1000:.0f} ms for {len(spent)} graphs, of {cold:.1f} s")
    keys = list(complete._made.values())
    cache = active_cache()
    for key in keys:
        (signed,) = cache._tiers.local.records(key)
        size = len(signed.data) + sum(blob.size for blob in signed.record.blobs)
        print(f"{key.kind.name} entry: {len(signed.record.notes[DETAILS_NOTE])} of {size} bytes")

    spent.clear()
    for problem in ("warming up", "off", "", "off", ""):
        explaining.turned_off = problem
        with cProfile.Profile() as profile:
            compile_model(2)
        print(f"hit, hook {problem or 'on'}: {pstats.Stats(profile).total_calls} calls")
    print(f"details made for hits: {len(spent)}")

    traced = keys[0]
    for number in range(ENTRIES):
        details = {**traced.details(), "host": {"the GPU": str(number)}}
        key = replace(Key.of(traced.kind, {"graph": str(number)}), details=details.copy)
        cache.put(key, Entry({}))
    cache.flush(600)
    compile_model(3)


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        kcache = [sys.executable, "-m", "kcache_remote"]
        environment = {k: v for k, v in os.environ.items() if not k.startswith("KCACHE_")}
        environment |= {"KCACHE_DIR": scratch, "TORCHINDUCTOR_CACHE_DIR": f"{scratch}/inductor"}
        program = [sys.executable, __file__, "measure"]
        subprocess.run([*kcache, "run", "--", *program], env=environment, check=True)
        started = time.monotonic()
        output = subprocess.check_output([*kcache, "explain", "--json"], env=environment)
        print(f"explain among {ENTRIES} alike entries: {time.monotonic() - started:.1f} s")
        print(*json.loads(output)["explanations"][-1]["causes"])


if __name__ == "__main__":
    measure() if sys.argv[1:] else main()
