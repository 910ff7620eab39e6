"""The compile work that is left on a fresh host, for real programs on their real libraries.

Stock PyTorch compiles each program first, which gives the result to compare with and a warm disk.
Then one host fills the store, and fresh hosts take turns with the warm one.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from benchmarks.startup.contest import Contest
from integration_tests.harness.hosts import Host, Run

PROGRAM = Path(__file__).with_name("library.py")
NAMES = ["lora", "autograd_function", "liger", "torchao_int8", "generate", "diffusers_flux"]
NAMES += ["lightning", "fsdp2", "selective_checkpointing", "qlora", "mixture_of_experts"]
NAMES += ["flex_attention", "timm_with_optimizer", "bert_without_no_grad"]
WORK = ("dynamo_traces", "aot_traces", "lowerings", "builds")
NEED_A_GPU = {"liger"}
COLUMNS = ["program", "Dynamo traces", "AOTAutograd traces", "Inductor compiles", "builds"]
COLUMNS += ["equals stock's / writer's result", "first result / warm host's"]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.programs", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(NAMES)}")
    parser.add_argument("--layers", type=int, default=2)
    parser.add_argument("--pairs", type=int, default=1, help="of a warm host and a fresh one")
    parser.add_argument("--frames", action="store_true", help="set KCACHE_FRAMES=1")
    options = parser.parse_args()
    if unknown := set(options.names) - set(NAMES):
        parser.error(f"there is no program {min(unknown)}. Choose from {', '.join(NAMES)}.")
    if min(options.layers, options.pairs) < 1:
        parser.error("give --layers and --pairs at least 1.")
    return options


def has_gpu() -> bool:
    probe = "import torch; raise SystemExit(not torch.cuda.is_available())"
    return not subprocess.run([sys.executable, "-c", probe], capture_output=True).returncode


def measure(contest: Contest, name: str, options: argparse.Namespace) -> list[str]:
    """One program's row. Each count is that of a fresh host, and then that of the warm one."""

    def start(role: str, host: Host) -> Run:
        run = host.run(PROGRAM, name, options.layers, OMP_NUM_THREADS=None)
        notes = *run.warnings, *run.stats.bypasses
        print(name, role, json.dumps(run.report), *notes, sep=": ", file=sys.stderr)
        return run

    store, stock = contest.empty_store(), contest.fleet.host()
    store |= {"KCACHE_FRAMES": "1"} if options.frames else {}
    cold = start("cold", stock)
    filled = start("filling", contest.fleet.writer(store))
    runs: dict[str, list[Run]] = {"fresh": [], "warm": []}
    for turn in range(options.pairs):
        hosts = [("fresh", fresh := contest.fleet.reader(store)), ("warm", stock)]
        for role, host in reversed(hosts) if turn % 2 else hosts:
            runs[role].append(start(role, host))
        shutil.rmtree(fresh.home)
    pairs = zip(runs["fresh"], runs["warm"], strict=True)
    ratios = [ours.report["seconds"] / theirs.report["seconds"] for ours, theirs in pairs]
    spread = f" ({min(ratios):.2f} to {max(ratios):.2f})" * (len(ratios) > 1)
    ours, theirs = (work_of(runs[role][-1]) for role in runs)
    bits = {run.report["bits"] for run in runs["fresh"]}
    return [
        name,
        *(f"{ours[work]} / {theirs[work]}" for work in WORK),
        " / ".join("yes" if bits == {each.report["bits"]} else "no" for each in (cold, filled)),
        f"{statistics.median(ratios):.2f}{spread}",
    ]


def work_of(run: Run) -> Counter[str]:
    return Counter(run.report | {"builds": run.builds.total()})


def main() -> None:
    options = parse_arguments()
    names = options.names or [name for name in NAMES if name not in NEED_A_GPU or has_gpu()]
    print("| " + " | ".join(COLUMNS) + " |\n" + "|---" * len(COLUMNS) + "|")
    with (
        tempfile.TemporaryDirectory() as scratch,
        Contest.prepared("", Path(scratch, "c")) as contest,
    ):
        for name in names:
            print("| " + " | ".join(measure(contest, name, options)) + " |", flush=True)


if __name__ == "__main__":
    main()
