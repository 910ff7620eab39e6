"""An operator's week, with real compiles: warm the cache, gate a deploy, see why pods missed."""

import json
import re
import shutil
import subprocess
import sys
from unittest import mock

import pytest

import kcache_inductor
from kcache_remote._cli._program import Ending
from kcache_remote._kit.finding import State

from ..harness.hosts import PROGRAMS
from ..harness.site import Site

pytestmark = pytest.mark.adapter

FAILED = 79
PROGRAM = (sys.executable, PROGRAMS / "deployed.py")
SHAPES = "the shape of input 0 (`x`) is ({}, 8) here and (4, 8) there"


@pytest.fixture(scope="module")
def store(empty_store):
    return empty_store()


@pytest.fixture(scope="module")
def ci(fleet, store):
    """A runner that has warmed the store for 4 rows."""
    runner = fleet.writer(store, KCACHE_TRUSTED_KEYS=fleet.folder / "key.pub", KCACHE_STRICT=1)
    warmed = runner.kcache("run", "--require-stored", "--", *PROGRAM, 4)
    assert (warmed.report["lowerings"], bool(warmed.builds)) == (1, True)
    return runner


@pytest.fixture
def kcache(compilers, tmp_path):
    """Runs a command as a host, in this process. Its program is forked, to spare the imports."""

    def kcache(host, *arguments, status=0, **variables):
        def fork(command, environment, quiet=False):
            unset = dict.fromkeys(host.environment)
            run = compilers.run(host, *command, check=False, **unset | environment)
            kcache.program = run
            return Ending(run.status)

        settings = host.environment | {"KCACHE_DIR": host.cache_dir} | variables
        settings = dict.fromkeys(("KCACHE_SIGNING_KEY", "KCACHE_TRUSTED_KEYS")) | settings
        with mock.patch("kcache_remote._cli.run.run_program", fork):
            return Site({}, tmp_path).kcache(*arguments, status=status, **settings)

    return kcache


def causes(verdict):
    return {problem["cause"] for problem in verdict["problems"]}


def test_the_week(fleet, compilers, store, ci, kcache, tmp_path):
    gate = ci.kcache("run", "--require-hits", "--", *PROGRAM, 4)
    assert (gate.report["lowerings"], gate.builds) == (0, {})
    assert "--require-hits passed" in gate.stderr
    assert set(json.loads(ci.kcache("stats", "--last", "--json").stdout)["hits"]) == {"redis"}

    compilers.run(ci, "deployed.py", 5, KCACHE_MODE="read-only")  # the runner's own disk has it now
    changed = kcache(ci, "run", "--require-hits", "--json", "deployed.py", 5, status=FAILED)
    assert kcache.program.report["lowerings"] == 1
    assert (changed.json["passed"], causes(changed.json)) == (False, {SHAPES.format(5)})
    assert re.search(r"Ranker.forward \(deployed.py:\d+\) missed", changed.stderr)
    assert SHAPES.format(5) in kcache(ci, "explain").stdout

    for label, *arguments in (("v7", 6), ("v7", 6), ("v8", 4, "one-thread")):
        pod = fleet.reader(store, KCACHE_LABEL=f"ranker:{label}")
        assert compilers.run(pod, "deployed.py", *arguments).report["lowerings"] == 1
        shutil.rmtree(pod.home)

    laptop = fleet.reader(store)
    found = {
        "; ".join(each["causes"]): each
        for each in kcache(laptop, "explain", "--fleet", "--json").json["causes"]
    }
    shape, threads = found[SHAPES.format(6)], found["the thread count is 1 here and 2 there"]
    assert (shape["function"], shape["runs"], shape["labels"]) == (
        "Ranker.forward",
        2,
        ["ranker:v7"],
    )
    assert (threads["runs"], threads["sample"]["label"]) == (1, "ranker:v8")
    assert shape["seconds"] > 0
    assert {kind for each in found.values() for kind in each["kinds"]} <= {
        "aot-autograd",
        "cpu-probe",
    }
    told = rf"2 runs, [\d.]+ s: Ranker.forward missed\n  - {re.escape(SHAPES.format(6))}\n"
    assert re.search(told, kcache(laptop, "explain", "--fleet").stdout)
    kcache(laptop, "report", "--fleet", tmp_path / "page.html")
    assert SHAPES.format(6) in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize(
    ("words", "variables", "cause"),
    [
        ([4], {"TORCHDYNAMO_DISABLE": 1}, "nothing was looked up"),
        ([4, "bypass"], {}, "it could not be cached"),
        (
            [4, "suppress-errors"],
            {"AWS_SECRET_ACCESS_KEY": "wrong-secret", "KCACHE_REDIS_URL": None},
            "bad-credentials",
        ),
    ],
    ids=["compiler off", "bypass", "wrong secret"],
)
def test_warming_that_leaves_the_fleet_nothing_fails(ci, kcache, words, variables, cause):
    arguments = "run", "--require-stored", "--json", "deployed.py", *words
    verdict = kcache(ci, *arguments, status=FAILED, **variables).json
    assert verdict["program_status"] == 0
    assert any(cause in each for each in causes(verdict)), verdict["problems"]


def test_a_forward_whose_backward_never_runs_passes_both_gates(ci, kcache):
    for flag, lowerings in (("--require-stored", 1), ("--require-hits", 0)):
        kcache(ci, "run", flag, "deployed.py", 4, "no-backward")
        assert kcache.program.report["lowerings"] == lowerings


def test_a_second_run_saves_nothing_until_the_compiler_s_disk_is_wiped(fleet, compilers, store, ci):
    host = fleet.reader(store)
    first, second = (compilers.run(host, "deployed.py", 4) for _ in range(2))
    assert (first.builds, second.builds, second.stats.misses) == ({}, {}, {})
    assert (first.stats.saved_seconds > 0, second.stats.saved_seconds) == (True, 0)
    third = compilers.run(host, "deployed.py", 4, TORCHINDUCTOR_CACHE_DIR=host.home / "new")
    assert (set(third.stats.hits), third.stats.saved_seconds > 0) == ({"local"}, True)


def test_a_pod_with_any_uid_and_no_home_hits(fleet, store, ci):
    as_nobody = "unshare", "--user", "--map-user=54321", "--map-group=54321"
    if subprocess.run([*as_nobody, "true"], capture_output=True).returncode:
        pytest.skip("this system allows no user namespaces")
    pod = fleet.reader(store, KCACHE_SUMMARY=1)
    run = pod.command(*as_nobody, *PROGRAM, 4, HOME=None, _KCACHE_RUN=None)
    assert run.report["lowerings"] == 0
    (summary,) = run.warnings
    assert re.match(r"kcache: hits [1-9]\d*, misses 0,", summary)
    last = pod.command(*as_nobody, sys.executable, "-m", "kcache_remote", "runs", HOME=None)
    assert len(last.stdout.strip().splitlines()) == 3


def test_a_model_is_named_by_its_own_class(fleet, compilers, store):
    assert compilers.run(fleet.reader(store), "named_models.py").report == {
        "decorated": ["Base.forward"],
        "inherited": ["Derived.forward"],
        "in place": ["Derived.forward"],
        "bound forward": ["Derived.forward"],
        "replaced forward": ["Broken.forward"],
        "another method": ["Derived.encode"],
        "graph breaks": ["Broken.forward"],
        "compiled in its class": ["Decorated.forward"],
        "torch's own": ["Sequential.forward"],
        "a block of an eager model": ["Derived.forward"],
        "function of a model": ["step"],
        "Llama": ["LlamaForCausalLM.forward"],
        "Qwen2": ["Qwen2ForCausalLM.forward"],
        "GPT-2": ["GPT2LMHeadModel.forward"],
    }


def test_doctor_fails_a_cpu_host_without_a_compiler():
    def state(**environment):
        checks = (each for check in kcache_inductor.ADAPTER.checks for each in check(environment))
        return {each.subject: each.state for each in checks}["C++ compiler"]

    with mock.patch("torch.cuda.is_available", return_value=False):
        assert (state(), state(CXX="no-such-g++")) == (State.OK, State.FAIL)
