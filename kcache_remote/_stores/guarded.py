"""A store with the policy that every store shares: retries, deadlines and breakers."""

import os
import random
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from tenacity import (
    RetryCallState,
    Retrying,
    retry_if_exception,
    stop_after_attempt,
    stop_before_delay,
)
from tenacity.stop import stop_base

from .._base.errors import Fault, StoreError
from .breaker import Breaker
from .deadline import STEP_BYTES, Watch, is_on_the_side, start, within
from .delays import FAR_SECONDS, LATE_SECONDS, Delays, is_in_vain, is_slower
from .store import Store

T = TypeVar("T")

_ATTEMPTS = 3
_RETRY_SECONDS = 2.0
_PROBE_SECONDS = 1.0
_TRIAL_SECONDS = 0.25
# Generous, since libraries may be imported from a slow file system.
_CONNECT_SECONDS = 20.0
# Once an index may have wasted this much, the store behind it is timed for comparison.
_SUSPECTED_SECONDS = 0.3
_TOO_SLOW = "its answers keep coming late"
_JITTER = random.SystemRandom()  # the program may have seeded the global generator


@dataclass
class _Condition:
    """Shared by the copies of a tier."""

    connected_in: int = 0
    delays: Delays = field(default_factory=Delays)
    slow_request: Callable[[], Any] | None = None
    """The read at which the store was given up. It is back only when that one is prompt."""
    has_awaited_trial: bool = False
    is_being_timed: bool = False


@dataclass
class Tier:
    """Raises `StoreError` for a fault, and at once for as long as its breaker is open."""

    store: Store
    writable: bool
    report: Callable[[Store, StoreError], None]
    hurried: bool = False
    """Whether the program waits for the reads, which then have a deadline."""
    reads: Breaker = field(default_factory=Breaker)
    writes: Breaker = field(default_factory=Breaker)
    """Apart from `reads`, since a full or read-only store still serves."""
    behind: "Tier | None" = None
    """The tier that has all that this one has. This one is dropped if it is the slower."""
    prepare: Callable[[bool], None] = lambda hurried: None
    """Called before each request. Its `StoreError` is not held against the store."""
    _condition: _Condition = field(default_factory=_Condition)

    @property
    def delays(self) -> Delays:
        return self._condition.delays

    @property
    def is_slow(self) -> bool:
        faults = (self.reads.fault, self.writes.fault)
        return any(fault and fault.reason is Fault.SLOW for fault in faults)

    def share_outages(self, folder: Path) -> None:
        """Keep the breaker of reads in step with those of the processes that name this folder."""
        self.reads.note = folder / f"{self.store.label}.outage"

    def apart(self) -> "Tier":
        """The same store, for requests whose faults are not reported and trip no shared breaker."""
        return Tier(self.store, self.writable, lambda store, fault: None, prepare=self.prepare)

    def connect(self) -> None:
        """Get ready for the first request. Any thread may call it, and a fault is only reported."""
        if self.reads.fault is None:
            with suppress(StoreError):
                self._settle(self.reads, lambda: self._retry(self.store.warm_up), closes=False)

    def get(self, name: str, limit: int, expected_size: int = 0) -> bytes | None:
        with _absent_if_forbidden():
            return self.read(lambda: self.store.get(name, limit), expected_size, has_rival=True)
        return None

    def size(self, name: str, limit: int) -> int | None:
        with _absent_if_forbidden():
            return self.read(lambda: self.store.size(name, limit))
        return None

    def get_many(
        self, limits: Mapping[str, int], expected_size: int = 0
    ) -> dict[str, bytes | None]:
        """`get` for each name and its limit, as one request."""
        with _absent_if_forbidden():
            return self.read(lambda: self.store.get_many(limits), expected_size) if limits else {}
        return dict.fromkeys(limits)

    def put(self, name: str, data: bytes, *, replace: bool = True) -> bool:
        return self.write(lambda: self.store.put(name, data, replace=replace), len(data))

    def delete(self, name: str) -> None:
        self.write(lambda: self.store.delete(name))

    def read(
        self, request: Callable[[], T], expected_size: int = 0, *, has_rival: bool = False
    ) -> T:
        """Make any request of the store under the policy for reads. It may run more than once.

        `has_rival` says that the tier behind this one could have answered it.
        """
        self.prepare(self.hurried)
        if learnt := self.reads.learn():
            self.report(self.store, learnt)
        # A store that is only too slow to wait for still takes uploads, which read as they go.
        fault, is_upload = self.reads.fault, not (self.hurried or self.behind)
        if fault and not (is_upload and fault.detail == _TOO_SLOW):
            slow_request = self._condition.slow_request
            trial = self._trial(slow_request or request)
            if trial is None:
                raise StoreError(fault.reason, fault.detail)
            answer: T = trial.result()
            if slow_request is None:
                return answer
        timed = partial(self._timed, request, expected_size, has_rival)
        return self._settle(self.reads, timed, closes=False, retried=request)

    def write(self, request: Callable[[], T], size: int = 0) -> T:
        """The same for writes."""
        self.prepare(self.hurried)
        if (fault := self.writes.fault) and not self.writes.claim_trial():
            raise StoreError(fault.reason, fault.detail)
        if self.hurried and (fault := self.reads.fault) and fault.reason is Fault.SLOW:
            raise StoreError(fault.reason, fault.detail)
        if size <= STEP_BYTES:
            return self._settle(self.writes, lambda: self._timed(lambda: [request()], 0, False)[0])
        return self._settle(self.writes, lambda: self._retry(request))

    def has_recovered(self) -> bool:
        """Ask now, whatever the breakers say, and close them if the store answers."""
        seconds = LATE_SECONDS if self.is_slow else _PROBE_SECONDS
        try:
            within(seconds, start(self._probe))
        except Exception:  # the outage has had its report
            return False
        self._condition.slow_request = None
        self.reads.reset()
        self.writes.reset()
        return True

    def _probe(self) -> None:
        self._connect()
        try:
            self.store.get("probe", 1)
        except StoreError as fault:
            if fault.reason is not Fault.FORBIDDEN:
                raise

    def _timed(self, request: Callable[[], T], expected_size: int, has_rival: bool) -> T:
        """Late answers use up the same patience as one that never comes."""
        delays, patience = self.delays, self.store.patience
        watch = Watch(max(patience - delays.wasted, LATE_SECONDS), expected_size)
        answer = (watch.wait if self.hurried else watch.run)(lambda: self._retry(request))
        delays.note(watch.latency)
        if not self.hurried:
            return answer
        before = delays.wasted
        if is_in_vain(watch.latency, answer):
            delays.charge(watch.latency)
        elif watch.latency > FAR_SECONDS and not self.behind:
            delays.charge_against_hits(watch.latency)
        elif has_rival and self.behind and not (self.behind.reads.fault or is_on_the_side()):
            delays.compare(max(watch.latency, 0.0), self.behind.delays.latency)
        if self.behind and delays.suspected > _SUSPECTED_SECONDS:
            self.behind._time()
        if delays.wasted > max(before, patience - LATE_SECONDS):
            self._fail(self.reads, StoreError(Fault.SLOW, _TOO_SLOW))
        return answer

    def _time(self) -> None:
        """Find out its latency, on the side. The first request also opens the connection."""
        if not self._condition.is_being_timed:
            self._condition.is_being_timed = True
            start(lambda: [replace(self, hurried=False).get("probe", 1) for _ in range(2)])

    def _trial(self, request: Callable[[], Any]) -> Future[Any] | None:
        """Its outcome, if one is due and ends in time. A program waits in vain once an outage."""
        if not self.reads.claim_trial():
            return None
        condition, trial = self._condition, start(lambda: self._try_again(request))
        seconds = 0 if condition.has_awaited_trial else _TRIAL_SECONDS
        condition.has_awaited_trial |= self.hurried and not trial.done()
        return trial if wait([trial], seconds if self.hurried else None).done else None

    def _try_again(self, request: Callable[[], T]) -> T:
        """A store is back once it answers promptly. A new connection may excuse one late answer."""
        rival = self.behind.delays.latency if self.behind and self.is_slow else None

        def promptly() -> T:
            for _ in range(2):
                answer = (watch := Watch(self.store.patience)).wait(request)
                if not (is_in_vain(watch.latency, answer) or is_slower(watch.latency, rival)):
                    self._condition.slow_request, self._condition.has_awaited_trial = None, False
                    return answer
            raise StoreError(Fault.SLOW, _TOO_SLOW)

        return self._settle(self.reads, promptly)

    def _settle(
        self,
        breaker: Breaker,
        request: Callable[[], T],
        *,
        closes: bool = True,
        retried: Callable[[], Any] | None = None,
    ) -> T:
        """Make the request, and let its outcome move the breaker."""
        try:
            self._connect()
            answer = request()
        except Exception as error:
            fault = (
                error if isinstance(error, StoreError) else StoreError(Fault.FAILED, repr(error))
            )
            self._fail(breaker, fault)
            raise fault from error.__cause__
        finally:
            if retried and self.hurried and self.is_slow and not self._condition.slow_request:
                self._condition.slow_request = retried
        if closes:
            breaker.reset()
        return answer

    def _connect(self) -> None:
        if self._condition.connected_in != os.getpid():
            within(_CONNECT_SECONDS, start(lambda: self.store.connect(writable=self.writable)))
            self._condition.connected_in = os.getpid()
            self.delays.answered_at = time.monotonic()

    def _fail(self, breaker: Breaker, fault: StoreError) -> None:
        self.report(self.store, fault)
        if breaker is self.reads and fault.reason is Fault.FORBIDDEN:
            breaker.reset()  # it answered, and other names may be readable
            return
        breaker.trip(fault)
        if fault.reason is Fault.SLOW and self.hurried:
            self.reads.trip(fault)  # the program has waited once, whatever it waited for
            self.delays.charge(max(0.0, self.store.patience - self.delays.wasted))

    def _retry(self, request: Callable[[], T]) -> T:
        """A timeout has used up its time already, and is not retried."""
        stop: stop_base = stop_after_attempt(_ATTEMPTS)
        if self.store.is_batch:  # its library retries too, but not a body that was cut
            stop = stop_after_attempt(2)
        else:
            stop |= stop_before_delay(_RETRY_SECONDS)

        def pause(state: RetryCallState) -> float:
            """R2 takes one write a second for a name, and says that it is busy."""
            fault = state.outcome and state.outcome.exception()
            is_busy = isinstance(fault, StoreError) and fault.reason is Fault.BUSY
            if is_busy and not self.hurried and state.attempt_number == _ATTEMPTS - 1:
                return _JITTER.uniform(1, 1.2)
            return _JITTER.uniform(0.5, 1) * 0.05 * float(2**state.attempt_number)

        is_transient = retry_if_exception(lambda e: isinstance(e, StoreError) and e.transient)
        return Retrying(retry=is_transient, stop=stop, wait=pause, reraise=True)(request)


@contextmanager
def _absent_if_forbidden() -> Iterator[None]:
    """That is how some servers say "no such name"."""
    try:
        yield
    except StoreError as fault:
        if fault.reason is not Fault.FORBIDDEN:
            raise
