"""The checks that the CPU and GPU share: fill, rerun, change one thing, compare with no cache."""

import pytest


class WorldTable:
    module: str
    """In programs/, with the cases."""

    @classmethod
    def run(cls, host, value):
        run = host.run("changed_worlds.py", cls.module, value)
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
        for name, case in run.report["cases"].items():
            expected = case["expected"]
            assert case["result"] == cold[name]["result"], name
            assert expected.get("lowers", 0) in (case["lowerings"], None), name
            assert expected.get("traces", False) in (case["traced"], None), name

    def test_a_changed_host_gets_exactly_what_an_uncached_compile_gives(self, filled, changed):
        assert [name for name, case in changed.items() if case["result"] != case["uncached"]] == []
        for name, case in changed.items():
            is_alike = case["uncached"] == filled[1][name]["result"]
            assert case["expected"].get("alike", False) in (is_alike, None), name

    def test_a_change_makes_a_host_trace_only_if_the_compile_reads_it(self, changed):
        for name, case in changed.items():
            assert case["expected"].get("shares", False) in (not case["traced"], None), name
