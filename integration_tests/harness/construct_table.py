"""The checks that the CPU and GPU tables of constructs share, against an uncached compile."""

import re

import pytest

from . import constructs, edits
from .edit_table import failures, named


def bits(run):
    return {name: case["bits"] for name, case in run.report["cases"].items()}


@pytest.mark.adapter
class ConstructTable:
    certain: dict
    uncertain = {name: case for name, (case, _) in constructs.UNCERTAIN.items()}  # noqa: RUF012

    @classmethod
    def run(cls, host, value, comment="", cases=None, **variables):
        cases = cases or constructs.FROZEN_WEIGHTS | cls.uncertain | cls.certain
        return host.run(*edits.write(cases, host.home / "code", value, comment), **variables)

    @pytest.fixture(scope="class")
    @classmethod
    def filled(cls, fleet, empty_store):
        store = empty_store()
        writer = fleet.writer(store)
        cold = cls.run(writer, 2)
        assert not failures(cold), str(failures(cold))
        assert not cold.warnings
        return store, writer

    def test_a_fresh_host_compiles_nothing_and_gets_stock_s_results(self, fleet, filled):
        store, writer = filled
        stock = self.run(writer, 2, KCACHE_MODE="off")
        assert named(stock, "traced") == set(stock.report["cases"])

        host = fleet.reader(store, USER="other", LOGNAME="other", PYTHONHASHSEED="7")
        run = self.run(host, 2, comment="a comment")
        assert failures(run) == {}
        assert bits(run) == bits(stock)
        assert named(run, "traced") == {*constructs.FROZEN_WEIGHTS, *self.uncertain}
        assert named(run, "lowered") == set()
        assert not run.builds
        assert not run.warnings
        reasons = [reason for _, reason in constructs.UNCERTAIN.values()]
        reasons.append("Cannot cache a graph with freezing enabled")
        assert len(run.stats.bypasses) == len(reasons)
        assert [r for r in reasons if not any(re.match(r, s) for s in run.stats.bypasses)] == []

    def test_every_edit_misses_and_gives_the_new_result(self, fleet, filled):
        run = self.run(fleet.reader(filled[0]), 3)
        assert failures(run) == {}
        assert named(run, "traced") == set(run.report["cases"])
        assert named(run, "lowered") >= set(constructs.FROZEN_WEIGHTS) - {"frozen_to_other_values"}
        assert "frozen_to_other_values" not in named(run, "lowered")

    def test_a_host_that_hits_can_run_a_backward_in_a_way_that_the_writer_never_did(
        self, fleet, filled
    ):
        names = "backward_that_never_runs", "cond_under_compiled_autograd"
        cases = {name: self.certain[name] for name in names}
        run = self.run(fleet.reader(filled[0]), 2, cases=cases, BACKWARD="1")
        assert failures(run) == {}
        assert named(run, "traced") == set()
        assert named(run, "lowered") == {"backward_that_never_runs"}
