"""Real compiles, one change each: `kcache explain` names that change and no other."""

import json
import re

import pytest

from kcache_remote._config.key_files import write_key_pair
from kcache_remote._events.journal import read_events, runs
from kcache_remote._format.details import DETAILS_NOTE, unpack

from ..harness.stores import RawStore

pytestmark = pytest.mark.adapter

# The only cause that each case may be given. "…" stands for what depends on the machine.
CAUSES = {
    "Inductor setting": "the Inductor setting `size_asserts` is False here and True there",
    "nested setting": "the Inductor setting `cpp.min_chunk_size` is 77 here and … there",
    "functorch setting": "the functorch setting `activation_memory_budget` is 0.5 here and … there",
    "custom pass": "the `uuid()` of `post_grad_custom_post_pass` is different",
    "shape": "the shape of input 0 (`x`) is (5, 8) here and (4, 8) there",
    "dynamic shape": "the shape of input 0 (`x`) is (s0, s1) here and (4, 8) there",
    "dtype": "the dtype of input 0 (`x`) is float32 here and float64 there",
    "layout": "the layout of input 0 (`x`) is in dimension order (1, 0) here and row-major there",
    "requires_grad": "`requires_grad` of input 0 (`x`) is True here and False there",
    "parameter": "the shape of input 0 (`self.head.weight`) is (6, 8) here and (5, 8) there",
    "grad mode": "grad mode is False here and True there",
    "autocast": "autocast is cpu=bfloat16 here and off there",
    "default dtype": "the default dtype is float64 here and float32 there",
    "determinism": "`torch.use_deterministic_algorithms` is True here and False there",
    "threads": "the thread count is 1 here and 2 there",
    "instruction set": "the CPU's instruction set is … none of … here and … there",
    "torch build": "the torch build is … 0123abc … here and … there",
    "rank": "the rank is 1 of 2 … here and 0 of 2 … there",
    "tag": "`torch.compiler.config.cache_key_tag` is different",
    "extra key": "KCACHE_EXTRA_KEY is different",
    "constant": "a constant or the order of operations in the graph is different",
    "operation": "the number of `relu` calls in the graph is 1 here and 0 there",
    "custom op": "the code behind `mylib::scale` is different",
    "custom op's input": "the shape of input 0 (`x`) is (5, 8) here and (4, 8) there",
    "tensor's values": "a constant or the order of operations in the graph is different",
    "range": "the range of the dynamic number s0 is [17, int_oo] here and [2, 16] there",
    "guards": "the guards of its entry did not hold: …digest of the inputs' offsets…",
    "switch": "the switch `sdp_use_flash` is False here and True there",
    "patch": "the change to `torch.layer_norm` is different",
    "signer": "its entry's signer is not trusted: it is signed by ssh-ed25519 …",
    "graph gone": "the store had its AOTAutograd entry, but not the FX graph that this refers to",
    "new function": "it is new: no entry was made from this function or the same operations",
    "bypass": "it could not be cached: Unsupported post grad custom pass",
    "switched off": "it could not be cached: the program set force_disable_caches",
}


@pytest.fixture(scope="module")
def store(fleet, empty_store):
    settings = empty_store("s3")
    writer = fleet.writer(settings)
    write_key_pair(writer.home / "other")
    writer.run("one_change.py", writer.home / "other")
    raw = RawStore(settings)
    (name,) = (name for name in raw.names("records/fx-graph/") if b"half_stored" in raw[name])
    del raw[name]
    return settings


@pytest.fixture(scope="module")
def reader(fleet, store):
    return fleet.reader(store)


@pytest.fixture(scope="module")
def cases(reader):
    """Each with its own events and explanations."""
    cases = reader.run("one_change.py").report["cases"]
    explanations = json.loads(reader.kcache("explain", "--json").stdout)["explanations"]
    events = list(read_events(runs(reader.cache_dir)[-1]))
    for case in cases.values():
        case["explanations"] = [
            e for e in explanations if case["began"] < e["time"] < case["ended"]
        ]
        case["events"] = [e for e in events if case["began"] < e.time < case["ended"]]
    return cases


@pytest.mark.parametrize("name", CAUSES)
def test_the_change_is_named_and_no_other(cases, name):
    (cause,) = {cause for each in cases[name]["explanations"] for cause in each["causes"]}
    assert re.fullmatch(".*".join(map(re.escape, CAUSES[name].split("…"))), cause)
    assert all(each["causes"] for each in cases[name]["explanations"])


def test_without_a_change_there_is_nothing_to_explain(cases):
    assert (cases["nothing"]["lowered"], cases["nothing"]["explanations"]) == (False, [])


def test_a_miss_names_its_function_its_cost_and_what_followed_from_it(cases):
    traced, lowered, kernel = cases["operation"]["explanations"]
    assert [each["kind"] for each in (traced, lowered, kernel)] == [
        "aot-autograd",
        "fx-graph",
        "cpp-kernel",
    ]
    assert (traced["follows"], traced["nearest"]["function"]) == (None, "gram")
    for each in (lowered, kernel):
        assert re.fullmatch(r"gram \(one_change.py:\d+\)", each["function"])
        assert (each["follows"], each["compile_seconds"] > 0) == (traced["key"], True)
    assert cases["parameter"]["explanations"][0]["function"].startswith("Model.forward (")


@pytest.mark.parametrize("name", ["bypass", "same bypass", "switched off"])
def test_a_bypass_never_shows_as_a_hit(cases, name):
    assert cases[name]["lowered"]
    assert {event.outcome for event in cases[name]["events"]} == {"bypass", "compile-uncached"}


def test_one_key_is_explained_in_plain_words(cases, reader):
    key = cases["shape"]["explanations"][1]["key"]
    output = reader.kcache("explain", key[:8]).stdout
    assert re.search(r"^gram \(one_change.py:\d+\) missed, and took", output, re.MULTILINE)
    assert [line for line in output.splitlines() if line.startswith("  - ")] == [
        f"  - {CAUSES['shape']}"
    ]


def test_records_carry_little_and_nothing_holds_a_secret_or_a_tensor_value(cases, store):
    raw = RawStore(store)
    bodies = [raw[name].partition(b"\n")[2] for name in raw.names("records/aot-autograd/")]
    notes = [json.loads(body)["notes"][DETAILS_NOTE] for body in bodies]
    assert 0 < max(map(len, notes)) < 4000
    evidence = [event.evidence for case in cases.values() for event in case["events"]]
    kept = json.dumps([unpack(text) for text in (*notes, *evidence)])
    assert "cache_key_tag" in kept
    assert "opensesame" not in kept
    assert "8675309" not in kept
