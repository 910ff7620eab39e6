import pytest

from kcache_inductor.kinds import TIMINGS
from kcache_inductor.tuning.timings import _COLLECTIVE, _shared
from kcache_remote import Entry
from kcache_remote._events.counts import summarize
from kcache_remote._events.journal import runs


def test_collectives_are_told_from_digests_that_happen_to_spell_one():
    assert _COLLECTIVE.search("call_function[target=torch.ops._c10d_functional.all_reduce.default]")
    assert _COLLECTIVE.search("torch.ops.symm_mem.one_shot_all_reduce")
    assert not _COLLECTIVE.search("7780c10d" + "0" * 56)
    assert not _COLLECTIVE.search("c10d" + "0" * 60)


def ask(cache, problem, *, is_due, measured=None):
    """As Inductor does: it times a problem only when that is due."""
    return _shared(cache, {"problem": problem}, lambda: measured, most_misses=2 if is_due else 1)


@pytest.mark.parametrize("mode", ["read-write", "read-only"])
def test_a_problem_that_recurs_at_every_layer_is_looked_up_twice(host, mode):
    cache = host("host", KCACHE_MODE=mode)
    assert [ask(cache, mode, is_due=False) for _ in range(5)] == [None] * 5
    assert ask(cache, mode, is_due=True, measured=[1.5]) == [1.5]
    assert [ask(cache, mode, is_due=True) for _ in range(5)] == [[1.5]] * 5
    total = summarize(runs(cache.settings.dir)).total
    assert (total.misses.total(), total.hits.total()) == (2, 0)


def test_a_timing_that_another_host_made_meanwhile_is_found_when_it_is_due(host):
    first, second = host("first"), host("second")
    assert ask(first, "raced", is_due=False) is None
    second.put(first.key(TIMINGS, {"problem": "raced"}), Entry({"timings.json": b"[2.5]"}))
    assert second.flush()
    assert [ask(first, "raced", is_due=True) for _ in range(5)] == [[2.5]] * 5
    assert summarize(runs(first.settings.dir)).total.hits.total() == 1


def test_a_timing_is_remembered_only_for_the_cache_that_has_it(host):
    first, second = host("host"), host("host", KCACHE_NAMESPACE="other")
    ask(first, "in one namespace", is_due=True, measured=[1.5])
    assert ask(second, "in one namespace", is_due=True) is None


def test_a_miss_is_remembered_only_for_the_cache_that_had_it(host):
    first, second = host("host"), host("host", KCACHE_NAMESPACE="other")
    second.put(first.key(TIMINGS, {"problem": "elsewhere"}), Entry({"timings.json": b"[3.5]"}))
    assert ask(first, "elsewhere", is_due=False) is None
    assert ask(second, "elsewhere", is_due=False) == [3.5]
