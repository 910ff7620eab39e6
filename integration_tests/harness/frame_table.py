"""The checks of restored frames that the CPU and GPU share."""

import pytest

from . import frame_edits
from .frame_edits import CASES, EDITS
from .shares import ALL_EDITS, share_of

ON = {"KCACHE_FRAMES": "1"}
CHOSEN = tuple(share_of(EDITS, 9, always=[name for name in EDITS if EDITS[name].must_hit]))


def for_cpu(names):
    return tuple(name for name in names if not name.endswith("_on_gpu"))


def for_gpu_only(names):
    return tuple(name for name in names if name.endswith("_on_gpu"))


def run_cases(host, names, *, is_edited=False, **variables):
    arguments = frame_edits.write(names, host.home / "code", is_edited=is_edited)
    run = host.run(*arguments, **variables)
    errors = {n: e["error"] for n, e in run.report.items() if "error" in e and n not in EDITS}
    assert errors == {}
    assert not run.warnings
    return run


def traced(run):
    return {name for name, case in run.report.items() if case["traces"]}


def wrong(run, fleet, *, is_edited=False):
    """The cases that give neither eager's result nor, where Dynamo itself errs, stock's."""
    odd = {name: case for name, case in run.report.items() if case["compiled"] != case["eager"]}
    stock = odd and results(run_cases(fleet.host(), odd, is_edited=is_edited))
    return {name: case for name, case in odd.items() if case["compiled"] != stock[name]}


def results(run, of="compiled"):
    return {name: case[of] for name, case in run.report.items()}


@pytest.mark.adapter
class FrameEdits:
    names: tuple

    @pytest.fixture(scope="class")
    @classmethod
    def filled(cls, fleet, empty_store):
        store = empty_store() | ON
        run = run_cases(fleet.writer(store, PYTHONHASHSEED="1"), cls.names)
        assert wrong(run, fleet) == {}
        assert traced(run) == set(cls.names)
        return store, run

    def test_unedited_programs_are_restored_under_another_path_and_seed(self, fleet, filled):
        run = run_cases(fleet.reader(filled[0], PYTHONHASHSEED="2"), self.names)
        print(f"{len(self.names) - len(traced(run))} of {len(self.names)} were restored")
        assert wrong(run, fleet) == {}
        assert {name for name in traced(run) if not CASES[name].may_be_traced} == set()
        assert len(traced(run)) < len(self.names) / 3

    def test_no_edit_gives_a_wrong_result_and_harmless_ones_hit(self, fleet, filled):
        store, cold = filled
        run = run_cases(fleet.reader(store, PYTHONHASHSEED="3"), self.names, is_edited=True)
        assert wrong(run, fleet, is_edited=True) == {}
        harmless = {name for name in self.names if CASES[name].must_hit}
        assert harmless & traced(run) == set()
        unchanged = results(run, "eager").items() & results(cold, "eager").items()
        assert {name for name, _ in unchanged} <= harmless


@pytest.mark.adapter
class FramePrograms:
    names: tuple

    def test_a_fresh_host_traces_nothing_and_gets_stock_s_bits(self, fleet, empty_store):
        store = empty_store() | ON
        cold = run_cases(writer := fleet.writer(store), self.names)
        assert traced(cold) == set(self.names)
        run = run_cases(reader := fleet.reader(store, PYTHONHASHSEED="2"), self.names)
        assert traced(run) == set(), reader.kcache("explain").stdout
        assert not run.builds
        kinds = ("dynamo-frame", "aot-autograd", "fx-graph")
        assert not any(run.summary.kinds[kind].misses for kind in kinds)
        assert results(run) == results(cold)
        if ALL_EDITS:
            assert results(run) == results(run_cases(writer, self.names, KCACHE_MODE="off"))
            checked = run_cases(fleet.reader(store), self.names, KCACHE_VERIFY="100%")
            assert set(checked.summary.kinds["dynamo-frame"].verifications) == {"same"}
