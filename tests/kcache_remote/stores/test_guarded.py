"""Retries, deadlines and breakers, against faults that a real server cannot give on demand."""

import os
import threading
import time

import pytest

from kcache_remote import Clock, Fault, StoreError
from kcache_remote._base.forks import importing
from kcache_remote._stores.deadline import progress
from kcache_remote._stores.folder import FolderStore
from kcache_remote._stores.guarded import FOREGROUND, GuardedStore


class FaultyStore(FolderStore):
    def __init__(self, *faults):
        super().__init__("file:///nowhere")
        self.faults, self.requests = list(faults), 0

    def get(self, name, limit):
        self.requests += 1
        if self.faults:
            raise StoreError(self.faults.pop(0), "on purpose")
        return b"data"


def tier_of(store, **options):
    reported = []

    def on_fault(_, fault):
        reported.append(fault.reason)

    return GuardedStore(store, writable=True, on_fault=on_fault, **options), reported


def test_a_transient_fault_is_retried_without_a_word():
    tier, reported = tier_of(FaultyStore(Fault.BUSY, Fault.UNREACHABLE))
    assert (tier.get("a", 10), reported) == (b"data", [])


@pytest.mark.parametrize(("fault", "requests"), [(Fault.BUSY, 3), (Fault.BAD_CREDENTIALS, 1)])
def test_retries_are_bounded_and_then_the_store_is_left_alone(fault, requests):
    tier, reported = tier_of(store := FaultyStore(*[fault] * 10))
    for _ in range(5):
        with pytest.raises(StoreError):
            tier.get("a", 10)
    assert (store.requests, reported) == (requests, [fault])


def test_a_forbidden_name_is_a_reported_miss_that_leaves_others_readable():
    tier, reported = tier_of(FaultyStore(Fault.FORBIDDEN))
    assert [tier.get("a", 10), tier.get("b", 10)] == [None, b"data"]
    assert reported == [Fault.FORBIDDEN]


def test_the_breaker_tries_again_after_ever_longer_pauses_and_closes_by_itself():
    now, clock = 0, Clock()
    clock.monotonic = lambda: now
    store = FaultyStore(*[Fault.FAILED] * 3)
    tier, _ = tier_of(store, clock=clock)
    tried_at = []
    for now in range(37):
        before = store.requests
        try:
            tier.get("a", 10)
        except StoreError:
            assert now < 35
        tried_at += [now] * (store.requests - before)
    assert tried_at == [0, 5, 15, 35, 36]


def test_a_read_that_hangs_outside_any_socket_is_abandoned():
    store, released = FaultyStore(), threading.Event()
    store.get, store.patience = lambda name, limit: released.wait(60), 0.05
    tier, reported = tier_of(store)
    with pytest.raises(StoreError):
        tier.get("a", 10, FOREGROUND)
    released.set()
    assert reported == [Fault.SLOW]


def test_a_transfer_that_only_trickles_is_abandoned_whatever_its_size():
    store, released = FaultyStore(), threading.Event()

    def trickle(name, limit):
        while not released.wait(0.01):
            progress(1)

    store.get, store.patience = trickle, 0.05
    tier, _ = tier_of(store)
    with pytest.raises(StoreError, match="stalled"):
        tier.get("a", 1 << 30, FOREGROUND, expected_size=1 << 30)
    released.set()


def test_a_batch_is_read_side_by_side_and_a_forbidden_name_is_a_miss():
    store, all_asking = FaultyStore(), threading.Barrier(32)

    def get(name, limit):
        all_asking.wait(60)
        if name == "0":
            raise StoreError(Fault.FORBIDDEN, "on purpose")
        return name.encode()

    store.get, names = get, [str(n) for n in range(64)]
    found = tier_of(store)[0].get_many(dict.fromkeys(names, 10), FOREGROUND)
    assert found == {name: name.encode() for name in names} | {"0": None}


def test_processes_share_the_start_and_the_end_of_an_outage(tmp_path):
    failed, spared = FaultyStore(Fault.FAILED), FaultyStore()
    (first, _), (second, reported) = (tier_of(s, outage_folder=tmp_path) for s in (failed, spared))
    for tier in (first, second):
        with pytest.raises(StoreError):
            tier.get("a", 10)
    assert (spared.requests, reported) == (0, [Fault.FAILED])
    assert first.has_recovered()
    assert second.get("a", 10) == b"data"


def test_a_fork_waits_for_an_import_on_another_thread():
    began, steps = threading.Event(), []

    def load():
        with importing():
            began.set()
            time.sleep(0.1)
            steps.append("imported")

    threading.Thread(target=load).start()
    began.wait()
    if (child := os.fork()) == 0:
        os._exit(len(steps))
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 1
