"""What each start-up hook gains a fresh host: starts with and without it, compared pair by pair.

With --release, also against another release of kcache-remote, as installed by
`pip install --no-deps --target FOLDER PATH`.
"""

import argparse
import json
import os
import random
import statistics
import tempfile
import time
from pathlib import Path

from integration_tests.harness.hosts import Host

from .contest import Contest
from .report import table

BASELINE = "all hooks"


def start(host: Host, workload: str) -> dict[str, float]:
    """Seconds from `torch.compile` to the first result, and from the process's start to its end."""
    spawned = time.time()
    run = host.run("timed_start.py", workload, OMP_NUM_THREADS=None)
    assert not run.warnings, run.warnings
    first_call = run.report["finished"] - run.report["started"]
    return {"first call": first_call, "to exit": time.time() - spawned}


def extra_seconds(samples: list[dict[str, float]], baseline: list[dict[str, float]]) -> list[str]:
    """For each measure, the median difference within a turn, and its quartiles."""
    cells = []
    for measure in baseline[0]:
        pairs = zip(samples, baseline, strict=True)
        low, middle, high = statistics.quantiles(a[measure] - b[measure] for a, b in pairs)
        cells.append(f"{middle:+.2f} ({low:+.2f} to {high:+.2f})")
    return cells


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.startup.hooks", description=__doc__)
    parser.add_argument("workload", help="a function of timed_start.py, such as mlp_training")
    parser.add_argument("hooks", nargs="*", help="values for KCACHE_DISABLE, one for each row")
    parser.add_argument("--turns", type=int, default=9)
    parser.add_argument("--release", type=Path, help="a folder with another release in it")
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as scratch,
        Contest.prepared(options.workload, Path(scratch, "contest")) as contest,
    ):
        stores = {BASELINE: contest.empty_store()}
        if options.release:
            path = [str(options.release.resolve()), os.environ.get("PYTHONPATH", "")]
            stores["the other release"] = contest.empty_store() | {"PYTHONPATH": ":".join(path)}
        for store in stores.values():
            start(contest.fleet.writer(store), options.workload)
        for hook in options.hooks:
            stores[f"without {hook}"] = stores[BASELINE] | {"KCACHE_DISABLE": hook}
        samples: dict[str, list[dict[str, float]]] = {name: [] for name in stores}
        for turn in range(options.turns):
            for name in random.Random(turn).sample(list(stores), len(stores)):
                samples[name].append(start(contest.fleet.reader(stores[name]), options.workload))
    print(json.dumps(samples))
    baseline = samples.pop(BASELINE)
    medians = [f"{statistics.median(each[m] for each in baseline):.2f}" for m in baseline[0]]
    rows = [[name, *extra_seconds(each, baseline)] for name, each in samples.items()]
    print(table([options.workload, "first call, s", "to exit, s"], [[BASELINE, *medians], *rows]))


if __name__ == "__main__":
    main()
