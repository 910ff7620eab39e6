"""Where the main thread's time goes, on a host that fills the cache and then on a fresh one."""

import argparse
import re
import shutil
import sys
import tempfile
from collections import Counter
from pathlib import Path

from integration_tests.harness.hosts import PROGRAMS, Host

from .contest import Contest
from .report import TITLES, table

_SAMPLES_A_SECOND = 50
_OUR_FRAME = re.compile(r"/kcache_(remote|inductor|triton)/")
_THEIR_FRAME = re.compile(r"-packages/(torch|triton|transformers|timm)/|_tests/programs/")
# A sample goes to the first line that matches one of its frames, "Class.function (file:line)".
_OUR_WORK = {
    "importing it, and attaching its hooks": r"^autoload |Hook\._attach ",
    "importing boto3 and redis": r"^result_within |Store\.connect ",
    "lookups": r"Cache\.get ",
    "waiting for the installs' hashes": r"HeadStart\.wait ",
    "letting uploads end before a timing": r"UploadQueue\.paused ",
    "waiting at exit": r"^_exit_function ",
    "keys, packing, signing and the rest": "",
}
_THEIR_WORK = {
    "Loading graphs and their kernels": r"\.wrap_post_compile |AOTAutogradCache\._lookup ",
    "The graph's key, with instruction-set probes": r"AOTAutogradCache\.try_load ",
    "Compiling and tuning": r"^compile_fx|^Autotuner\.run |\.autotune_to_one_config ",
    "Dynamo's tracing and guards": r"/_dynamo/convert_frame\.py",
    "Importing the compiler": r"^compile .*/torch/__init__\.py",
    "The step, with any compile of its backward pass": r"<lambda> .*/timed_start\.py",
    "The program's imports, set-up and exit": "",
}


def sample(host: Host, workload: str, stacks: Path) -> Counter[str]:
    py_spy = [shutil.which("py-spy"), "record", "--rate", _SAMPLES_A_SECOND, "--output", stacks]
    py_spy += ["--format", "raw", "--full-filenames", "--idle", "--threads", "--"]
    program = (sys.executable, PROGRAMS / "timed_start.py", workload)
    run = host.command(*py_spy, *program, check=False, OMP_NUM_THREADS=None)
    if '"finished"' not in run.stdout:  # py-spy's status is not the program's
        sys.exit(run.stdout + run.stderr)
    return seconds_in(stacks.read_text())


def seconds_in(samples: str) -> Counter[str]:
    """Of the main thread, which has no name in its first samples and no frame in its last."""
    thread = re.findall(r"^thread \((\w+)\): MainThread", samples, re.MULTILINE)[0]
    seconds: Counter[str] = Counter()
    for stack, count in re.findall(rf"^thread \({thread}\)(.*) (\d+)$", samples, re.MULTILINE):
        seconds[work_of(stack.split(";")[1:] or [""])] += int(count) / _SAMPLES_A_SECOND
    return seconds


def work_of(frames: list[str]) -> str:
    """What a hook passes on to PyTorch or Triton is their work."""
    theirs = [depth for depth, frame in enumerate(frames) if _THEIR_FRAME.search(frame)]
    below = frames[max(theirs, default=0) :]
    if any(map(_OUR_FRAME.search, below)):
        return "kcache: " + _first_match(_OUR_WORK, below)
    return _first_match(_THEIR_WORK, frames)


def _first_match(patterns: dict[str, str], frames: list[str]) -> str:
    return next(w for w, each in patterns.items() if any(re.search(each, f) for f in frames))


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.startup.profile", description=__doc__)
    parser.add_argument("workload", choices=TITLES)
    parser.add_argument("--stacks", type=Path, help="a folder to keep py-spy's samples in")
    options = parser.parse_args()
    if not shutil.which("py-spy"):
        parser.error('py-spy is not on PATH. Run: pip install ".[benchmark]"')
    if options.stacks and options.stacks.is_file():
        parser.error(f"{options.stacks} is a file. Give --stacks a folder.")
    columns = {}
    with (
        tempfile.TemporaryDirectory() as scratch,
        Contest.prepared(options.workload, Path(scratch, "contest")) as contest,
    ):
        folder, store = (options.stacks or Path(scratch)).resolve(), contest.empty_store()
        folder.mkdir(parents=True, exist_ok=True)
        for name, host in (("filling", contest.fleet.writer), ("fresh", contest.fleet.reader)):
            stacks = folder / f"{options.workload}-{name}.txt"
            columns[f"{name}, s"] = sample(host(store), options.workload, stacks)
    works = [*_THEIR_WORK, *(f"kcache: {work}" for work in _OUR_WORK)]
    rows = [[work, *(f"{each[work]:.2f}" for each in columns.values())] for work in works]
    print(table([TITLES[options.workload], *columns], rows))


if __name__ == "__main__":
    main()
