"""How long the digests of a graph's custom ops take: with 20 of them, and by a model's depth.

    python benchmarks/digests.py

A sample of the 20 ops is a new process's first compile on a warm cache, when the cost matters.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

SAMPLES = 5
OPS = 20
LAYERS = (4, 40)
DEEP_MODELS = Path(__file__).parents[1] / "integration_tests" / "programs" / "deep_models.py"


def measure(training: bool) -> float:
    """Milliseconds spent on them for the AOTAutograd key."""
    import torch
    import torch._inductor.compile_fx

    from kcache_inductor.keys.custom_ops import digests

    def make_op(number: int) -> Callable[[Any], Any]:
        def body(x: torch.Tensor) -> torch.Tensor:
            return (x * number).sin()

        op = torch.library.triton_op(f"bench::op{number}", body, mutates_args=())
        op.register_autograd(lambda ctx, gradient: gradient * number)
        return op

    spent = []
    complete = digests.digest_traced

    def timed(*arguments: Any) -> Any:
        started = time.perf_counter()
        result = complete(*arguments)
        spent.append(time.perf_counter() - started)
        return result

    def model(x: torch.Tensor) -> torch.Tensor:
        for op in ops:
            x = op(x)
        return x.sum()

    digests.digest_traced = timed
    ops = [make_op(number) for number in range(2, OPS + 2)]
    device = "cuda" if torch.cuda.is_available() else "cpu"
    result = torch.compile(model)(torch.randn(64, 64, device=device, requires_grad=training))
    if training:
        result.backward()
    return sum(spent) * 1000


def compare_depths(command: list[str], environment: dict[str, str]) -> None:
    """Key models of each depth by turns in one process, after one that does the imports."""
    arguments = map(str, (1, *LAYERS * SAMPLES))
    run = subprocess.run([*command, *arguments], env=environment, capture_output=True, check=True)
    _, *samples = json.loads(run.stdout)
    for place, layers in enumerate(LAYERS):
        own = samples[place :: len(LAYERS)]
        times = [seconds * 1000 for _, seconds in own]
        name = f"{layers} layers, {sum(own[0][0].values())} runs of their code"
        spread = f"{min(times):.1f} to {max(times):.1f}"
        print(f"{name:32} {statistics.median(times):6.1f} ms  ({spread})")


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        kcache = [sys.executable, "-m", "kcache_remote", "run", "--", sys.executable, __file__]
        environment = {k: v for k, v in os.environ.items() if not k.startswith("KCACHE_")}
        environment |= {"KCACHE_DIR": scratch, "TORCHINDUCTOR_CACHE_DIR": f"{scratch}/inductor"}
        for name, arguments in {
            f"{OPS} custom ops, inference": [False],
            f"{OPS} custom ops, training": [True],
        }.items():
            command = [*kcache, json.dumps(arguments)]
            _fill, *samples = (
                float(
                    subprocess.run(command, env=environment, capture_output=True, check=True).stdout
                )
                for _ in range(SAMPLES + 1)
            )
            spread = f"{min(samples):.1f} to {max(samples):.1f}"
            print(f"{name:32} {statistics.median(samples):6.1f} ms  ({spread})")
        compare_depths([*kcache[:-1], str(DEEP_MODELS)], environment)


if __name__ == "__main__":
    print(measure(*json.loads(sys.argv[1]))) if sys.argv[1:] else main()
