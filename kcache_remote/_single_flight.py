"""Single flight: of the hosts that miss a key together, one compiles and the others wait.

No host waits while it holds a lease, so waits can form no cycle. A flight inside one that holds a
lease therefore does nothing: the outer lease already keeps the other hosts waiting.
"""

import os
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field

from ._base.background import Background, ExitStep
from ._base.chance import CHANCE
from ._base.context import scoped
from ._base.errors import StoreError
from ._base.forks import PerProcess
from ._base.threads import start_thread
from ._config.settings import Settings
from ._events.journal import Event, Journal, Outcome, log
from ._format.key import Key, Kind
from ._stores.guarded import BACKGROUND, FOREGROUND
from ._tiers.lease import DONE, FAILED, HELD, LEASE_SECONDS, Lease
from ._tiers.tiers import Tiers
from ._write.uploads import Uploads

_HEARTBEAT_SECONDS = LEASE_SECONDS / 5
# Waiters ask less often as they wait longer, so a wait ends at most a twentieth late.
_FASTEST_POLL, _SLOWEST_POLL, _POLL_SHARE = 0.05, 1.0, 0.05
# A host that cannot take a vacant lease gives the waiting writers this long to do so.
_SUCCESSION_SECONDS = 2 * _SLOWEST_POLL
# Hosts that each need their own variant must not end up compiling one after another.
_MOST_WAITS = 2
_EXIT_SECONDS = 1.0


@dataclass
class _Flight:
    """One `Cache.single_flight` block."""

    kind: Kind
    outer: "_Flight | None"
    key: Key | None = None
    """The key whose lease it holds."""
    upload_id: str = ""
    """Of the entry that was made for that key."""
    ended: threading.Event = field(default_factory=threading.Event)

    @property
    def holds_a_lease(self) -> bool:
        """Whether this flight, or one around it, does."""
        return self.key is not None or (self.outer is not None and self.outer.holds_a_lease)


_flight: ContextVar[_Flight | None] = ContextVar("flight", default=None)


class Flights:
    """Takes, keeps and waits for a cache's leases. Without a Redis it does nothing."""

    def __init__(
        self,
        settings: Settings,
        tiers: Tiers,
        uploads: Uploads,
        journal: Journal,
        background: Callable[[], Background],
    ) -> None:
        self._settings, self._tiers, self._uploads = settings, tiers, uploads
        self._journal, self._background, self._clock = journal, background, tiers.clock
        self._is_on = settings.wait > 0
        self._name = uuid.uuid4().hex[:16]
        self._keepers: PerProcess[list[threading.Thread]] = PerProcess(list)

    @contextmanager
    def begin(self, kind: Kind) -> Iterator[None]:
        """Let a miss of this kind inside the block take a lease, and give that up afterwards."""
        flight = _Flight(kind, _flight.get())
        try:
            with scoped(_flight, flight):
                yield
        finally:
            flight.ended.set()

    def waits(self, key: Key) -> Iterator[None]:
        """After a miss, wait for the host that holds the key's lease.

        Yields each time the entry may have arrived, so that the caller looks again. Ends when the
        caller should compile, which is under the lease if this host could take it.
        """
        flight, redis = _flight.get(), self._tiers.redis
        if redis is None or flight is None or flight.kind != key.kind or flight.holds_a_lease:
            return
        name = f"lease:{self._settings.namespace}:{key.kind.name}:{key.digest}"
        lease, started = Lease(redis, name), self._clock.monotonic()
        ours = f"{HELD}{self._name}-{os.getpid()}-"
        token, last_outcome, waits = ours + uuid.uuid4().hex[:8], "", 0
        while self._is_on and not (self._tiers.store.guarded.reads.fault or redis.reads.fault):
            state = self._take_or_read(lease, last_outcome, token)
            if state == token:  # this host took the lease, so it compiles
                self._hold(flight, key, lease, token)
                return
            if state.startswith(HELD) and not state.startswith(ours) and waits < _MOST_WAITS:
                # Another process holds it: wait for that to change.
                log.info("kcache: waiting for the host that compiles %s", name)
                state = self._wait_for_change(lease, state, started)
                waits += bool(state)
            elif not state.startswith(DONE) or state == last_outcome:
                return  # no newly finished compile to look for
            yield
            last_outcome = state if state.startswith(DONE) else ""
            if self._clock.monotonic() - started > self._settings.wait:
                return

    def note_upload(self, key: Key, upload_id: str) -> bool:
        """Note the entry that was made for a key. Returns whether other hosts may wait for it."""
        if (flight := _flight.get()) and flight.key == key:
            flight.upload_id = upload_id
            return True
        return False

    @property
    def _can_hold(self) -> bool:
        """Whether this host could share what it compiles, and so may take a lease."""
        return self._settings.writes and self._tiers.store.guarded.writes.fault is None

    def _take_or_read(self, lease: Lease, expected: str, token: str) -> str:
        """Take the lease if it is vacant or as expected. Returns its state, empty after a fault."""
        if self._can_hold:
            with suppress(StoreError):
                return lease.swap(expected, token, FOREGROUND)
        with suppress(StoreError):
            return lease.read(FOREGROUND)
        return ""

    def _wait_for_change(self, lease: Lease, state: str, started: float) -> str:
        """Poll the lease until it changes or KCACHE_WAIT is over, and return its state."""
        last_held = self._clock.monotonic()
        succession = 0 if self._can_hold else _SUCCESSION_SECONDS
        while (waited := self._clock.monotonic() - started) < self._settings.wait:
            pause = min(max(waited * _POLL_SHARE, _FASTEST_POLL), _SLOWEST_POLL)
            self._clock.sleep(pause * CHANCE.uniform(0.7, 1))
            try:
                latest = lease.read(FOREGROUND)
            except StoreError:
                return ""
            if latest == state:
                last_held = self._clock.monotonic()
            elif latest or self._clock.monotonic() - last_held >= succession:
                return latest
        self._give_up()
        return state

    def _give_up(self) -> None:
        """Stop waiting for good, so that a stuck or hostile holder costs a program one wait."""
        self._is_on = False
        self._journal.record(Event(Outcome.ERROR, tier="lease", reason="wait-expired"))
        self._journal.warn_once(
            "lease",
            f"another host has not finished a compile after {self._settings.wait:g} s, so this "
            "one compiles for itself from now on. If compiles take that long, raise KCACHE_WAIT.",
        )

    def _hold(self, flight: _Flight, key: Key, lease: Lease, token: str) -> None:
        """Start the thread that keeps a lease which was just taken. Without one, it expires."""
        flight.key = key
        if keeper := start_thread(lambda: self._keep(flight, lease, token), "lease"):
            keepers = self._keepers()
            keepers[:] = [*filter(threading.Thread.is_alive, keepers), keeper]
            self._background().at_exit(ExitStep.RELEASE_LEASES, self._wait_for_keepers)

    def _keep(self, flight: _Flight, lease: Lease, token: str) -> None:
        """Renew a lease until its entry and all that was built for it are sent, then end it."""

        def move_to(state: str) -> None:
            if lease.redis.reads.fault is None:
                with suppress(StoreError):
                    lease.swap(token, state, BACKGROUND)

        while not flight.ended.wait(_HEARTBEAT_SECONDS):
            move_to(token)
        outcome = FAILED
        if flight.upload_id:
            queue = self._uploads.queue()
            owed = queue.submit_leftovers()
            while not queue.wait_until_tried(owed, _HEARTBEAT_SECONDS):
                move_to(token)
            outcome = FAILED if queue.has_failed(flight.upload_id) else DONE
        move_to(token.replace(HELD, outcome))

    def _wait_for_keepers(self) -> None:
        """Give the leases a moment to be ended. They would expire anyway, but seconds later."""
        deadline = self._clock.monotonic() + _EXIT_SECONDS
        for keeper in list(self._keepers()):
            keeper.join(max(0.0, deadline - self._clock.monotonic()))
