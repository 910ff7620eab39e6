"""The checks that the CPU and GPU tables of constructs share, against an uncached compile."""

import re
import struct

import pytest

from . import constructs, edits
from .edit_table import CaseTable, failures, named

# On some GPUs the first attention call reorders its back ends, and later keys hold that.
WITH_ANOTHER_BACKWARD = "sdpa_kernel", "cond_under_compiled_autograd", "backward_that_never_runs"


def bits(run):
    return {name: case["bits"] for name, case in run.report["cases"].items()}


@pytest.mark.adapter
class ConstructTable(CaseTable):
    @classmethod
    def cases(cls):
        uncertain = {name: case for name, (case, _) in cls.uncertain.items()}
        return constructs.FROZEN_WEIGHTS | uncertain | cls.certain

    @classmethod
    def run(cls, host, value, comment="", cases=None, **variables):
        cases = cases or cls.cases()
        return host.run(*edits.write(cases, host.home / "code", value, comment), **variables)

    def test_a_fresh_host_compiles_nothing_and_gets_the_same_bits(self, fleet, filled):
        store, _, cold = filled
        assert named(cold, "traced") == set(cold.report["cases"])
        host = fleet.reader(store, USER="other", LOGNAME="other", PYTHONHASHSEED="7")
        run = self.run(host, 2, comment="a comment")
        assert failures(run) == {}
        assert bits(run) == bits(cold)
        assert named(run, "traced") == {*constructs.FROZEN_WEIGHTS, *self.uncertain}
        assert named(run, "lowered") <= set(constructs.ON_CPU)
        assert not run.builds
        assert not run.warnings
        reasons = [reason for _, reason in self.uncertain.values()]
        reasons.append("Cannot cache a graph with freezing enabled")
        assert len(run.stats.bypasses) == len(reasons)
        assert [r for r in reasons if not any(re.match(r, s) for s in run.stats.bypasses)] == []

    def test_digesting_changes_no_result_and_no_random_state(self, filled):
        _, writer, cold = filled
        cases = {name: case for name, case in self.cases().items() if "RANDOM" in case}
        stock = self.run(writer, 2, cases=cases, KCACHE_MODE="off")
        assert len(cases) > 1
        assert bits(stock) == {name: bits(cold)[name] for name in cases}

    def test_no_entry_holds_frozen_weights(self, filled):
        _, writer, _ = filled
        writer.kcache("inspect", "--kind", "fx-graph", "--extract", "found")
        pickles = [path.read_bytes() for path in writer.home.glob("found/**/graph.pickle")]
        frozen = [each for each in pickles if b"_frozen_param" in each]
        assert any(b"relu" in each for each in frozen)  # the one with those weights
        assert not any(struct.pack("f", constructs.WEIGHT) in each for each in frozen)

    def test_every_edit_misses_and_gives_the_new_result(self, fleet, filled):
        run = self.run(fleet.reader(filled[0]), 3)
        assert failures(run) == {}
        assert named(run, "traced") == set(run.report["cases"])
        unchanged = {name for name, _ in bits(run).items() & bits(filled[2]).items()}
        assert [name for name in unchanged if "RANDOM" in self.cases()[name]] == []
        assert named(run, "lowered") >= set(constructs.FROZEN_WEIGHTS) - {"frozen_to_other_values"}
        assert "frozen_to_other_values" not in named(run, "lowered")

    def test_a_host_that_hits_can_run_a_backward_in_a_way_that_the_writer_never_did(
        self, fleet, filled
    ):
        cases = {name: self.certain[name] for name in WITH_ANOTHER_BACKWARD}
        run = self.run(host := fleet.reader(filled[0]), 2, cases=cases, BACKWARD="1")
        assert failures(run) == {}
        assert named(run, "traced") == set(), host.kcache("explain").stdout
        assert named(run, "lowered") == {"backward_that_never_runs"}
