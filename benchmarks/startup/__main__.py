"""Start-up time with no cache, with PyTorch's own caches and with kcache, side by side.

Every timed start has the machine to itself. Contenders take turns, so that a drift in the
machine's speed falls on all alike.
"""

import argparse
import json
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from . import report
from .contest import FOLDER, FRAMES, MEGA, OURS, REDIS, WARM, Contest

WORKLOADS = {
    "cpu": ["mlp_training", "gpt2_inference"],
    "gpu": ["resnet50_training", "gpt2_training", "llama_max_autotune", "triton_matmul"],
    "cpu-frames": ["llama32_inference", "llama32_training"],
    "gpu-frames": ["llama32_inference_on_gpu", "llama32_training_on_gpu"],
}
WITH_FRAMES = {*WORKLOADS["cpu-frames"], *WORKLOADS["gpu-frames"]}
"""These compare KCACHE_FRAMES with the warm host and with kcache alone, and with no other cache."""


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.startup", description=__doc__)
    names = [*WORKLOADS, *report.TITLES]
    parser.add_argument("workloads", nargs="+", choices=[*names, "none"], help="none only reports")
    parser.add_argument("--runs", type=int, default=5, help="of the warm host, and of kcache")
    parser.add_argument("--peer-runs", type=int, default=3, help="of the other caches")
    parser.add_argument(
        "--cold-runs",
        type=int,
        default=3,
        help="without and with kcache; 0 makes them all at once, and marks their times",
    )
    parser.add_argument("--results", type=Path, help="a JSON file to add the samples to")
    parser.add_argument("--chart", type=Path, help="an SVG file to draw all results in")
    options = parser.parse_args()
    if min(options.runs, options.peer_runs) < 1:
        parser.error("the ratios need every contender. Give --runs and --peer-runs at least 1.")
    if options.workloads == ["none"] and not (options.results and options.results.exists()):
        parser.error("there is nothing to report. Give --results the file of an earlier run.")
    return options


def earlier_results(path: Path | None) -> report.Results:
    try:
        return json.loads(path.read_text()) if path and path.exists() else {}
    except (OSError, ValueError) as error:
        sys.exit(f"{path} holds no results ({error}). Give --results another file.")


def fill_side_by_side(contests: list[Contest], *, with_cold: bool) -> None:
    """This also warms the page cache."""
    with ThreadPoolExecutor(3 * len(contests) or 1) as pool:
        fills = []
        for contest in contests:
            has_frames = contest.workload in WITH_FRAMES
            steps = [] if has_frames else [contest.fill_stock_redis]
            if with_cold:
                steps += [contest.compile_cold, contest.fill_ours]
                steps += [contest.fill_frames] * has_frames
            fills += map(pool.submit, steps)
    for fill in fills:
        fill.result()


def hold(contest: Contest, options: argparse.Namespace) -> report.Result:
    cold_compiles = (contest.compile_cold, contest.fill_ours)
    for turn in range(options.cold_runs):
        for compile_cold in reversed(cold_compiles) if turn % 2 else cold_compiles:
            compile_cold()
    for turn in range(options.runs):
        for contender in (WARM, OURS) if turn % 2 else (OURS, WARM):
            contest.start(contender)
        for contender in (REDIS, MEGA, FOLDER) if turn < options.peer_runs else ():
            contest.start(contender)
    return {
        "samples": contest.samples,
        "cold_alone": options.cold_runs > 0,
        "graph_bytes": contest.graph_bytes(),
        "resnet26": contest.start_resnet26() if contest.workload == "resnet50_training" else {},
    }


def hold_for_frames(contest: Contest, options: argparse.Namespace) -> report.Result:
    if options.cold_runs:
        contest.compile_cold()
    for turn in range(options.cold_runs):
        for fill in (contest.fill_ours, contest.fill_frames)[:: -1 if turn % 2 else 1]:
            fill()
    for turn in range(options.runs):
        for contender in (WARM, FRAMES) if turn % 2 else (FRAMES, WARM):
            contest.start(contender, STEADY_STEPS="20")
        if turn < options.peer_runs:
            contest.start(OURS)
    return {"samples": contest.samples, "cold_alone": options.cold_runs > 0}


def main() -> None:
    options = parse_arguments()
    named = [name for name in options.workloads if name != "none"]
    workloads = [each for name in named for each in WORKLOADS.get(name, [name])]
    results = earlier_results(options.results)
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as servers:
        contests = [servers.enter_context(Contest.prepared(w, Path(scratch, w))) for w in workloads]
        fill_side_by_side(contests, with_cold=not options.cold_runs)
        for contest in contests:
            run = hold_for_frames if contest.workload in WITH_FRAMES else hold
            results[contest.workload] = run(contest, options)
            if options.results:
                options.results.write_text(json.dumps(results) + "\n")
    print(report.tables(results))
    if options.chart:
        report.draw(results, options.chart)


if __name__ == "__main__":
    main()
