"""A store with the policy that every store shares: retries, deadlines and breakers."""

import os
import random
import time
from collections.abc import Callable, Mapping
from concurrent.futures import wait
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from tenacity import Retrying, retry_if_exception, stop_after_attempt, stop_before_delay

from ._breaker import Breaker
from ._deadline import STEP_BYTES, Watch, start, within
from ._errors import Fault, StoreError
from ._stores import Store

T = TypeVar("T")

_ATTEMPTS = 3
_RETRY_SECONDS = 2.0
_PROBE_SECONDS = 1.0
_TRIAL_SECONDS = 0.25
# Generous, since libraries may be imported from a slow file system.
_CONNECT_SECONDS = 20.0
_LATE_AFTER_SECONDS = 0.5
# What each prompt answer takes off the debt of the late ones, so that stragglers never add up.
_FORGIVEN_SECONDS = 0.1
_JITTER = random.SystemRandom()  # the program may have seeded the global generator


@dataclass
class _Condition:
    """Shared by the copies of a tier."""

    connected_in: int = 0
    debt: float = 0.0
    """The seconds that late answers have cost the program."""
    late_seconds: float = 0.0
    late_until: float = 0.0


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
    _condition: _Condition = field(default_factory=_Condition)

    @property
    def late_seconds(self) -> float:
        """For how long late answers have been awaited, on any thread, since the last prompt one."""
        return self._condition.late_seconds

    @property
    def is_slow(self) -> bool:
        faults = (self.reads.fault, self.writes.fault)
        return any(fault and fault.reason is Fault.SLOW for fault in faults)

    def share_outages(self, folder: Path) -> None:
        """Keep the breaker of reads in step with those of the processes that name this folder."""
        self.reads.note = folder / f"{self.store.label}.outage"

    def connect(self) -> None:
        """Get ready for the first request. Any thread may call it, and a fault is only reported."""
        if self.reads.fault is None:
            with suppress(StoreError):
                self._settle(self.reads, lambda: _retry(self.store.warm_up), closes=False)

    def get(self, name: str, limit: int, expected_size: int = 0) -> bytes | None:
        try:
            return self.read(lambda: self.store.get(name, limit), expected_size)
        except StoreError as fault:
            if fault.reason is Fault.FORBIDDEN:  # how some servers say "no such name"
                return None
            raise

    def get_many(
        self, limits: Mapping[str, int], expected_size: int = 0
    ) -> dict[str, bytes | None]:
        """`get` for each name and its limit, as one request."""
        try:
            return self.read(lambda: self.store.get_many(limits), expected_size) if limits else {}
        except StoreError as fault:
            if fault.reason is Fault.FORBIDDEN:
                return dict.fromkeys(limits)
            raise

    def put(self, name: str, data: bytes, *, replace: bool = True) -> bool:
        return self.write(lambda: self.store.put(name, data, replace=replace), len(data))

    def delete(self, name: str) -> None:
        self.write(lambda: self.store.delete(name))

    def read(self, request: Callable[[], T], expected_size: int = 0) -> T:
        """Make any request of the store under the policy for reads. It may run more than once."""
        if learnt := self.reads.learn():
            self.report(self.store, learnt)
        if fault := self.reads.fault:
            if self.reads.claim_trial():
                # Tried on the side, so that an outage costs the program once.
                trial = start(lambda: self._try_again(request))
                if wait([trial], _TRIAL_SECONDS if self.hurried else None).done:
                    return trial.result()
            raise StoreError(fault.reason, fault.detail)
        return self._settle(self.reads, lambda: self._timed(request, expected_size), closes=False)

    def write(self, request: Callable[[], T], size: int = 0) -> T:
        """The same for writes."""
        if (fault := self.writes.fault) and not self.writes.claim_trial():
            raise StoreError(fault.reason, fault.detail)
        if size <= STEP_BYTES:
            return self._settle(self.writes, lambda: self._timed(request, 0))
        return self._settle(self.writes, lambda: _retry(request))

    def has_recovered(self) -> bool:
        """Ask now, whatever the breakers say, and close them if the store answers."""
        seconds = _LATE_AFTER_SECONDS if self.is_slow else _PROBE_SECONDS
        try:
            within(seconds, start(self._probe))
        except Exception:  # the outage has had its report
            return False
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

    def _timed(self, request: Callable[[], T], expected_size: int) -> T:
        """Late answers use up the same patience as one that never comes."""
        condition = self._condition
        watch = Watch(max(self.store.patience - condition.debt, _LATE_AFTER_SECONDS), expected_size)
        answer = (watch.wait if self.hurried else watch.run)(lambda: _retry(request))
        now, is_late = time.monotonic(), watch.latency > _LATE_AFTER_SECONDS
        if is_late:
            condition.late_seconds += min(watch.latency, now - condition.late_until)
            condition.late_until = now
        else:
            condition.late_seconds = 0.0
        if self.hurried:
            change = watch.latency if is_late else -_FORGIVEN_SECONDS
            condition.debt = max(0.0, condition.debt + change)
            if condition.debt > self.store.patience - _LATE_AFTER_SECONDS:
                self._fail(self.reads, StoreError(Fault.SLOW, "its answers keep coming late"))
        return answer

    def _try_again(self, request: Callable[[], T]) -> T:
        """A store is back once it answers promptly. A new connection may excuse one late answer."""

        def promptly() -> T:
            answer = (watch := Watch(0)).run(request)
            if watch.latency > _LATE_AFTER_SECONDS:
                Watch(_LATE_AFTER_SECONDS).wait(self._probe)
            return answer

        return self._settle(self.reads, promptly)

    def _settle(self, breaker: Breaker, request: Callable[[], T], *, closes: bool = True) -> T:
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
        if closes:
            breaker.reset()
        return answer

    def _connect(self) -> None:
        if self._condition.connected_in != os.getpid():
            within(_CONNECT_SECONDS, start(lambda: self.store.connect(writable=self.writable)))
            self._condition.connected_in = os.getpid()

    def _fail(self, breaker: Breaker, fault: StoreError) -> None:
        self.report(self.store, fault)
        if breaker is self.reads and fault.reason is Fault.FORBIDDEN:
            breaker.reset()  # it answered, and other names may be readable
            return
        breaker.trip(fault)
        if fault.reason is Fault.SLOW and self.hurried:
            self.reads.trip(fault)  # the program has waited once, whatever it waited for
            self._condition.debt = 0.0


def _retry(request: Callable[[], T]) -> T:
    """The only layer that retries. A timeout has used up its time already, and is not retried."""
    return Retrying(
        retry=retry_if_exception(lambda error: isinstance(error, StoreError) and error.transient),
        stop=stop_after_attempt(_ATTEMPTS) | stop_before_delay(_RETRY_SECONDS),
        wait=lambda state: _JITTER.uniform(0.5, 1) * 0.05 * 2**state.attempt_number,
        reraise=True,
    )(request)
