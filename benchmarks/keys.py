"""How long it takes to complete keys: once in a process, and for each graph after the first.

    python benchmarks/keys.py

Each sample is a new process that compiles the training steps of several small models, with its
compiler caches empty. Timed is all that kcache runs to complete graph keys and guards and to
derive C++ keys, with the imports that this needs. PyTorch's own share of each call is not.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from typing import Any

SAMPLES = 7
MODELS = 6


def measure() -> list[float]:
    """Milliseconds for each model, whose forward and backward are two graphs."""
    import torch
    from torch._inductor.cpu_vec_isa import pick_vec_isa

    from kcache_inductor import cpp
    from kcache_inductor.keys.patches import edits
    from kcache_remote import Call

    spent = [0.0]

    def timed(function: Any, sign: int, applies: Any) -> Any:
        def timing(*arguments: Any) -> Any:
            if not applies(*arguments):
                return function(*arguments)
            spent[-1] -= sign * time.perf_counter()
            try:
                return function(*arguments)
            finally:
                spent[-1] += sign * time.perf_counter()

        return timing

    def is_for_keys(call: Any, wrapper: Any, hook: str) -> bool:
        call.is_timed = hook == "inductor.graph-keys"
        return call.is_timed

    # Stock PyTorch makes the same queries while it loads an entry, and keeps the answers.
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.utils._triton.triton_hash_with_backend() if device == "cuda" else pick_vec_isa()
    Call._through = timed(Call._through, 1, is_for_keys)
    Call.instead = timed(Call.instead, -1, lambda call, _: getattr(call, "is_timed", False))
    cpp._key = timed(cpp._key, 1, lambda *_: True)
    edits._note_original = timed(edits._note_original, 1, lambda _: True)
    for number in range(1, MODELS + 1):
        layer = torch.nn.Sequential(torch.nn.Linear(8, 8 * number), torch.nn.GELU()).to(device)
        torch._dynamo.reset()
        torch.compile(layer, dynamic=False)(torch.ones(4, 8, device=device)).sum().backward()
        spent.append(0.0)
    return [seconds * 1000 for seconds in spent[:-1]]


def sample(scratch: str, store: str) -> list[float]:
    home = tempfile.mkdtemp(dir=scratch)
    environment = {k: v for k, v in os.environ.items() if not k.startswith("KCACHE_")}
    environment |= {"KCACHE_URL": store, "KCACHE_SIGNING_KEY": f"{scratch}/key", "KCACHE_DIR": home}
    environment |= {"TORCHINDUCTOR_CACHE_DIR": f"{home}/inductor", "TRITON_HOME": home}
    command = [sys.executable, __file__, "measure"]
    return json.loads(
        subprocess.run(command, env=environment, capture_output=True, check=True).stdout
    )


def show(name: str, values: list[float]) -> None:
    print(
        f"{name:44} {statistics.median(values):6.1f} ms  ({min(values):.1f} to {max(values):.1f})"
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        keygen = [sys.executable, "-m", "kcache_remote", "keygen", f"{scratch}/key"]
        subprocess.run(keygen, capture_output=True, check=True)
        hosts = {
            "that fills": [sample(scratch, f"{scratch}/store-{each}") for each in range(3)],
            "that hits": [sample(scratch, f"{scratch}/store-0") for _ in range(SAMPLES)],
        }
    for host, samples in hosts.items():
        show(f"a host {host}, first model", [first for first, *_ in samples])
        later = [statistics.median(rest) / 2 for _, *rest in samples]
        show(f"a host {host}, each later graph", later)


if __name__ == "__main__":
    print(json.dumps(measure())) if sys.argv[1:] else main()
