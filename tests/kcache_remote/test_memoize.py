"""What `Cache.memoize` does with each thing that can go wrong."""

import errno
from pathlib import Path

import pytest

from kcache_remote import Clock, Entry, KcacheError, Key, Kind, UncertainError
from kcache_remote._events.counts import summarize
from kcache_remote._events.journal import runs

KIND = Kind("test")


def fail(error):
    def failing(*_):
        raise error

    return failing


def memoize(cache, text="built", **changes):
    """Returns the result, and how often it was built."""
    builds = []
    steps = {
        "key": {"name": "a"},
        "build": lambda: builds.append(text) or text,
        "save": lambda built: Entry({"text": built.encode()}),
        "load": lambda entry: entry.files["text"].decode(),
    }
    result = cache.memoize(KIND, **steps | changes)
    assert cache.flush()
    return result, len(builds)


def stats(cache):
    return summarize(runs(cache.settings.dir)).total


def test_one_host_builds_and_the_next_loads(host):
    assert memoize(host("first"), "first") == ("first", 1)
    assert memoize(host("second"), "second") == ("first", 0)


def test_the_build_is_timed_by_the_cache_s_clock(host):
    clock, builds = Clock(), []
    clock.monotonic = lambda: Clock().monotonic() + 100 * len(builds)
    memoize(first := host("first", clock), build=lambda: builds.append(1) or "a", name="a.c")
    (cost,) = summarize(runs(first.settings.dir)).costliest
    assert (cost.function, cost.compile_seconds >= 100) == ("a.c", True)
    assert host("second").get(first.key(KIND, {"name": "a"})).compile_seconds >= 100


@pytest.mark.parametrize("result", [None, False, []])
def test_a_result_that_is_false_is_still_a_hit(host, result):
    memoize(host("first"))
    assert memoize(host("second"), load=lambda entry: result) == (result, 0)


@pytest.mark.parametrize(
    ("key", "bypasses", "errors"),
    [
        (fail(UncertainError("it reads the date")), {"it reads the date": 1}, 0),
        ({"name": "a", "cpu": " "}, {"the part `cpu` of its key is empty": 1}, 0),
        ({"jobs": 4}, {"the part `jobs` of its key is not a text": 1}, 0),
        ({}, {"its key has no parts": 1}, 0),
        (fail(OSError("no such compiler")), {"its key could not be completed": 1}, 1),
        (lambda: None, {}, 0),
    ],
)
def test_without_a_certain_key_it_builds_and_stores_nothing(host, key, bypasses, errors):
    assert memoize(cache := host("host"), key=key, name=Path("a.c")) == ("built", 1)
    total = stats(cache)
    assert (total.bypasses, total.errors.total()) == (bypasses, errors)
    assert (total.misses, total.writes) == ({}, 0)


def test_what_was_built_while_its_inputs_changed_is_not_shared(host):
    versions = iter("ab")
    assert memoize(cache := host("host"), key=lambda: {"name": next(versions)}) == ("built", 1)
    assert stats(cache).writes == 0


def refusing(bad):
    return lambda entry: {bad: fail(ValueError("bad"))}.get(
        text := entry.files["text"].decode(), str
    )(text)


def test_an_entry_that_does_not_load_is_one_miss_and_is_replaced(host):
    memoize(host("first"), "bad")
    assert memoize(second := host("second"), "good", load=refusing("bad")) == ("good", 1)
    total = stats(second)
    assert (total.hits, total.misses, total.refusals) == ({}, {"unusable": 1}, {"unusable": 1})
    assert memoize(host("third")) == ("good", 0)
    # A host that still has the bad one on disk goes on to the store.
    assert memoize(host("first"), load=refusing("bad")) == ("good", 0)


def test_a_full_disk_is_not_blamed_on_the_entry(host):
    memoize(host("first"), "first")
    reader = host("reader", KCACHE_MODE="read-only")
    assert memoize(reader, load=fail(OSError(errno.ENOSPC, "full"))) == ("built", 1)
    assert (stats(reader).refusals, stats(reader).errors.total()) == ({}, 1)
    assert memoize(reader) == ("first", 0)


def test_only_the_build_s_error_reaches_the_caller(host):
    cache = host("host")
    with pytest.raises(ZeroDivisionError):
        memoize(cache, build=fail(ZeroDivisionError()))
    assert memoize(cache, save=fail(OSError("gone"))) == ("built", 1)
    assert memoize(cache, save=lambda built: None) == ("built", 1)
    assert (stats(cache).errors, stats(cache).writes) == ({"store a test entry: failed": 1}, 0)
    with pytest.raises(KcacheError, match="could not store a test entry"):
        memoize(host("strict", KCACHE_STRICT="1"), save=fail(OSError("gone")))


def test_a_host_that_only_reads_saves_nothing(host):
    memoize(host("writer"), key={"name": "another"})
    reader = host("reader", KCACHE_MODE="read-only", KCACHE_STRICT="1")
    assert memoize(reader, save=fail(AssertionError())) == ("built", 1)


@pytest.mark.parametrize("parts", [{"name": "a"}, {"extra": "the adapter's own"}])
def test_the_extra_key_joins_a_key_however_it_was_made(host, parts):
    plain, first, second = (
        host(extra or "none", KCACHE_EXTRA_KEY=extra) for extra in ("", "1", "2")
    )
    first.put(Key.of(KIND, parts), Entry({}))
    assert first.flush()
    assert plain.get(Key.of(KIND, parts)) is second.get(Key.of(KIND, parts)) is None
    assert first.get(first.key(KIND, parts)) == Entry({})
    assert first.get(first.key(KIND, dict.fromkeys(parts, "other"))) is None
