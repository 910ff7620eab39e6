"""A store with the policy that every store shares: retries, deadlines and breakers."""

import os
import random
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypeVar

from tenacity import Retrying, retry_if_exception, stop_after_attempt, stop_before_delay

from ._breaker import Breaker
from ._errors import Fault, StoreError
from ._stores import Store

T = TypeVar("T")

_ATTEMPTS = 3
_RETRY_SECONDS = 2.0
_DEADLINE_SECONDS = 3.5
_PROBE_SECONDS = 1.0
# Generous, since libraries may be imported from a slow file system.
_CONNECT_SECONDS = 20.0
# A transfer gets more time for its size, so one that makes this much progress is never cut off.
_SLOWEST_BYTES_PER_SECOND = 64 << 10
# Answers that each come in time, but late, may cost this much in a row.
_LATE_AFTER_SECONDS = 0.5
_LATENESS_ALLOWED = 3.0
_JITTER = random.SystemRandom()  # the program may have seeded the global generator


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
    _lateness: float = 0.0
    _connected_in: int = 0

    def get(self, name: str, limit: int, expected_size: int = 0) -> bytes | None:
        def request() -> bytes | None:
            return self.store.get(name, limit)

        try:
            if self.hurried:
                return self._hurry(request, expected_size / _SLOWEST_BYTES_PER_SECOND)
            return self._guard(self.reads, request)
        except StoreError as fault:
            if fault.reason is Fault.FORBIDDEN:  # how some servers say "no such name"
                return None
            raise

    def put(self, name: str, data: bytes, *, replace: bool = True) -> bool:
        return self._guard(self.writes, lambda: self.store.put(name, data, replace=replace))

    def has_recovered(self) -> bool:
        """Ask now, whatever the breakers say, and close them if the store answers."""
        try:
            self._settle(
                self.reads, lambda: _within(_PROBE_SECONDS, lambda: self.store.get("probe", 1))
            )
        except StoreError as fault:
            if fault.reason is not Fault.FORBIDDEN:
                return False
        self.writes.reset()
        return True

    def _guard(self, breaker: Breaker, request: Callable[[], T]) -> T:
        if (fault := breaker.fault) and not breaker.claim_trial():
            raise StoreError(fault.reason, fault.detail)
        return self._settle(breaker, lambda: _retry(request))

    def _hurry(self, request: Callable[[], T], transfer_seconds: float) -> T:
        if fault := self.reads.fault:
            if self.reads.claim_trial():  # tried on the side: an outage costs the program once
                _start(lambda: self._settle(self.reads, request))
            raise StoreError(fault.reason, fault.detail)

        def timed() -> T:
            started = time.monotonic()
            try:
                return _within(_DEADLINE_SECONDS + transfer_seconds, lambda: _retry(request))
            finally:
                late = time.monotonic() - started - transfer_seconds - _LATE_AFTER_SECONDS
                self._lateness = self._lateness + late if late > 0 else 0.0

        answer = self._settle(self.reads, timed)
        if self._lateness > _LATENESS_ALLOWED:
            self._fail(self.reads, StoreError(Fault.SLOW, "its answers keep coming late"))
        return answer

    def _settle(self, breaker: Breaker, request: Callable[[], T]) -> T:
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
        breaker.reset()
        return answer

    def _connect(self) -> None:
        if self._connected_in != os.getpid():
            _within(_CONNECT_SECONDS, lambda: self.store.connect(writable=self.writable))
            self._connected_in = os.getpid()

    def _fail(self, breaker: Breaker, fault: StoreError) -> None:
        if breaker is self.reads and fault.reason is Fault.FORBIDDEN:
            breaker.reset()  # it answered, and other names may be readable
        else:
            breaker.trip(fault)
        self.report(self.store, fault)


def _retry(request: Callable[[], T]) -> T:
    """The only layer that retries. A timeout has used up its time already, and is not retried."""
    return Retrying(
        retry=retry_if_exception(lambda error: isinstance(error, StoreError) and error.transient),
        stop=stop_after_attempt(_ATTEMPTS) | stop_before_delay(_RETRY_SECONDS),
        wait=lambda state: _JITTER.uniform(0.5, 1) * 0.05 * 2**state.attempt_number,
        reraise=True,
    )(request)


def _within(seconds: float, work: Callable[[], T]) -> T:
    try:
        return _start(work).result(seconds)
    except TimeoutError:
        raise StoreError(Fault.SLOW, f"no answer in {seconds:.1f} s") from None


def _start(work: Callable[[], T]) -> Future[T]:
    """Run `work` on a thread that can be abandoned, whatever it hangs on: DNS, NFS, a socket."""
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except Exception as error:
            outcome.set_exception(error)

    with suppress(RuntimeError):  # no new threads while the interpreter exits
        threading.Thread(target=run, name="kcache-request", daemon=True).start()
        return outcome
    run()
    return outcome
