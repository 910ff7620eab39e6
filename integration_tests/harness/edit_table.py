"""The checks that the CPU and GPU tables of edits share: fill, edit, rerun, compare with eager."""

import re

import pytest

from . import edits

KEPT, EDITED = "tensor_constant", "backward"


def failures(run):
    return {name: case["error"] for name, case in run.report["cases"].items() if case["error"]}


def named(run, fact):
    return {name for name, case in run.report["cases"].items() if case[fact]}


def causes(run):
    """The reasons for its bypasses, without the places that they name."""
    return {re.sub(r"^in .*?:\d+\), ", "", reason) for reason in run.stats.bypasses}


class CaseTable:
    """Cases with a store that a writer has filled. A subclass says how to `run` them."""

    certain: dict
    uncertain: dict

    @pytest.fixture(scope="class")
    @classmethod
    def filled(cls, fleet, empty_store):
        store = empty_store()
        writer = fleet.writer(store)
        run = cls.run(writer, 2)
        assert not failures(run), str(failures(run))
        assert not run.warnings
        return store, writer, run


class EditTable(CaseTable):
    stale_without_digests: int

    @classmethod
    def run(cls, host, value, comment="", **variables):
        cases = cls.certain | {name: case for name, (case, _) in cls.uncertain.items()}
        arguments = edits.write(cases, host.home / "code", value, comment)
        return host.run(*arguments, **variables)

    @pytest.mark.adapter
    def test_unedited_ops_hit_under_another_path_user_and_seed_with_comments_added(
        self, fleet, filled
    ):
        store, _, cold = filled
        host = fleet.reader(store, USER="other", LOGNAME="other", PYTHONHASHSEED="7")
        run = self.run(host, 2, comment="a comment\n\n    # and a blank line")
        assert failures(run) == {}
        assert named(run, "aot_hit") == set(self.certain)
        assert named(run, "lowered") <= {"lowering_that_reads_the_environment"}
        assert {reason for _, reason in self.uncertain.values()} <= causes(run) == causes(cold)

    @pytest.mark.adapter
    def test_no_edit_is_served_stale_on_a_fresh_host(self, fleet, filled):
        store, _, _ = filled
        assert failures(self.run(fleet.reader(store), 3)) == {}

    def test_no_edit_is_served_stale_from_the_writer_s_own_disk(self, filled):
        _, writer, _ = filled
        assert failures(self.run(writer, 3, KCACHE_MODE="read-only")) == {}

    def edit_one_of_two(self, host, **variables):
        arguments = edits.write({name: self.certain[name] for name in (KEPT, EDITED)}, host.home, 2)
        edits.write({EDITED: self.certain[EDITED]}, host.home, 3)
        return host.run(*arguments, **variables)

    def test_an_edit_to_one_op_leaves_the_other_graphs_hitting(self, fleet, filled):
        run = self.edit_one_of_two(fleet.reader(filled[0]))
        assert named(run, "aot_hit") == {KEPT}

    @pytest.fixture(scope="class")
    @classmethod
    def filled_without_digests(cls, filled):
        store, writer, _ = filled
        cls.run(writer, 2, WITHOUT_DIGESTS="1")
        return store | {"WITHOUT_DIGESTS": "1"}

    def test_the_table_fails_without_the_digests(self, fleet, filled_without_digests):
        stale = failures(self.run(fleet.reader(filled_without_digests), 3))
        print(f"{len(stale)} stale; not stale: {set(self.certain) - set(stale)}")
        assert len(stale) >= self.stale_without_digests

    def test_verify_mode_finds_the_stale_hit_and_no_other(self, fleet, filled_without_digests):
        host = fleet.reader(filled_without_digests)
        run = self.edit_one_of_two(host, KCACHE_VERIFY="100%")
        assert failures(run) == {}
        assert run.summary.kinds["aot-autograd"].verifications == {"same": 1, "different": 1}
        assert run.summary.kinds["fx-graph"].verifications == {"same": 2}
        (difference,) = host.cache_dir.glob("runs/*/*.diff")
        assert str(difference) in run.warnings[0]
        assert re.search(r"^-.*2\.0.*\n\+.*3\.0", difference.read_text(), re.MULTILINE)
