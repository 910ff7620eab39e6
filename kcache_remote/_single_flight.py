"""Single flight: of the hosts that miss a key together, one compiles and the others wait."""

import multiprocessing.util
import os
import random
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field, replace

from ._base.errors import StoreError
from ._base.forks import PerProcess
from ._config.settings import Settings
from ._events.journal import Event, Journal, Outcome, log
from ._format.key import Key, Kind
from ._stores.redis import RedisStore
from ._tiers.lease import DONE, FAILED, HELD, LEASE_SECONDS, Lease
from ._tiers.tiers import Shelves
from ._write.queue import Uploader

_HEARTBEAT_SECONDS = LEASE_SECONDS / 5
# Waiters ask less often as they wait longer, so a wait ends at most a twentieth late.
_FASTEST_POLL, _SLOWEST_POLL, _POLL_SHARE = 0.05, 1.0, 0.05
# A host that cannot take a vacant lease gives the waiting writers this long to do so.
_SUCCESSION_SECONDS = 2 * _SLOWEST_POLL
# Hosts that each need their own variant must not end up compiling one after another.
_FRUITLESS_WAITS = 2
_EXIT_SECONDS = 1.0
_JITTER = random.SystemRandom()


@dataclass
class _Flight:
    kind: Kind
    outer: "_Flight | None"
    key: Key | None = None
    """The key whose lease it holds."""
    record_id: str = ""
    """Of the entry that was made for that key."""
    ended: threading.Event = field(default_factory=threading.Event)

    @property
    def holds_a_lease(self) -> bool:
        return self.key is not None or (self.outer is not None and self.outer.holds_a_lease)


_flight: ContextVar[_Flight | None] = ContextVar("flight", default=None)


class Flights:
    """No host waits while it holds a lease, so waits can form no cycle."""

    def __init__(
        self,
        settings: Settings,
        hurried: Shelves,
        uploader: Callable[[], Uploader],
        journal: Journal,
    ) -> None:
        self._settings = settings
        self._store = hurried.store.tier
        self._redis = (hurried.index or hurried.store).tier
        self._uploader = uploader
        self._journal = journal
        self._is_on = settings.wait > 0 and isinstance(self._redis.store, RedisStore)
        self._name = uuid.uuid4().hex[:16]

    @contextmanager
    def scope(self, kind: Kind) -> Iterator[None]:
        flight = _Flight(kind, _flight.get())
        token = _flight.set(flight)
        try:
            yield
        finally:
            _flight.reset(token)
            flight.ended.set()

    def second_looks(self, key: Key) -> Iterator[None]:
        """After a miss, yields each time the entry may have arrived. It ends when it is time to
        compile, under the lease if this host could take it."""
        flight = _flight.get()
        if not self._is_on or flight is None or flight.kind != key.kind or flight.holds_a_lease:
            return
        name = f"lease:{self._settings.namespace}:{key.kind.name}:{key.digest}"
        lease, started = Lease(self._redis, name), time.monotonic()
        ours = f"{HELD}{self._name}-{os.getpid()}-"
        token, looked_after, waits = ours + uuid.uuid4().hex[:8], "", 0
        while self._is_on and not (self._store.reads.fault or self._redis.reads.fault):
            state = self._take_or_read(lease, looked_after, token)
            if state == token:
                self._hold(flight, key, lease, token)
                return
            if state.startswith(HELD) and not state.startswith(ours) and waits < _FRUITLESS_WAITS:
                log.info("kcache: waiting for the host that compiles %s", name)
                state = self._await_change(lease, state, started)
                waits += bool(state)
            elif not state.startswith(DONE) or state == looked_after:
                return
            yield
            looked_after = state if state.startswith(DONE) else ""
            if time.monotonic() - started > self._settings.wait:
                return

    def made(self, key: Key, record_id: str) -> bool:
        """Note a new entry, and tell whether other hosts may be waiting for it."""
        if (flight := _flight.get()) and flight.key == key:
            flight.record_id = record_id
            return True
        return False

    @property
    def _can_lead(self) -> bool:
        return self._settings.writes and self._store.writes.fault is None

    def _take_or_read(self, lease: Lease, expected: str, token: str) -> str:
        if self._can_lead:
            with suppress(StoreError):
                return lease.swap(expected, token)
        with suppress(StoreError):
            return lease.read()
        return ""

    def _await_change(self, lease: Lease, state: str, started: float) -> str:
        last_held = time.monotonic()
        succession = 0 if self._can_lead else _SUCCESSION_SECONDS
        while (waited := time.monotonic() - started) < self._settings.wait:
            pause = min(max(waited * _POLL_SHARE, _FASTEST_POLL), _SLOWEST_POLL)
            time.sleep(pause * _JITTER.uniform(0.7, 1))
            try:
                latest = lease.read()
            except StoreError:
                return ""
            if latest == state:
                last_held = time.monotonic()
            elif latest or time.monotonic() - last_held >= succession:
                return latest
        self._give_up()
        return state

    def _give_up(self) -> None:
        """For good, so that a stuck or hostile holder costs a program one wait."""
        self._is_on = False
        self._journal.record(Event(Outcome.ERROR, tier="lease", reason="wait-expired"))
        self._journal.warn_once(
            "lease",
            f"another host has not finished a compile after {self._settings.wait:g} s, so this "
            "one compiles for itself from now on. If compiles take that long, raise KCACHE_WAIT.",
        )

    def _hold(self, flight: _Flight, key: Key, lease: Lease, token: str) -> None:
        unhurried = replace(lease, tier=replace(lease.tier, hurried=False))
        keeper = threading.Thread(
            target=self._keep, args=(flight, unhurried, token), name="kcache-lease", daemon=True
        )
        keeper.start()
        flight.key = key
        _await_keepers_at_exit()

    def _keep(self, flight: _Flight, lease: Lease, token: str) -> None:
        """Hold on until the entry, and the kernels that were built for it, are in the store."""

        def move_to(state: str) -> None:
            if lease.tier.reads.fault is None:
                with suppress(StoreError):
                    lease.swap(token, state)

        while not flight.ended.wait(_HEARTBEAT_SECONDS):
            move_to(token)
        outcome = FAILED
        if flight.record_id:
            uploader = self._uploader()
            owed = uploader.gather()
            while not uploader.await_tried(owed, _HEARTBEAT_SECONDS):
                move_to(token)
            outcome = FAILED if uploader.has_failed(flight.record_id) else DONE
        move_to(token.replace(HELD, outcome))


def _await_keepers() -> None:
    deadline = time.monotonic() + _EXIT_SECONDS
    for thread in threading.enumerate():
        if thread.name == "kcache-lease":
            thread.join(max(0.0, deadline - time.monotonic()))


# After the uploads are drained. The leases would expire anyway, but seconds later.
_await_keepers_at_exit = PerProcess(
    lambda: multiprocessing.util.Finalize(None, _await_keepers, exitpriority=-1)
)
