"""A fresh vLLM pod beside stock vLLM on its own warm disk, with the real engine.

Stock vLLM compiles each model first, which gives the tokens to compare with and a warm disk. Then
one pod fills the store, and fresh pods take turns with the warm one.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

from benchmarks.startup.contest import Contest
from integration_tests.harness.hosts import Host, Run
from integration_tests.harness.vllm_pods import QUIET, work

ENGINE = Path(__file__).with_name("engine.py")
VARIABLES = QUIET | {"GLOO_SOCKET_IFNAME": "lo", "VLLM_CPU_OMP_THREADS_BIND": "nobind"}
VARIABLES |= {"VLLM_ENABLE_V1_MULTIPROCESSING": "0", "HF_HUB_OFFLINE": "1"}


def measure(contest: Contest, family: str, options: argparse.Namespace) -> None:
    """Print a row for each start, and then the ratio of the first calls."""
    tokens = []

    def start(role: str, host: Host) -> Run:
        run = host.run(ENGINE, family, options.layers, options.mode, **VARIABLES)
        tokens.append(run.report["tokens"])
        cells = family, role, *work(run), tokens[-1] == tokens[0], f"{run.report['seconds']:.2f}"
        print("| " + " | ".join(map(str, cells)) + " |", *run.warnings, flush=True)
        return run

    store, stock = contest.empty_store(), contest.fleet.host()
    start("stock, cold", stock)
    start("kcache, filling", contest.fleet.writer(store))
    ratios = []
    for turn in range(options.pairs):
        hosts = [("kcache, fresh", contest.fleet.reader(store)), ("stock, warm", stock)]
        order = -1 if turn % 2 else 1
        ours, theirs = [start(*each).report["seconds"] for each in hosts[::order]][::order]
        ratios.append(ours / theirs)
    spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
    print(f"{family}: fresh / warm = {statistics.median(ratios):.2f} ({spread})", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.serving", description=__doc__)
    parser.add_argument("families", nargs="*", default=["Llama", "Mixtral"], metavar="FAMILY")
    parser.add_argument("--layers", type=int, default=8)
    parser.add_argument("--pairs", type=int, default=5, help="of a warm pod and a fresh one")
    parser.add_argument("--mode", choices=["piecewise", "default"], default="piecewise")
    options = parser.parse_args()
    if min(options.layers, options.pairs) < 1:
        parser.error("give --layers and --pairs at least 1.")
    columns = "model", "pod", "Dynamo traces", "AOTAutograd traces", "Inductor compiles", "builds"
    print("| " + " | ".join((*columns, "same tokens", "first call, s")) + " |\n" + "|---" * 8 + "|")
    with (
        tempfile.TemporaryDirectory() as scratch,
        Contest.prepared("", Path(scratch, "c")) as contest,
    ):
        for family in options.families:
            measure(contest, family, options)


if __name__ == "__main__":
    main()
