"""Waiting for a transfer that may hang: for as long as it makes progress, and no longer."""

import socket
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from typing import TypeVar

from .._base.errors import Fault, StoreError

T = TypeVar("T")

STEP_BYTES = 64 << 10
"""A transfer that moves this much each second is never cut off."""
SHORT_SEND_QUEUE = (socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, 2 * STEP_BYTES)
"""A socket option. Without it a slow upload seems done megabytes early, and its answer late."""
_TICK_SECONDS = 0.05

_listeners: ContextVar[tuple[Callable[[int], None], ...]] = ContextVar("listeners", default=())
_on_the_side: ContextVar[bool] = ContextVar("on_the_side", default=False)


def progress(size: int) -> None:
    """For stores to call with 0 as they ask, and then with the size of each part that moves."""
    for listener in _listeners.get():
        listener(size)


@contextmanager
def listening(listener: Callable[[int], None]) -> Iterator[None]:
    token = _listeners.set((*_listeners.get(), listener))
    try:
        yield
    finally:
        _listeners.reset(token)


def read_in_steps(read: Callable[[int], bytes], limit: int) -> bytes:
    """At most `limit` bytes, with progress reported on the way."""
    parts = []
    while limit > 0 and (part := read(min(limit, STEP_BYTES))):
        progress(len(part))
        parts.append(part)
        limit -= len(part)
    return b"".join(parts)


class Watch:
    """The clock of one request. Each step earns it a second, but it cannot save them up."""

    def __init__(self, seconds: float, expected_size: int = 0) -> None:
        self._seconds = seconds
        self._started = time.monotonic()
        self._deadline = self._started + seconds
        self._answered: float | None = None
        # A store that reports no progress is given the time for its whole answer in advance.
        self._advance = expected_size / STEP_BYTES

    @property
    def latency(self) -> float:
        """The seconds until the answer began, or until now."""
        return (self._answered or time.monotonic()) - self._started - self._advance

    def run(self, work: Callable[[], T]) -> T:
        """On this thread, without the deadline."""
        with listening(self._note):
            return work()

    def wait(self, work: Callable[[], T]) -> T:
        outcome = start(lambda: self.run(work))
        now = self._started
        while True:
            is_done, before, now = wait([outcome], _TICK_SECONDS).done, now, time.monotonic()
            # Time in which this process was stopped or starved is not the store's doing.
            if (overslept := now - before - 2 * _TICK_SECONDS) > 0:
                self._started += overslept
                self._deadline += overslept
            if is_done:
                return outcome.result()
            if now > self._deadline + self._advance:
                problem = "the transfer stalled after" if self._answered else "no answer in"
                raise StoreError(Fault.SLOW, f"{problem} {now - self._started:.1f} s")

    def _note(self, size: int) -> None:
        self._advance = 0
        if size:
            now = time.monotonic()
            self._answered = self._answered or now
            self._deadline = min(self._deadline + size / STEP_BYTES, now + self._seconds)


def within(seconds: float, outcome: Future[T]) -> T:
    if not wait([outcome], seconds).done:
        raise StoreError(Fault.SLOW, f"no answer in {seconds:.1f} s")
    return outcome.result()


def start(work: Callable[[], T]) -> Future[T]:
    """Run `work` on a thread that can be abandoned, whatever it hangs on: DNS, NFS, a socket."""
    outcome: Future[T] = Future()

    def run() -> None:
        _on_the_side.set(True)
        try:
            outcome.set_result(work())
        except Exception as error:
            outcome.set_exception(error)

    with suppress(RuntimeError):  # no new threads while the interpreter exits
        context = copy_context()
        threading.Thread(target=context.run, args=[run], name="kcache-request", daemon=True).start()
        return outcome
    copy_context().run(run)
    return outcome


def is_on_the_side() -> bool:
    """Whether this is work from `start`, whose times tell more of the GIL than of a store."""
    return _on_the_side.get()
