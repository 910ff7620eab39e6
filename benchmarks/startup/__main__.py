"""Start-up time with no cache, with PyTorch's own caches and with kcache, side by side.

Contenders take turns, so that a drift in the machine's speed falls on all alike.
"""

import argparse
import json
import os
import tempfile
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from . import report
from .contest import FOLDER, MEGA, OURS, REDIS, WARM, Contest

WORKLOADS = {
    "cpu": ["mlp_training", "gpt2_inference"],
    "gpu": ["gpt2_training", "resnet50_training", "llama_max_autotune", "triton_matmul"],
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.startup", description=__doc__)
    names = [*WORKLOADS, *WORKLOADS["cpu"], *WORKLOADS["gpu"]]
    parser.add_argument("workloads", nargs="+", choices=[*names, "none"], help="none only reports")
    parser.add_argument("--runs", type=int, default=5, help="of the warm host, and of kcache")
    parser.add_argument("--peer-runs", type=int, default=3, help="of the other caches")
    parser.add_argument("--cold-runs", type=int, default=3, help="without and with kcache")
    parser.add_argument(
        "--lanes", type=int, default=1, help="workloads at once, on their own cores"
    )
    parser.add_argument("--results", type=Path, help="a JSON file to add the samples to")
    parser.add_argument("--chart", type=Path, help="an SVG file to draw all results in")
    return parser.parse_args()


def hold(contest: Contest, options: argparse.Namespace) -> dict[str, Any]:
    contest.fill_stock_redis()  # untimed, and so it also warms the page cache
    for _ in range(options.cold_runs):
        contest.compile_cold()
        contest.fill_ours()
    for turn in range(options.runs):
        for contender in (WARM, OURS) if turn % 2 else (OURS, WARM):
            contest.start(contender)
        for contender in (REDIS, MEGA, FOLDER) if turn < options.peer_runs else ():
            contest.start(contender)
    return {"samples": contest.samples, "graph_bytes": contest.graph_bytes}


def run_lane(workloads: Sequence[str], options: argparse.Namespace, lane: int) -> dict[str, Any]:
    cores = sorted(os.sched_getaffinity(0))
    width = len(cores) // options.lanes
    results = {}
    for workload in workloads[lane :: options.lanes]:
        own_cores = cores[lane * width : (lane + 1) * width]
        with (
            tempfile.TemporaryDirectory() as scratch,
            Contest.prepared(workload, own_cores, Path(scratch, "contest")) as contest,
        ):
            results[workload] = hold(contest, options)
    return results


def main() -> None:
    options = parse_arguments()
    named = [name for name in options.workloads if name != "none"]
    workloads = [each for name in named for each in WORKLOADS.get(name, [name])]
    has_results = options.results and options.results.exists()
    results = json.loads(options.results.read_text()) if has_results else {}
    with ProcessPoolExecutor(options.lanes) as pool:
        for lane in pool.map(partial(run_lane, workloads, options), range(options.lanes)):
            results |= lane
            if options.results:
                options.results.write_text(json.dumps(results) + "\n")
    print(report.tables(results))
    if options.chart:
        report.draw(results, options.chart)


if __name__ == "__main__":
    main()
