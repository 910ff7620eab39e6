"""The one policy for the faults of every store: retries, deadlines and breakers."""

import os
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from enum import Enum, auto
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

from .._base.chance import CHANCE
from .._base.clock import SYSTEM_CLOCK, Clock
from .._base.errors import Fault, StoreError
from .._base.threads import is_helper_thread, result_within, start
from .breaker import Breaker
from .deadline import STEP_BYTES, Deadline
from .delays import FAR_SECONDS, LATE_SECONDS, Delays, is_in_vain, is_slower
from .store import Store, unless_forbidden

T = TypeVar("T")
FaultHandler = Callable[[Store, StoreError], None]

_ATTEMPTS = 3
_RETRY_SECONDS = 2.0
_PROBE_SECONDS = 1.0
_TRIAL_SECONDS = 0.25
# Generous, since libraries may be imported from a slow file system.
_CONNECT_SECONDS = 20.0
# Once an index may have wasted this much, its fallback is timed for comparison.
_SUSPECTED_SECONDS = 0.3
_TOO_SLOW = "its answers keep coming late"


class Priority(Enum):
    """Who waits for a request, which decides how its faults are handled."""

    FOREGROUND = auto()
    """The program waits, so the request has a deadline and its time counts against the store."""
    BACKGROUND = auto()
    """An upload or a command waits, for as long as the store's own timeouts allow."""
    BEST_EFFORT = auto()
    """Nothing depends on it, so its faults are raised but neither reported nor remembered."""


FOREGROUND, BACKGROUND, BEST_EFFORT = Priority


class GuardedStore:
    """A store whose requests are retried, timed, and refused at once while it is known to be down.

    A cache has one for each store. Its requests raise `StoreError`, after passing it to `on_fault`.
    """

    def __init__(
        self,
        backend: Store,
        *,
        writable: bool,
        on_fault: FaultHandler,
        clock: Clock = SYSTEM_CLOCK,
        fallback: "GuardedStore | None" = None,
        outage_folder: Path | None = None,
    ) -> None:
        """`fallback` has all that this store has, so this one is given up if it is the slower.

        The processes that name one `outage_folder` share the breaker of reads.
        """
        self.backend, self.writable, self.clock = backend, writable, clock
        self.reads = Breaker(clock, outage_folder and outage_folder / f"{backend.label}.outage")
        self.writes = Breaker(clock)
        """Apart from `reads`, since a full or read-only store still serves."""
        self.delays = Delays(clock)
        self.on_fault = on_fault
        self._fallback = fallback
        self._connected_pid = 0
        self._slow_request: Callable[[], Any] | None = None
        """The read at which the store was given up. It is back only when that one is prompt."""
        self._has_awaited_trial = self._has_measured_latency = False

    @property
    def is_slow(self) -> bool:
        """Whether a breaker is open because the store hung or was late."""
        faults = (self.reads.fault, self.writes.fault)
        return any(fault and fault.reason is Fault.SLOW for fault in faults)

    def get(
        self, name: str, limit: int, priority: Priority = BACKGROUND, *, expected_size: int = 0
    ) -> bytes | None:
        """Read at most `limit` bytes. None if the name is absent or forbidden."""
        with unless_forbidden():
            request = partial(self.backend.get, name, limit)
            return self.read(
                request, priority, expected_size=expected_size, fallback_could_answer=True
            )
        return None

    def get_many(self, limits: Mapping[str, int], priority: Priority) -> dict[str, bytes | None]:
        """Read each name up to its limit, as one request."""
        with unless_forbidden():
            return self.read(lambda: self.backend.get_many(limits), priority) if limits else {}
        return dict.fromkeys(limits)

    def size(self, name: str, limit: int) -> int | None:
        """The length of what `get` would give, mostly without a download."""
        with unless_forbidden():
            return self.read(lambda: self.backend.size(name, limit))
        return None

    def put(
        self, name: str, data: bytes, priority: Priority = BACKGROUND, *, replace: bool = True
    ) -> bool:
        """Write all of `data` or none. False if the name exists and `replace` is off."""
        request = partial(self.backend.put, name, data, replace=replace)
        return self.write(request, priority, size=len(data))

    def delete(self, name: str) -> None:
        """Remove the name, if it exists."""
        self.write(lambda: self.backend.delete(name))

    def read(
        self,
        request: Callable[[], T],
        priority: Priority = BACKGROUND,
        *,
        expected_size: int = 0,
        fallback_could_answer: bool = False,
    ) -> T:
        """Make any request of the backend under the policy for reads. It may run more than once.

        `fallback_could_answer` says that the fallback store, if any, has the same answer.
        """
        if priority is BEST_EFFORT:
            return self._connected(lambda: self._with_retries(request, priority))
        if others_fault := self.reads.sync():
            self.on_fault(self.backend, others_fault)
        # A store that is only too slow to wait for still takes uploads, which read as they go.
        fault, is_upload = self.reads.fault, priority is BACKGROUND and not self._fallback
        if fault and not (is_upload and fault.detail == _TOO_SLOW):
            # The breaker is open: fail at once, unless a trial is due and succeeds.
            slow_request = self._slow_request
            trial = self._trial_if_due(slow_request or request, priority)
            if trial is None:
                raise StoreError(fault.reason, fault.detail)
            answer: T = trial.result()
            if slow_request is None:  # the trial ran this request, and not the earlier slow one
                return answer
        timed = partial(self._timed, request, priority, expected_size, fallback_could_answer)
        try:
            return self._tripping(self.reads, timed, priority)
        finally:
            if priority is FOREGROUND and self.is_slow and not self._slow_request:
                self._slow_request = request

    def write(
        self, request: Callable[[], T], priority: Priority = BACKGROUND, *, size: int = 0
    ) -> T:
        """Make any request of the backend under the policy for writes. It may be repeated."""
        attempt = partial(self._with_retries, request, priority)
        if priority is BEST_EFFORT:
            return self._connected(attempt)
        if (fault := self.writes.fault) and not self.writes.claim_trial():
            raise StoreError(fault.reason, fault.detail)
        if priority is FOREGROUND and (fault := self.reads.fault) and fault.reason is Fault.SLOW:
            raise StoreError(fault.reason, fault.detail)

        def timed() -> T:  # in a list, since an answer of None would pass for an absent name
            return self._timed(lambda: [request()], priority)[0]

        # A large write's time says nothing of the store's latency.
        answer = self._tripping(self.writes, timed if size <= STEP_BYTES else attempt, priority)
        self.writes.reset()
        return answer

    def has_recovered(self) -> bool:
        """Ask the store now, whatever the breakers say, and close them if it answers in time."""

        def probe() -> None:
            with unless_forbidden():
                self.backend.get("probe", 1)

        seconds = LATE_SECONDS if self.is_slow else _PROBE_SECONDS
        try:
            result_within(seconds, start(lambda: self._connected(probe)))
        except StoreError:  # the outage has had its report
            return False
        self._slow_request = None
        self.reads.reset()
        self.writes.reset()
        return True

    def _timed(
        self,
        request: Callable[[], T],
        priority: Priority,
        expected_size: int = 0,
        fallback_could_answer: bool = False,
    ) -> T:
        """Make a request and note its latency. In the foreground it gets what is left of the
        store's timeout, which late answers use up just as one that never comes does."""
        seconds = max(self.backend.patience - self.delays.wasted, LATE_SECONDS)
        deadline = Deadline(self.clock, seconds, expected_size)
        run = deadline.enforce if priority is FOREGROUND else deadline.measure
        answer = run(lambda: self._with_retries(request, priority))
        self.delays.note_answer(deadline.latency)
        if priority is FOREGROUND:
            self._charge(deadline.latency, answer, fallback_could_answer)
        return answer

    def _charge(self, latency: float, answer: object, fallback_could_answer: bool) -> None:
        """Count a wait of the program's against the store, and give the store up if due."""
        delays, fallback, before = self.delays, self._fallback, self.delays.wasted
        if is_in_vain(latency, answer):
            delays.charge(latency)
        elif latency > FAR_SECONDS and not fallback:
            delays.charge_until_repaid(latency)
        # On a helper thread, times tell more of the GIL than of a store.
        elif (
            fallback_could_answer and fallback and not (fallback.reads.fault or is_helper_thread())
        ):
            delays.compare(max(latency, 0.0), fallback.delays.latency)
        if fallback and delays.suspected > _SUSPECTED_SECONDS:
            fallback._measure_latency()
        if delays.wasted > max(before, self.backend.patience - LATE_SECONDS):
            self._fail(self.reads, StoreError(Fault.SLOW, _TOO_SLOW), FOREGROUND)

    def _measure_latency(self) -> None:
        """Time the store on another thread, once. The first of the two requests only connects."""
        if not self._has_measured_latency:
            self._has_measured_latency = True
            start(lambda: [self.get("probe", 1) for _ in range(2)])

    def _trial_if_due(self, request: Callable[[], Any], priority: Priority) -> Future[Any] | None:
        """Try a failed store again on another thread. None if no trial is due, or it is not done.

        The program waits briefly for a trial, and only once in each outage.
        """
        if not self.reads.claim_trial():
            return None
        trial = start(lambda: self._try_again(request, priority))
        seconds = 0 if self._has_awaited_trial else _TRIAL_SECONDS
        self._has_awaited_trial |= priority is FOREGROUND and not trial.done()
        return trial if wait([trial], seconds if priority is FOREGROUND else None).done else None

    def _try_again(self, request: Callable[[], T], priority: Priority) -> T:
        """Make a trial's request, and close the breaker if the answer is prompt."""
        to_beat = self._fallback.delays.latency if self._fallback and self.is_slow else None

        def promptly() -> T:
            for _ in range(2):  # a new connection may excuse one late answer
                deadline = Deadline(self.clock, self.backend.patience)
                answer = deadline.enforce(request)
                if not (
                    is_in_vain(deadline.latency, answer) or is_slower(deadline.latency, to_beat)
                ):
                    self._slow_request, self._has_awaited_trial = None, False
                    return answer
            raise StoreError(Fault.SLOW, _TOO_SLOW)

        answer = self._tripping(self.reads, promptly, priority)
        self.reads.reset()
        return answer

    def _tripping(self, breaker: Breaker, request: Callable[[], T], priority: Priority) -> T:
        """Make a request. If it fails, report the fault and open the breaker."""
        try:
            return self._connected(request)
        except StoreError as fault:
            self._fail(breaker, fault, priority)
            raise

    def _connected(self, request: Callable[[], T]) -> T:
        """Connect if this process has not, then make a request. Errors become `StoreError`."""
        try:
            if self._connected_pid != os.getpid():
                connecting = start(lambda: self.backend.connect(writable=self.writable))
                result_within(_CONNECT_SECONDS, connecting)
                self._connected_pid = os.getpid()
                self.delays.answered_at = self.clock.monotonic()
            return request()
        except StoreError:
            raise
        except Exception as error:
            raise StoreError(Fault.FAILED, repr(error)) from None

    def _fail(self, breaker: Breaker, fault: StoreError, priority: Priority) -> None:
        """Report a fault, and open the breakers that it concerns."""
        self.on_fault(self.backend, fault)
        if breaker is self.reads and fault.reason is Fault.FORBIDDEN:
            breaker.reset()  # it answered, and other names may be readable
            return
        breaker.trip(fault)
        if fault.reason is Fault.SLOW and priority is FOREGROUND:
            self.reads.trip(fault)  # the program has waited once, whatever it waited for
            self.delays.charge(max(0.0, self.backend.patience - self.delays.wasted))

    def _with_retries(self, request: Callable[[], T], priority: Priority) -> T:
        """Repeat a request after a passing fault. Not after a timeout, which used up its time."""
        stop: stop_base = stop_after_attempt(_ATTEMPTS) | stop_before_delay(_RETRY_SECONDS)
        if self.backend.serves_command:  # its library retries too, but not a body that was cut
            stop = stop_after_attempt(2)

        def pause(state: RetryCallState) -> float:
            fault = state.outcome and state.outcome.exception()
            is_busy = isinstance(fault, StoreError) and fault.reason is Fault.BUSY
            if is_busy and priority is not FOREGROUND and state.attempt_number == _ATTEMPTS - 1:
                return CHANCE.uniform(1, 1.2)  # R2 takes one write a second for a name
            return CHANCE.uniform(0.5, 1) * 0.05 * float(2**state.attempt_number)

        is_transient = retry_if_exception(lambda e: isinstance(e, StoreError) and e.transient)
        return Retrying(self.clock.sleep, stop, pause, is_transient, reraise=True)(request)
