"""With KCACHE_FRAMES, a fresh host skips Dynamo's tracing, and no edit is served stale."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from ..harness import constructs, edits
from ..harness.construct_table import ConstructTable, bits
from ..harness.edit_table import failures
from ..harness.frame_edits import PROGRAMS
from ..harness.frame_table import (
    CHOSEN,
    ON,
    FrameEdits,
    FramePrograms,
    for_cpu,
    results,
    run_cases,
    traced,
)
from ..harness.shares import ALL_EDITS, places
from ..harness.stores import RawStore
from ..harness.world_table import WorldTable

KIND = "dynamo-frame"
RIGHT = {"sum": 64, "other": 4}


class TestEditsOnCpu(FrameEdits):
    names = for_cpu(CHOSEN)


class TestProgramsOnCpu(FramePrograms):
    names = for_cpu(PROGRAMS)[places()]


@pytest.mark.slow
def test_two_ranks_train_alike_whether_they_restore_or_trace(fleet, empty_store, tmp_path):
    def train(meeting, *hosts):
        def run(rank):
            place = {"MEETING": tmp_path / meeting, "OWN_RANK": str(rank)}
            return run_cases(hosts[rank], ("ddp", "fsdp2"), **place)

        with ThreadPoolExecutor(2) as ranks:
            return list(ranks.map(run, (0, 1)))

    store = empty_store() | ON
    cold = train("cold", fleet.writer(store), fleet.writer(store))
    fresh = train("fresh", fleet.reader(store | {"KCACHE_FRAMES": "0"}), fleet.reader(store))
    assert list(map(traced, fresh)) == [{"ddp", "fsdp2"}, set()]
    assert list(map(results, fresh)) == list(map(results, cold))
    assert results(cold[0]) != results(cold[1])


def test_with_the_setting_off_only_its_declaration_is_imported(fleet, empty_store):
    code = """
import json, sys, torch
torch.compile(lambda x: x @ x, backend="eager")(torch.ones(2, 2))
print(json.dumps(sorted(name for name in sys.modules if name.startswith("kcache_dynamo"))))
"""
    run = fleet.writer(empty_store("folder")).python(code)
    assert run.report == ["kcache_dynamo", "kcache_dynamo.kinds"]
    assert KIND not in run.summary.kinds


class TestOneFrame:
    @pytest.fixture(scope="class")
    @classmethod
    def start(cls, compilers, fleet, empty_store):
        """Gives a function that starts a fresh host, on a store that has been filled."""

        def start(store=None, role=fleet.reader, **variables):
            host = role(store or start.store)
            return host, compilers.run(host, "frame_life.py", **variables)

        start.store = empty_store() | ON
        start.writer, start.cold = start(role=fleet.writer, ECHO="1")
        return start

    def test_it_is_restored_with_its_guards(self, start):
        _, run = start(SWAP="1")
        assert run.report["first"] == run.report["again"] == RIGHT | {"traces": 0}
        assert run.report["swapped"] == {"sum": 256, "other": 4, "traces": 1}
        assert run.summary.kinds[KIND].hits == {"redis": 1}
        assert not run.warnings

    def test_explain_names_the_value_that_differs(self, start):
        host, run = start(EPS="0.25")
        assert run.report["first"]["sum"] == 16
        assert "`model.config.eps` is 0.25 here and 0.5 there" in host.kcache("explain").stdout

    def test_explain_names_an_attribute_a_variable_an_offset_and_the_writer_s_bypass(self, start):
        host, _ = start(ECHO="1", DIFFER="1")
        causes = host.kcache("explain").stdout
        assert "`model.config` has `scale` only here" in causes
        assert re.search("`x` is torch.float32 .* on cpu at offset 16 here", causes)
        assert "a writer could not store it: its bytecode holds a text" in causes
        host, _ = start(MODEL_TOKEN="secret-of-another")
        assert "`MODEL_TOKEN` in `os.environ` is different" in host.kcache("explain").stdout

    def test_no_entry_holds_the_value_of_a_variable_or_a_line_of_source(self, start):
        assert start.cold.report["echo"]["other"] == "SECRET-OF-THIS-FLEET"
        assert start.cold.summary.kinds[KIND].bypasses == {
            "its bytecode holds a text that the program has read or computed": 1,
            "it looks up a text that the program has read or computed": 9,
        }
        start.writer.kcache("inspect", "--kind", KIND, "--extract", "found")
        files = [path.read_bytes() for path in start.writer.home.glob("found/**/*.pickle")]
        assert len(files) == 4
        assert not any(re.search(b"(?i)of.this.fleet", each) for each in files)

    def test_an_untested_release_is_traced(self, start):
        _, run = start(UNTESTED="1")
        assert run.report["first"] == RIGHT | {"traces": 1}
        (reason,) = run.summary.kinds[KIND].bypasses
        assert reason.startswith("frames are not tested on torch 2.")

    def test_a_frame_whose_graph_is_gone_is_traced_and_leaves_nothing(
        self, start, fleet, empty_store
    ):
        start(store := empty_store("folder") | ON, fleet.writer)
        for name in (raw := RawStore(store)).names("records/aot-autograd/"):
            del raw[name]
        host, run = start(store)
        assert run.report["first"] == RIGHT | {"traces": 1}
        assert run.report["installed"] == start.cold.report["installed"]
        assert "its graph could not be loaded" in host.kcache("explain").stdout
        assert not run.warnings

    def test_verify_mode_confirms_a_frame(self, start):
        _, run = start(KCACHE_VERIFY="100%")
        assert run.report["first"] == RIGHT | {"traces": 1}
        assert run.summary.kinds[KIND].verifications == {"same": 1}

    def test_verify_mode_finds_a_stale_frame(self, start, fleet, empty_store):
        store = empty_store("folder") | ON | {"BLIND_TO_KEYS": "1"}
        start(store, fleet.writer)
        assert start(store, WITH_KEY="1")[1].report["first"] == RIGHT | {"traces": 0}
        host, run = start(store, WITH_KEY="1", KCACHE_VERIFY="100%")
        assert run.report["first"] == {"sum": 64, "other": 5, "traces": 1}
        assert run.summary.kinds[KIND].verifications == {"different": 1}
        (difference,) = host.cache_dir.glob("runs/*/*.diff")
        assert re.search(r"^\+guard .*TABLE.*key", difference.read_text(), re.MULTILINE)


class TestWhatGraphKeysCover:
    """The tables of the graph keys, with frames on."""

    __test__ = ALL_EDITS

    @pytest.mark.parametrize("module", ["worlds", "relations"])
    def test_a_changed_host_gets_what_an_uncached_compile_gives(self, fleet, empty_store, module):
        store, table = empty_store() | ON, type("Table", (WorldTable,), {"module": module})
        cold = table.run(fleet.writer(store), 2).report["cases"]
        same = table.run(fleet.reader(store), 2)
        print(module, json.dumps(same.summary.kinds[KIND].as_json()))
        assert same.summary.kinds[KIND].hit_rate > 0.5
        assert [
            n for n, e in same.report["cases"].items() if e["result"] != cold[n]["result"]
        ] == []
        changed = table.run(fleet.reader(store), 3).report["cases"]
        assert [name for name, each in changed.items() if each["result"] != each["uncached"]] == []

    @pytest.mark.parametrize(
        ("certain", "uncertain"),
        [(constructs.CERTAIN, constructs.UNCERTAIN), (edits.CPU, edits.UNCERTAIN)],
        ids=["constructs", "custom_ops"],
    )
    def test_no_edit_to_outside_code_is_served_stale(self, fleet, empty_store, certain, uncertain):
        store = empty_store() | ON
        cases = certain | {name: case for name, (case, _) in uncertain.items()}
        cold = ConstructTable.run(fleet.writer(store), 2, cases=cases)
        same = ConstructTable.run(fleet.reader(store), 2, cases=cases)
        print(json.dumps(same.summary.kinds[KIND].as_json()))
        assert same.summary.kinds[KIND].hits.total() > len(cases) / 3
        assert bits(same) == bits(cold)
        assert failures(ConstructTable.run(fleet.reader(store), 3, cases=cases)) == {}
