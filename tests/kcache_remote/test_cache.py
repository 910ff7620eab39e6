"""Who wins, what is kept and what is counted, on a folder store."""

import os
import time

import pytest

from kcache_remote import Entry, KcacheError, Key, Kind, Policy
from kcache_remote._config.key_files import write_key_pair
from kcache_remote._events.counts import summarize
from kcache_remote._events.journal import runs
from kcache_remote._format.names import SLOTS


def key(policy=Policy.CONTENT, name="a"):
    return Key.of(Kind("test", policy), {"name": name})


def entry(text, variant="", seconds=0.0):
    return Entry({"text": text.encode()}, variant, seconds)


def put(cache, *arguments):
    cache.put(*arguments)
    assert cache.flush()


def stats(cache):
    return summarize(runs(cache.settings.dir)).total


@pytest.mark.parametrize(
    ("policy", "fleet_gets", "second_writer_gets"),
    [
        (Policy.CONTENT, "first", "second"),
        (Policy.CHOICE, "first", "first"),
        (Policy.STATE, "second", "second"),
    ],
)
def test_two_writers_of_one_key(host, policy, fleet_gets, second_writer_gets):
    first, second = host("first"), host("second")
    put(first, key(policy), entry("first"))
    put(second, key(policy), entry("second"))
    assert host("third").get(key(policy)) == first.get(key(policy)) == entry(fleet_gets)
    assert second.get(key(policy)) == entry(second_writer_gets)


def test_a_process_that_had_an_entry_and_made_another_replaces_it(host):
    put(host("first"), key(), entry("unusable"))
    second = host("second")
    assert second.get(key()) == entry("unusable")
    put(second, key(), entry("better"))
    assert host("third").get(key()) == entry("better")


def test_an_old_profile_on_disk_does_not_replace_the_fleet_s(host):
    put(host("first"), key(Policy.STATE), entry("current"))
    second = host("second")
    second.share(key(Policy.STATE), lambda: entry("old"))
    second.flush()
    assert host("third").get(key(Policy.STATE)) == entry("current")


def test_an_offer_is_not_packed_again_while_the_local_tier_has_it(host):
    put(host("same"), key(), entry("a"))
    again = host("same", KCACHE_STRICT="1")
    again.share(key(), lambda: pytest.fail("it was read again"))
    assert (stats(again).hits, stats(again).writes) == ({"compiler": 1}, 1)


def test_variants_are_bounded_and_one_more_costs_only_one_other(host):
    writer, variants = host("writer"), [str(n) for n in range(SLOTS + 1)]
    for variant in variants:
        put(writer, key(), entry(variant, variant))
    reader = host("reader")
    found = [reader.get(key(), accept=variant.__eq__) is not None for variant in variants]
    assert found == [True] * (SLOTS - 1) + [False, True]
    assert stats(reader).misses == {"other-variants": 1}


def test_namespaces_are_apart(host):
    put(host("a", KCACHE_NAMESPACE="team/main"), key(), entry("a"))
    assert host("a", KCACHE_NAMESPACE="team").get(key()) is None
    assert host("b", KCACHE_NAMESPACE="team/main").get(key()) == entry("a")


def test_every_trusted_key_is_accepted(host, tmp_path, key_path):
    write_key_pair(other := tmp_path / "other")
    put(host("a"), key(name="a"), entry("a"))
    put(host("b", KCACHE_SIGNING_KEY=str(other)), key(name="b"), entry("b"))
    reader = host("c", KCACHE_SIGNING_KEY="", KCACHE_TRUSTED_KEYS=f"{key_path}.pub, {other}.pub")
    assert [reader.get(key(name=name)) for name in "ab"] == [entry("a"), entry("b")]


def test_read_only_mode_writes_nothing_even_with_a_key(host, tmp_path):
    reader = host("a", KCACHE_MODE="read-only")
    put(reader, key(), entry("a"))
    reader.share(key(), lambda: entry("a"))
    assert not (tmp_path / "store").exists()


def test_an_entry_larger_than_the_local_tier_still_reaches_the_store(host):
    large = Entry({"noise": os.urandom(50_000)})
    put(host("a", KCACHE_DIR_SIZE="10kB"), key(), large)
    assert host("b", KCACHE_DIR_SIZE="10kB").get(key()) == large


def test_an_unsafe_name_is_a_counted_fault_and_raises_only_if_strict(host):
    unsafe = Entry({"../a": b""})
    put(lenient := host("a"), key(), unsafe)
    assert stats(lenient).errors == {"store an entry: unsafe-name": 1}
    with pytest.raises(KcacheError, match="not a plain file name"):
        host("b", KCACHE_STRICT="1").put(key(), unsafe)


def test_nested_hits_count_as_one_saving(host):
    writer = host("writer")
    put(writer, key(name="outer"), entry("outer", seconds=100))
    put(writer, key(name="inner"), entry("inner", seconds=80))
    reader = host("reader")
    with reader.events.loading(key().kind):
        reader.get(key(name="outer"))
        with reader.events.loading(key().kind):
            reader.get(key(name="inner"))
    assert stats(reader).hits == {"folder": 2}
    assert 80 < stats(reader).saved_seconds < 100


def test_nothing_is_uploaded_while_code_is_timed(host, tmp_path):
    writer = host("writer")
    with writer.uploads.paused():
        writer.put(key(), entry("a"))
        time.sleep(0.3)
        assert not (tmp_path / "store" / "default").exists()
    assert writer.flush()
    assert host("reader").get(key()) == entry("a")


def test_a_scan_gives_the_notes_of_trusted_entries_alone(host, tmp_path):
    write_key_pair(other := tmp_path / "other")
    put(host("a"), key(name="a"), Entry({}, notes={"name": "ours"}))
    put(
        host("b", KCACHE_SIGNING_KEY=str(other)), key(name="b"), Entry({}, notes={"name": "theirs"})
    )
    found = [(each, notes["name"]) for each, notes in host("c").scan(key().kind)]
    assert found == [(key(name="a"), "ours")]


def test_a_flush_sends_what_a_brief_fault_held_back(host, tmp_path):
    writer = host("writer")
    (tmp_path / "store").touch()  # a file where the folder must be
    writer.put(key(name="a"), entry("a"))
    assert not writer.flush()
    (tmp_path / "store").unlink()
    put(writer, key(name="b"), entry("b"))
    assert [host("reader").get(key(name=name)) for name in "ab"] == [entry("a"), entry("b")]


def test_writers_that_do_not_trust_each_other_keep_each_other_s_entries(host, tmp_path):
    write_key_pair(other := tmp_path / "other")
    put(host("a"), key(), entry("ours"))
    put(host("b", KCACHE_SIGNING_KEY=str(other)), key(), entry("theirs"))
    assert host("c").get(key()) == entry("ours")
    assert (reader := host("d", KCACHE_SIGNING_KEY=str(other))).get(key()) == entry("theirs")
    assert not stats(reader).refusals


def test_what_another_key_left_in_the_local_tier_is_a_plain_miss(host, tmp_path, caplog):
    """As after `kcache run` with its own store and key, on a machine that then joins a fleet."""
    write_key_pair(other := tmp_path / "other")
    trial = host("a", KCACHE_URL=str(tmp_path / "trial"), KCACHE_SIGNING_KEY=str(other))
    put(trial, key(), entry("theirs"))
    assert (member := host("a")).get(key()) is None
    assert (stats(member).misses, stats(member).refusals) == ({"absent": 1}, {})
    assert not caplog.records
