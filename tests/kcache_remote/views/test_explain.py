"""Explanations that need no compiler. The integration tests have those that do."""

import json
import shutil
from dataclasses import replace
from functools import partial

import pytest
from typer.testing import CliRunner

from kcache_inductor.kinds import AOT_AUTOGRAD as TRACED
from kcache_inductor.kinds import FX_GRAPH as LOWERED
from kcache_remote import Entry, Key, Kind, MissReason
from kcache_remote._cli import app
from kcache_remote._views.differences import compare_details
from kcache_triton.api import KERNEL

ENTRY = Entry({"file": b"text"}, compile_seconds=3)


def kernel(code="add", target="sm_90"):
    return Key.of(KERNEL, {"kernel": code, "target": target})


def graph(kind=TRACED, gpu="H100", shapes=("(4,)",)):
    details = {
        "host": {"the GPU": gpu},
        "inputs": {f"the shape of input {place}": shape for place, shape in enumerate(shapes)},
        "operations": {"the number of `add` calls": "1"},
    }
    return replace(Key.of(kind, {"graph": str(shapes), "gpu": gpu}), details=lambda: details)


@pytest.fixture
def store(host):
    def store(*keys, **variables):
        writer = host("writer", **variables)
        with writer.events.compiling("f (a.py:1)"):
            for key in keys:
                writer.put(key, ENTRY)
        assert writer.flush()

    return store


@pytest.fixture
def explain(tmp_path):
    """From a shell that has none of the run's other settings."""

    def explain(*arguments):
        variables = {"KCACHE_DIR": str(tmp_path / "reader")}
        result = CliRunner().invoke(app, ["explain", *arguments], env=variables)
        assert result.exit_code == 0, result.exception
        return result.stdout

    return explain


@pytest.fixture
def causes(explain):
    return lambda: [each["causes"] for each in json.loads(explain("--json"))["explanations"]]


def test_a_kernel_is_compared_only_with_those_from_the_same_code(host, store, causes):
    store(kernel(target="sm_80"), kernel("mul"))
    reader = host("reader", KCACHE_MODE="read-only")
    reader.get(kernel())
    reader.get(kernel("div"))
    assert causes() == [
        ["the GPU target is sm_90 here and sm_80 there"],
        ["it is new: no triton-kernel entry in the store was made from the same code"],
    ]


def test_the_nearest_entry_may_be_in_any_namespace_that_is_read(host, store, causes):
    store(graph(gpu="A100", shapes=["(5,)"]), KCACHE_NAMESPACE="branch")
    store(graph(gpu="H200"), KCACHE_NAMESPACE="main")
    store(graph(shapes=["(6,)"]), KCACHE_NAMESPACE="unread")
    host("reader", KCACHE_NAMESPACE="branch", KCACHE_READ_NAMESPACES="main").get(graph())
    assert causes() == [["the GPU is H100 here and H200 there"]]


def test_what_a_run_stored_explains_only_its_later_misses(host, explain, causes):
    cache = host("reader")
    for key in (graph(), graph(shapes=["(5,)"])):
        cache.get(key)
        cache.put(key, ENTRY)
    cache.flush()
    assert causes() == [
        ["the store had no aot-autograd entry that this host trusts"],
        ["the shape of input 0 is (5,) here and (4,) there"],
    ]
    assert explain().count("The store has it now.") == 2


def test_an_entry_stored_after_its_compile_returned_keeps_its_function(host):
    writer = host("writer")
    with writer.events.compiling("f (a.py:1)"):
        writer.get(graph())
    writer.put(graph(), ENTRY)
    assert writer.get(graph()).notes["function"] == "f"


def test_an_entry_without_details_is_compared_by_its_parts(host, store, causes):
    store(replace(graph(gpu="H200"), details=None))
    reader = host("reader")
    reader.get(graph())
    reader.get(graph(shapes=["(5,)"]))
    other_gpu, (unknown,) = causes()
    assert other_gpu == ["the GPU is H100 here and H200 there"]
    assert "no details" in unknown


def test_a_part_that_only_one_side_has_is_named(host, store, causes):
    store(stored := graph())
    parts = {**stored.parts, "code of aten.add": "0" * 64}
    host("reader").get(replace(Key.of(TRACED, parts), details=stored.details))
    assert causes() == [["the key's part `code of aten.add` is different"]]


def test_a_key_that_is_one_digest_does_not_blame_the_code(host, store, causes):
    store(Key.of(KERNEL, {"exact": "for one GPU"}))
    host("reader").get(Key.of(KERNEL, {"exact": "for another"}))
    ((cause,),) = causes()
    assert cause.startswith("its code, options, GPU target or Triton build is new")


def test_a_worker_s_kernel_is_put_down_to_the_graph_being_compiled(host, store, explain):
    store(graph(gpu="H200"), kernel(target="sm_80"))
    reader = host("reader", KCACHE_MODE="read-only")
    with reader.events.compiling("f (a.py:1)"):
        reader.get(graph())
        reader.get(graph(LOWERED))
    reader.get(kernel())
    reader.put(graph(LOWERED), ENTRY)
    reader.get(kernel("mul"))
    *during, after = json.loads(explain("--json"))["explanations"]
    assert [each["function"] for each in during] == ["f (a.py:1)"] * 3
    assert during[2]["causes"] == ["the GPU is H100 here and H200 there"]
    assert (during[2]["follows"], after["follows"], after["function"]) == (graph().digest, None, "")
    assert "the GPU target is sm_90 here and sm_80 there" in explain(kernel().digest)


def test_an_entry_whose_graph_is_gone_says_so(host, store, causes):
    store(graph())
    reader = host("reader")
    with reader.events.loading(TRACED) as load:
        reader.get(graph())
        reader.get(Key(LOWERED, graph(LOWERED).digest))
        load.miss_reason = MissReason.UNUSABLE
    cause = "the store had its AOTAutograd entry, but not the FX graph that this refers to"
    assert causes() == [[cause], [cause]]


def test_a_store_that_fails_then_or_now_is_named(host, store, causes, tmp_path):
    store(kernel("mul"))
    reader = host("reader", KCACHE_MODE="read-only")
    reader.get(kernel())
    shutil.rmtree(tmp_path / "store")
    (tmp_path / "store").write_text("not a folder")
    reader.faults.retried("run ptxas", OSError("killed"))
    reader.get(kernel("div"))
    (now,), (then,) = causes()
    assert now.startswith("unknown, since the store cannot be searched now")
    assert then.startswith("the store could not be asked (folder: ")
    assert "ptxas" not in then


def test_many_causes_are_cut_short_unless_their_key_is_asked_for(host, store, explain):
    store(graph(shapes=["(4,)"] * 20))
    host("reader").get(key := graph(shapes=["(5,)"] * 20))
    assert f"and 14 more: see `kcache explain {key.digest[:12]}`" in explain()
    assert explain(key.digest[:12]).count("is (5,) here") == 20


def test_a_hit_never_asks_for_details(host, store):
    store(graph())
    asked = []
    assert host("reader").get(replace(graph(), details=lambda: asked.append(True)))
    assert asked == []


def test_independent_changes_are_all_named():
    compare = partial(compare_details, wording=TRACED.wording)
    here = {"host": {"a": "1"}, "settings": {"b": "1"}, "derived": {"c": "1"}, "rest": {"d": "1"}}
    there = {name: dict.fromkeys(section, "2") for name, section in here.items()}
    assert [each.subject for each in compare(here, there)] == ["a", "b", "c"]
    assert [each.subject for each in compare(here, here | {"rest": there["rest"]})] == ["d"]


def test_a_host_s_probes_are_not_compared_with_each_other(host, causes):
    first = host("reader")
    for isa in ("avx512", "avx2"):
        probe = Key.of(Kind("cpu-probe"), {"source": "probe", "isa": isa})
        first.get(probe)
        first.put(probe, ENTRY)
    assert first.flush()
    assert causes() == 2 * [["the store had no cpu-probe entry that this host trusts"]]
