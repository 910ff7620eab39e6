"""The checks that the CPU and GPU share: fill, rerun, change one thing, compare with no cache."""

import pytest


def unexpected(cases, fact, found):
    """The cases in which it is not as they expect."""
    return [n for n, case in cases.items() if case["expected"].get(fact, 0) not in (found(n), None)]


class WorldTable:
    module: str
    """In programs/, with the cases."""
    places = slice(0, None, 1)
    """Those of them that are run."""

    @classmethod
    def run(cls, host, value):
        run = host.run("changed_worlds.py", cls.module, value, cls.places.start, cls.places.step)
        failures = {name: case["result"] for name, case in run.report["cases"].items()}
        assert {name: each for name, each in failures.items() if isinstance(each, str)} == {}
        assert not run.warnings
        return run

    @pytest.fixture(scope="class")
    @classmethod
    def filled(cls, fleet, empty_store):
        store = empty_store()
        return store, cls.run(fleet.writer(store, PYTHONHASHSEED="1"), 2).report["cases"]

    @pytest.fixture(scope="class")
    @classmethod
    def changed(cls, fleet, filled):
        return cls.run(fleet.reader(filled[0]), 3).report["cases"]

    def test_an_unchanged_rerun_builds_nothing_and_gives_the_same(self, fleet, filled):
        store, cold = filled
        run = self.run(fleet.reader(store, PYTHONHASHSEED="2"), 2)
        assert run.builds == {}
        cases = run.report["cases"]
        assert [name for name in cases if cases[name]["result"] != cold[name]["result"]] == []
        assert unexpected(cases, "lowers", lambda name: cases[name]["lowerings"]) == []
        assert unexpected(cases, "traces", lambda name: cases[name]["traced"]) == []

    def test_a_changed_host_gets_exactly_what_an_uncached_compile_gives(self, filled, changed):
        assert [name for name, case in changed.items() if case["result"] != case["uncached"]] == []
        results = {name: case["result"] for name, case in filled[1].items()}
        assert unexpected(changed, "alike", lambda n: changed[n]["uncached"] == results[n]) == []

    def test_a_change_makes_a_host_trace_only_if_the_compile_reads_it(self, changed):
        assert unexpected(changed, "shares", lambda name: not changed[name]["traced"]) == []
