import os
import queue
import shutil
import threading
from dataclasses import replace

import pytest

from kcache_remote import Entry, Key, Kind, Policy
from kcache_remote._base.errors import Fault, StoreError
from kcache_remote._events.counts import summarize
from kcache_remote._events.journal import RUN_VARIABLE, new_run, runs
from kcache_remote._write.queue import UploadQueue
from kcache_remote._write.upload import Upload

ONE_RUN = {RUN_VARIABLE: new_run()}


def test_timings_wait_once_for_an_upload_that_hangs(host, monkeypatch):
    cache, began, released, waits = host("writer"), threading.Event(), threading.Event(), []
    monkeypatch.setattr("kcache_remote._write.queue.SETTLE_SECONDS", 0.01)
    monkeypatch.setattr(
        cache.uploads._publisher, "publish", lambda upload: (began.set(), released.wait(60))
    )
    monkeypatch.setattr(UploadQueue, "_is_idle", lambda self: waits.append(turn))
    cache.put(Key.of(Kind("test"), {}), Entry({}))
    assert began.wait(60)
    for turn in range(5):  # noqa: B007 - read by the function above
        with cache.uploads.paused():
            pass
    released.set()
    assert set(waits) == {0}


def test_a_graph_does_not_wait_for_a_kernel_that_is_queued_again_behind_it(host, monkeypatch):
    cache, released, sent = host("writer"), threading.Event(), []
    quick, slow, graph = (
        cache._packer.pack_fresh(Key.of(Kind("test"), {"name": name}), Entry({}), None)
        for name in "abc"
    )

    gates = {quick.signed.id: threading.Event(), slow.signed.id: released}

    def publish(upload):
        if gate := gates.get(upload.signed.id):
            gate.wait(60)
        sent.append(upload)

    monkeypatch.setattr(cache.uploads._publisher, "publish", publish)
    uploader = cache.uploads.queue()
    uploader.submit(quick)
    uploader.submit(slow)
    uploader.submit(graph, after_earlier=True)
    gates[quick.signed.id].set()
    assert uploader.wait_until_tried({quick.signed.id}, 60)
    uploader.submit(quick)
    released.set()
    assert cache.flush(10)
    assert sent[:2] == [quick, slow]
    assert graph in sent[2:]


def test_what_another_process_has_sent_meanwhile_is_not_sent_again(host, monkeypatch):
    maker, other, sent = host("machine", **ONE_RUN), host("machine", **ONE_RUN), []
    monkeypatch.setattr(other.uploads._publisher, "publish", sent.append)
    with other.uploads.paused():
        with maker.uploads.paused():
            maker.put(Key.of(Kind("test"), {}), Entry({}))
            assert len(other.uploads.queue().submit_leftovers()) == 1
        assert maker.flush()
    assert other.flush()
    assert sent == []


def test_processes_that_end_together_begin_with_different_entries(host):
    caches = [host("machine", **ONE_RUN) for _ in range(3)]
    with caches[0].uploads.paused(), caches[1].uploads.paused(), caches[2].uploads.paused():
        for number in range(20):
            caches[0].put(Key.of(Kind("test"), {"number": str(number)}), Entry({}))
        first, second = (cache.uploads.queue() for cache in caches[1:])
        assert first.submit_leftovers() == second.submit_leftovers()
        assert first._queue != second._queue


@pytest.mark.parametrize("sender", ["its maker", "the next writer"])
def test_an_entry_that_was_trimmed_in_an_outage_is_not_taken_for_sent(host, tmp_path, sender):
    (mount := tmp_path / "mount").touch()
    settings = {"KCACHE_URL": str(mount / "store"), "KCACHE_DIR_SIZE": "2MB"}
    cache = host("machine", **settings)
    cache.put(Key.of(Kind("test"), {}), Entry({"file": os.urandom(20_000)}))
    assert not cache.flush()
    if sender == "the next writer":
        cache = host("machine", **settings)
    assert not cache.flush()
    crowding = host("machine", KCACHE_DIR_SIZE="2MB")
    for number in range(30):
        key = Key.of(Kind("test"), {"number": str(number)})
        crowding.put(key, Entry({"file": os.urandom(100_000)}))
    mount.unlink()
    assert not cache.flush()
    assert summarize(runs(cache.settings.dir)).total.errors["upload queue: full"] == 1


def test_an_entry_that_is_given_up_while_the_outbox_is_read_is_one_loss(host):
    cache = host("writer")
    trimmed = cache._packer.pack_fresh(
        Key.of(Kind("test"), {}), Entry({"file": b"content"}), None
    ).signed
    shutil.rmtree(cache.settings.dir / "tier")
    cache.uploads.queue().submit(Upload(trimmed))
    assert not cache.flush()
    cache.uploads.queue().submit(Upload(trimmed, from_outbox=True))
    assert cache.flush()
    assert summarize(runs(cache.settings.dir)).total.errors["upload queue: full"] == 1


def test_a_replacement_is_not_overtaken_by_what_it_replaces(host, monkeypatch):
    cache, key, landed = host("writer"), Key.of(Kind("test"), {}), []
    overtaken = threading.Event()

    def publish(upload):
        version = upload.signed.record.notes["version"]
        if version == "old":
            overtaken.wait(0.5)
        landed.append(version)
        overtaken.set()

    monkeypatch.setattr(cache.uploads._publisher, "publish", publish)
    for version in ("old", "new"):
        cache.put(key, Entry({}, notes={"version": version}))
    assert cache.flush()
    assert landed == ["old", "new"]


def test_other_entries_pass_a_version_that_waits_for_the_one_before(host, monkeypatch):
    cache, key, landed = host("writer"), Key.of(Kind("test"), {}), queue.Queue()
    began, released = threading.Event(), threading.Event()

    def publish(upload):
        if (name := upload.signed.record.notes["name"]) == "old":
            began.set()
            released.wait(60)
        landed.put(name)

    monkeypatch.setattr(cache.uploads._publisher, "publish", publish)
    cache.put(key, Entry({}, notes={"name": "old"}))
    assert began.wait(60)
    cache.put(key, Entry({}, notes={"name": "new"}))
    cache.put(key, Entry({}, variant="other", notes={"name": "other variant"}))
    cache.put(Key.of(Kind("other"), {}), Entry({}, notes={"name": "other key"}))
    try:
        assert {landed.get(timeout=10) for _ in range(2)} == {"other variant", "other key"}
    finally:
        released.set()
    assert [landed.get(timeout=10) for _ in range(2)] == ["old", "new"]


@pytest.mark.parametrize(("policy", "writes"), [(Policy.CONTENT, 40), (Policy.STATE, 1)])
def test_the_last_version_wins_and_outdated_state_is_not_sent(host, policy, writes):
    cache, key = host("writer"), Key.of(Kind("test", policy), {})
    with cache.uploads.paused():
        for number in range(40):
            cache.put(key, Entry({"file": b"%d" % number}))
    assert cache.flush()
    assert host("fresh").get(key).files == {"file": b"39"}
    assert summarize(runs(cache.settings.dir)).total.writes == writes
    assert not cache.uploads.are_pending


def test_an_entry_that_was_repaired_again_and_again_in_an_outage_replaces_the_stored_one(
    host, tmp_path
):
    cache, key, store = host("machine"), Key.of(Kind("test"), {}), tmp_path / "store"
    cache.put(key, Entry({"file": b"five faults"}))
    assert cache.flush()
    store.rename(tmp_path / "away")
    store.touch()
    for content in (b"four", b"three", b"two", b"one", b"repaired"):
        cache.reject(key, "it does not load")
        cache.put(key, Entry({"file": content}))
    assert not cache.flush()
    store.unlink()
    (tmp_path / "away").rename(store)
    assert host("machine").flush()
    assert host("fresh").get(key).files == {"file": b"repaired"}


def test_what_another_process_has_sent_since_an_outage_is_not_sent_again(
    host, tmp_path, monkeypatch
):
    (mount := tmp_path / "mount").touch()
    maker, first, second = (host("machine", KCACHE_URL=str(mount / "store")) for _ in range(3))
    maker.put(Key.of(Kind("test"), {}), Entry({"file": b"content"}))
    assert not any(cache.flush() for cache in (maker, first, second))
    mount.unlink()
    assert first.flush()
    sent = []
    monkeypatch.setattr(second.uploads._publisher, "publish", sent.append)
    assert second.flush()
    assert sent == []


def test_a_maker_sends_its_entry_though_the_outbox_has_lost_it(host, tmp_path):
    (mount := tmp_path / "mount").touch()
    maker, key = host("machine", KCACHE_URL=str(mount / "store")), Key.of(Kind("test"), {})
    maker.put(key, Entry({"file": b"content"}))
    assert not any(maker.flush() for _ in range(20))
    [waiting] = maker.uploads._outbox.of_this_run()
    maker.uploads._outbox.remove(waiting)
    mount.unlink()
    assert maker.flush()
    assert host("fresh", KCACHE_URL=str(mount / "store")).get(key).files == {"file": b"content"}


@pytest.mark.parametrize("spared", ["an outdated profile", "a copy for the index"])
def test_an_upload_that_spares_a_frozen_store_does_not_prolong_the_exit(host, monkeypatch, spared):
    cache, key = host("writer"), Key.of(Kind("test", Policy.STATE), {})
    thawed, landed = threading.Event(), []

    def publish(upload):
        if not upload.in_store:
            thawed.wait(10)
            landed.append(upload)

    monkeypatch.setattr(cache.uploads._publisher, "publish", publish)
    cache._tiers.store.guarded.reads.trip(StoreError(Fault.SLOW, "frozen"))
    with cache.uploads.paused():
        if spared == "an outdated profile":
            cache.put(key, Entry({"file": b"outdated"}))
        else:
            found = cache._packer.pack_fresh(Key.of(Kind("test"), {}), Entry({}), None)
            cache.uploads.queue().submit(replace(found, in_store=True))
        cache.put(key, Entry({"file": b"newest"}))
        cache.uploads._flusher().flush_at_exit()
    assert landed == []
    thawed.set()


def test_state_that_is_queued_behind_a_newer_version_is_not_sent(host, monkeypatch):
    cache, key, sent = host("writer"), Key.of(Kind("test", Policy.STATE), {}), []
    monkeypatch.setattr(cache.uploads._publisher, "publish", sent.append)
    old, new = (
        cache._packer.pack_fresh(key, Entry({"file": each}), None) for each in (b"old", b"new")
    )
    with cache.uploads.paused():
        cache.uploads.queue().submit(new)
        cache.uploads.queue().submit(old)
    assert cache.flush()
    assert sent == [new]


def versions(cache, count):
    made = [cache._packer.pack_fresh(Key.of(Kind("test"), {}), Entry({"file": b"0"}), None)]
    while len(made) < count:
        earlier = made[-1].signed
        made.append(
            cache._packer.pack_fresh(earlier.record.key, Entry({"file": b"repaired"}), earlier)
        )
    return made


def test_a_late_copy_does_not_displace_a_version_that_is_two_ahead(host):
    cache = host("writer")
    first, _, third = versions(cache, 3)
    cache.uploads._publisher._copy(first, cache._tiers.local)
    assert cache._packer._local_copy(first.signed.record.key, "").id == third.signed.id


def test_a_record_names_its_32_latest_ancestors(host):
    *older, replaced, newest = (each.signed for each in versions(host("writer"), 40))
    assert newest.record.replaces == replaced.id
    assert newest.record.ancestors == tuple(each.id for each in reversed(older[-32:]))
