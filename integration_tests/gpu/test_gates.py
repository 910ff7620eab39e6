"""The gates and `doctor` on a GPU, where tuning adds lookups that no CPU program makes."""

import json
import sys

import pytest

from ..harness.hosts import PROGRAMS

FAILED = 79


def gate(host, flag, program, *arguments):
    """Returns the verdict, the program's own report, and its real builds."""
    command = "run", flag, "--json", "--", sys.executable, PROGRAMS / program, *arguments
    run = host.kcache(*command, check=False)
    verdict = json.loads(run.stdout)
    assert (run.status, verdict["program_status"]) == (FAILED * (not verdict["passed"]), 0)
    report = next(line for line in run.stderr.splitlines() if line.startswith('{"aot_traces"'))
    return verdict, json.loads(report), run.builds


@pytest.mark.parametrize(
    "program",
    [
        ("workloads.py", "warm_workers", "mlp_training"),
        ("models.py", "llama:1"),
        ("tuned_matmul.py",),
    ],
    ids=["training", "max-autotune", "hand-written kernel"],
)
def test_the_gate_fails_until_the_store_is_warm(fleet, empty_store, program):
    runner = fleet.writer(empty_store(), KCACHE_TRUSTED_KEYS=fleet.folder / "key.pub")
    early, _, builds = gate(runner, "--require-hits", *program)
    assert (early["passed"], builds["ptxas"] > 0) == (False, True)

    warmed, work, _ = gate(runner, "--require-stored", *program)
    assert (warmed["problems"], work["timings"] > 0) == ([], True)

    late, work, builds = gate(runner, "--require-hits", *program)
    assert (late["problems"], work["lowerings"], work["timings"], builds) == ([], 0, 0, {})


def test_doctor_passes_a_gpu_host_without_compilers_and_says_what_it_lacks(fleet, empty_store):
    host = fleet.reader(empty_store(), CC="no-such-gcc", CXX="no-such-g++")
    findings = json.loads(host.kcache("doctor", "--json").stdout)["checks"]
    states = {each["subject"]: each["state"] for each in findings}
    assert (states["C compiler"], states["C++ compiler"]) == ("note", "note")
