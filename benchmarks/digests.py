"""How long completing a graph's key takes, with 20 custom ops and with none.

    python benchmarks/digests.py

Each sample is the first compile of a new process on a warm cache, which is when the cost matters.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

SAMPLES = 5
OPS = 20


def measure(custom: bool, training: bool) -> float:
    """Milliseconds spent in our part of the AOTAutograd key."""
    import torch
    from torch._inductor.cpu_vec_isa import pick_vec_isa

    from kcache_inductor import graph_keys

    def make_op(number: int) -> Callable[[Any], Any]:
        def body(x: torch.Tensor) -> torch.Tensor:
            return (x * number).sin()

        if not custom:
            return body
        op = torch.library.triton_op(f"bench::op{number}", body, mutates_args=())
        op.register_autograd(lambda ctx, gradient: gradient * number)
        return op

    spent = []
    complete = graph_keys.complete_aot_key

    def timed(*arguments: Any) -> Any:
        started = time.perf_counter()
        result = complete(*arguments)
        spent.append(time.perf_counter() - started)
        return result

    def model(x: torch.Tensor) -> torch.Tensor:
        for op in ops:
            x = op(x)
        return x.sum()

    graph_keys.complete_aot_key = timed
    ops = [make_op(number) for number in range(2, OPS + 2)]
    device = "cuda" if torch.cuda.is_available() else "cpu"
    # Stock PyTorch makes the same queries while it loads the entry, and keeps the answers.
    torch.utils._triton.triton_hash_with_backend() if device == "cuda" else pick_vec_isa()
    result = torch.compile(model)(torch.randn(64, 64, device=device, requires_grad=training))
    if training:
        result.backward()
    return sum(spent) * 1000


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        kcache = [sys.executable, "-m", "kcache_remote", "run", "--", sys.executable, __file__]
        environment = {k: v for k, v in os.environ.items() if not k.startswith("KCACHE_")}
        environment |= {"KCACHE_DIR": scratch, "TORCHINDUCTOR_CACHE_DIR": f"{scratch}/inductor"}
        for name, arguments in {
            "no custom op, training": [False, True],
            f"{OPS} custom ops, inference": [True, False],
            f"{OPS} custom ops, training": [True, True],
        }.items():
            command = [*kcache, json.dumps(arguments)]
            _fill, *samples = (
                float(
                    subprocess.run(command, env=environment, capture_output=True, check=True).stdout
                )
                for _ in range(SAMPLES + 1)
            )
            spread = f"{min(samples):.1f} to {max(samples):.1f}"
            print(f"{name:28} {statistics.median(samples):6.1f} ms  ({spread})")


if __name__ == "__main__":
    print(measure(*json.loads(sys.argv[1]))) if sys.argv[1:] else main()
