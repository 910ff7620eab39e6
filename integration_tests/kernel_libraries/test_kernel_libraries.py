"""Helion's and FlashInfer's autotuners and FlashInfer's JIT, with a stand-in for the GPU's clock.

One module, so that one process imports the libraries. Each writer's clock favours other configs
than each reader's, so equal choices can only have come through the store.
"""

import json

import pytest

from kcache_flashinfer.kinds import TIMINGS
from kcache_helion.kinds import CONFIG

from ..harness.native_builds import builds_of, compiler_work, logging_compiler
from ..harness.spoiling import spoil

pytestmark = pytest.mark.triton

WRITER, READER = {"SLOPE": -1, "FASTEST": 2}, {"SLOPE": 1, "FASTEST": 1}


class Site:
    """A store, and fresh hosts that run one program against it."""

    def __init__(self, program, fleet, tuners, settings):
        self.program, self.fleet, self.tuners, self.settings = program, fleet, tuners, settings

    def write(self, *words, **variables):
        return self.start(self.fleet.writer(self.settings), *words, **WRITER | variables).finish()

    def read(self, *words, **variables):
        return self.start(self.reader(), *words, **READER | variables).finish()

    def reader(self):
        return self.fleet.reader(self.settings)

    def start(self, host, *words, **variables):
        return self.tuners.start(host, self.program, *words, **variables)

    def run_ranks(self, meeting):
        """Runs two ranks, of which only the first can reach what has been stored."""
        hosts = self.reader(), self.fleet.reader(self.settings, KCACHE_NAMESPACE="other")
        ranks = [
            self.start(host, "plain", RANK=rank, MEETING=meeting, **READER)
            for rank, host in enumerate(hosts)
        ]
        return [rank.finish(120) for rank in ranks]


@pytest.fixture(scope="module")
def site(fleet, tuners, variables, empty_store):
    return lambda program: Site(program, fleet, tuners, empty_store("folder") | variables)


@pytest.fixture(scope="module")
def helion(site):
    filled = site("helion_kernel.py")
    filled.first = filled.write("plain", "listed")
    return filled


@pytest.fixture(scope="module")
def flashinfer(site):
    filled = site("flashinfer_tuning.py")
    filled.first = filled.write("plain")
    return filled


@pytest.fixture(scope="module")
def jit(site, tmp_path_factory):
    """With a toolkit of empty libraries, in which FlashInfer can build C++."""
    filled, toolkit = site("flashinfer_module.py"), tmp_path_factory.mktemp("cuda")
    (toolkit / "lib64").mkdir()
    for library in ("libcuda.so", "libcudart.so"):
        (toolkit / "lib64" / library).write_text("/* nothing */")
    filled.settings |= {"CUDA_HOME": toolkit, "CXX": logging_compiler(toolkit)}
    first = filled.write(".cpp")
    assert (first.report, first.stats.writes, first.warnings) == (42, 1, [])
    return filled


def timed(run):
    return [each["timings"] > 0 for each in run.report]


def bypasses(run):
    return run.stats.bypasses


def test_a_fresh_host_takes_helion_s_configs_and_times_nothing(helion):
    run = helion.read("plain", "listed", "logged", HELION_AUTOTUNE_RANDOM_SEED=7)
    searched, listed = (each["config"] for each in helion.first.report)
    assert timed(helion.first) == [True, True]
    assert listed == {"block_sizes": [64]}
    assert run.report == [{"config": each, "timings": 0} for each in (searched, listed, searched)]
    assert not helion.first.warnings + run.warnings


def test_helion_tunes_again_after_any_change_to_what_it_reads(helion):
    host, changes = helion.reader(), ("helper", "global", "shape", "setting", "relisted")
    assert timed(helion.start(host, *changes).finish()) == [True] * len(changes)
    explained = host.kcache("explain").stdout
    assert "a function or value that it reads, is different" in explained
    assert timed(helion.read("plain", GPU_NAME="Another")) == [True]
    assert timed(helion.read("plain", HELION_CAP_AUTOTUNE_NUM_NEIGHBORS=2)) == [True]


def test_helion_s_own_switches_keep_their_meaning(helion):
    run = helion.read("forced", "pinned")
    assert timed(run) == [True, False]
    assert run.report[1]["config"] == {"block_sizes": [32]}
    assert bypasses(run) == {"tuning is forced": 1}
    assert timed(helion.read("plain", HELION_SKIP_CACHE=1)) == [True]


def test_a_forced_tuning_fills_the_store_unless_the_cache_is_skipped(site):
    empty = site("helion_kernel.py")
    empty.write("forced", "listed", HELION_SKIP_CACHE=1)
    assert timed(empty.read("plain", "listed")) == [True, True]
    config = empty.write("forced").report[0]["config"]
    assert empty.read("plain").report == [{"config": config, "timings": 0}]


def test_a_config_that_does_not_fit_its_kernel_is_replaced(fleet, site):
    spoilt = site("helion_kernel.py")
    spoilt.write("plain")
    spoil(fleet, spoilt.settings, CONFIG, lambda _: b'{"block_sizes": [16, 16, 16]}')
    run = spoilt.write("plain")
    assert timed(run) == [True]
    assert "unusable" in run.stderr
    assert spoilt.read("plain").report == [run.report[0] | {"timings": 0}]


def test_ranks_that_tune_a_helion_kernel_together_all_tune(helion, tmp_path):
    for run in helion.run_ranks(tmp_path / "meeting"):
        assert timed(run) == [True]
        assert bypasses(run) == {"its ranks tune together": 1}


def test_a_fresh_host_takes_flashinfer_s_tactics_and_times_nothing(flashinfer):
    run = flashinfer.read("plain", FLASHINFER_WORKSPACE_BASE="elsewhere")
    assert flashinfer.first.report == [{"choices": [2, 2], "timings": 8}]
    assert run.report == [{"choices": [2, 2], "timings": 0}]
    assert not flashinfer.first.warnings + run.warnings


def test_flashinfer_tunes_again_after_any_change_to_what_it_reads(flashinfer):
    runs = [
        flashinfer.read("code", "tactics", "dtype"),
        flashinfer.read("plain", GPU_NAME="Another"),
        flashinfer.read("plain", FLASHINFER_JIT_DEBUG=1),
    ]
    assert [each["choices"] for run in runs for each in run.report] == [[1, 1]] * 5


def test_flashinfer_s_own_file_comes_first_and_gets_the_fleet_s_tactics(flashinfer):
    host = flashinfer.reader()
    assert timed(flashinfer.start(host, "file", **READER).finish()) == [False]
    own = host.home / "own.json"
    saved = json.loads(own.read_text())
    tactics = {name: value for name, value in saved.items() if not name.startswith("_")}
    assert [value[1] for value in tactics.values()] == [2, 2]

    edited = {name: [runner, 3, *rest] for name, (runner, _, *rest) in tactics.items()}
    own.write_text(json.dumps(saved | edited))
    run = flashinfer.start(host, "file", **READER).finish()
    assert run.report == [{"choices": [3, 3], "timings": 0}]


def test_clearing_flashinfer_s_cache_has_it_tune_again(flashinfer):
    assert [each["choices"] for each in flashinfer.read("plain", "cleared").report] == [
        [2, 2],
        [1, 1],
    ]


def test_a_tactic_that_does_not_launch_here_is_not_taken(flashinfer):
    run = flashinfer.read("plain", BROKEN=2)
    assert run.report == [{"choices": [1, 1], "timings": 6}]
    assert "unusable" in run.stderr


def test_timings_of_a_tactic_that_is_out_of_range_are_replaced(fleet, site):
    spoilt = site("flashinfer_tuning.py")
    spoilt.write("plain")
    spoil(fleet, spoilt.settings, TIMINGS, lambda _: b'{"0": [2.0], "9": [1.0]}')
    assert spoilt.write("plain", FASTEST=3).report == [{"choices": [3, 3], "timings": 8}]
    assert spoilt.read("plain").report == [{"choices": [3, 3], "timings": 0}]


def test_ranks_whose_runner_may_hold_a_collective_all_time_it(flashinfer, tmp_path):
    for run in flashinfer.run_ranks(tmp_path / "meeting"):
        assert run.report == [{"choices": [1, 1], "timings": 8}]


def test_a_fresh_host_runs_no_compiler_for_a_flashinfer_module(jit):
    host = jit.reader()
    run = host.run("flashinfer_module.py", ".cpp")  # not forked, so the hooks meet a real import
    assert (run.report, compiler_work(host), run.warnings) == (42, [], [])


@pytest.mark.parametrize(("change", "answer"), [({"ANSWER": 50}, 52), ({"FLAG": 3}, 43)])
def test_an_edited_header_or_flag_builds_the_module_again(jit, change, answer):
    host = jit.reader()
    assert jit.start(host, ".cpp").finish().report == 42
    assert jit.start(host, ".cpp", **change).finish().report == answer
    assert builds_of(host) == ["answer.so", "answer_answer.o"]


def test_a_reader_keeps_a_module_that_was_built_without_kcache(jit):
    host = jit.reader()
    jit.start(host, ".cpp", FLAG=4, KCACHE_MODE="off").finish()
    assert builds_of(host)
    assert jit.start(host, ".cpp", FLAG=4).finish().report == 44
    assert compiler_work(host) == []


def test_no_module_is_fetched_where_the_jit_is_disabled(jit):
    run = jit.start(jit.reader(), ".cpp", FLASHINFER_DISABLE_JIT=1).finish(check=False)
    assert "MissingJITCacheError" in run.stderr
