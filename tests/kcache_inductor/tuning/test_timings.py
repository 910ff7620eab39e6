import pytest

from kcache_inductor.tuning.timings import _COLLECTIVE, TIMINGS, _get_sparingly, _put
from kcache_remote import Entry
from kcache_remote._events.counts import summarize
from kcache_remote._events.journal import runs


def test_collectives_are_told_from_digests_that_happen_to_spell_one():
    assert _COLLECTIVE.search("call_function[target=torch.ops._c10d_functional.all_reduce.default]")
    assert _COLLECTIVE.search("torch.ops.symm_mem.one_shot_all_reduce")
    assert not _COLLECTIVE.search("7780c10d" + "0" * 56)
    assert not _COLLECTIVE.search("c10d" + "0" * 60)


@pytest.mark.parametrize("mode", ["read-write", "read-only"])
def test_a_problem_that_recurs_at_every_layer_is_looked_up_twice(host, mode):
    cache = host("host", KCACHE_MODE=mode)
    key = cache.key(TIMINGS, {"problem": mode})
    assert [_get_sparingly(cache, key, is_due=False) for _ in range(5)] == [None] * 5
    assert _get_sparingly(cache, key, is_due=True) is None
    _put(cache, key, [1.5])
    assert [_get_sparingly(cache, key, is_due=True) for _ in range(5)] == [[1.5]] * 5
    total = summarize(runs(cache.settings.dir)).total
    assert (total.misses.total(), total.hits.total()) == (2, 0)


def test_a_timing_that_another_host_made_meanwhile_is_found_when_it_is_due(host):
    first, second = host("first"), host("second")
    key = first.key(TIMINGS, {"problem": "raced"})
    assert _get_sparingly(first, key, is_due=False) is None
    second.put(key, Entry({"timings.json": b"[2.5]"}))
    assert second.flush()
    assert [_get_sparingly(first, key, is_due=True) for _ in range(5)] == [[2.5]] * 5
    assert summarize(runs(first.settings.dir)).total.hits.total() == 1


def test_a_timing_is_remembered_only_for_the_cache_that_has_it(host):
    first, second = host("host"), host("host", KCACHE_NAMESPACE="other")
    _put(first, key := first.key(TIMINGS, {"problem": "in one namespace"}), [1.5])
    assert _get_sparingly(second, key, is_due=True) is None


def test_a_miss_is_remembered_only_for_the_cache_that_had_it(host):
    first, second = host("host"), host("host", KCACHE_NAMESPACE="other")
    key = first.key(TIMINGS, {"problem": "in the other namespace"})
    second.put(key, Entry({"timings.json": b"[3.5]"}))
    assert _get_sparingly(first, key, is_due=False) is None
    assert _get_sparingly(second, key, is_due=False) == [3.5]
