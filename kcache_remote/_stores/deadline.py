"""Deadlines for transfers that may hang: each is awaited for as long as it makes progress."""

import socket
from collections.abc import Callable
from concurrent.futures import wait
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import TypeVar

from .._base.clock import Clock
from .._base.context import scoped
from .._base.errors import Fault, StoreError
from .._base.threads import start

T = TypeVar("T")

STEP_BYTES = 64 << 10
"""A transfer that moves this much each second is never cut off."""
# A Python that was built with old headers, as conda-forge's is, lacks Linux's name for it.
_NOT_SENT = getattr(socket, "TCP_NOTSENT_LOWAT", 25)
SHORT_SEND_QUEUE = (socket.IPPROTO_TCP, _NOT_SENT, 2 * STEP_BYTES)
"""A socket option. Without it a slow upload seems done megabytes early, and its answer late."""
_TICK_SECONDS = 0.05

_listeners: ContextVar[tuple[Callable[[int], None], ...]] = ContextVar("listeners", default=())


def progress(size: int) -> None:
    """Report that `size` more bytes of a transfer have moved, which extends its deadline.

    A store calls it with 0 as it sends a request. One that never calls it is given the time for
    its whole answer in advance.
    """
    for listener in _listeners.get():
        listener(size)


def on_progress(listener: Callable[[int], None]) -> AbstractContextManager[None]:
    """Pass each call of `progress` inside the block on to `listener`."""
    return scoped(_listeners, (*_listeners.get(), listener))


def read_in_steps(read: Callable[[int], bytes], limit: int) -> bytes:
    """Read at most `limit` bytes from a stream, and report progress on the way."""
    parts = []
    while limit > 0 and (part := read(min(limit, STEP_BYTES))):
        progress(len(part))
        parts.append(part)
        limit -= len(part)
    return b"".join(parts)


class Deadline:
    """Times one request, and gives it up when it stalls.

    Each `STEP_BYTES` that move put the deadline a second later, but never more than `seconds`
    from now. So a transfer that began fast and then hangs is given up as soon as any other.
    """

    def __init__(self, clock: Clock, seconds: float, expected_size: int = 0) -> None:
        self._clock, self._seconds = clock, seconds
        self._started = clock.monotonic()
        self._deadline = self._started + seconds
        self._answered: float | None = None
        self._advance = expected_size / STEP_BYTES
        """Extra seconds, until the store shows that it reports progress."""

    @property
    def latency(self) -> float:
        """The seconds until the answer began, or until now."""
        return (self._answered or self._clock.monotonic()) - self._started - self._advance

    def measure(self, work: Callable[[], T]) -> T:
        """Run `work` on this thread and time it, however long it takes."""
        with on_progress(self._note_progress):
            return work()

    def enforce(self, work: Callable[[], T]) -> T:
        """Run `work` on another thread. Raises `StoreError` and abandons it if it stalls."""
        outcome = start(lambda: self.measure(work))
        now = self._started
        while True:
            is_done, before, now = wait([outcome], _TICK_SECONDS).done, now, self._clock.monotonic()
            # Time in which this process was stopped or starved is not the store's doing.
            if (overslept := now - before - 2 * _TICK_SECONDS) > 0:
                self._started += overslept
                self._deadline += overslept
            if is_done:
                return outcome.result()
            if now > self._deadline + self._advance:
                problem = "the transfer stalled after" if self._answered else "no answer in"
                raise StoreError(Fault.SLOW, f"{problem} {now - self._started:.1f} s")

    def _note_progress(self, size: int) -> None:
        self._advance = 0
        if size:
            now = self._clock.monotonic()
            self._answered = self._answered or now
            self._deadline = min(self._deadline + size / STEP_BYTES, now + self._seconds)
