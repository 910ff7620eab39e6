"""State that must not cross a fork: connections, threads and locks."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

T = TypeVar("T")

_FORK_WAIT_SECONDS = 5.0


class PerProcess(Generic[T]):
    """A value that each process makes for itself, at its first call.

    Keep a connection, thread or lock in one, and a forked child never uses its parent's:

        self._client = PerProcess(self._connect)
        self._client().get(name)
    """

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        self._values: dict[int, T] = {}
        self._locks: dict[int, threading.Lock] = {}

    def __call__(self) -> T:
        pid = os.getpid()
        with self._locks.setdefault(pid, threading.Lock()):
            if pid not in self._values:
                self._values[pid] = self._make()
            return self._values[pid]

    def forget(self) -> None:
        """Have the next use make the value anew."""
        with self._locks.setdefault(os.getpid(), threading.Lock()):
            self._values.pop(os.getpid(), None)


_importers: dict[int, threading.Event] = {}


@contextmanager
def importing() -> Iterator[None]:
    """Make other threads' forks wait until the block, which imports a library, has ended.

    A child would otherwise inherit a module half made, with its lock held for ever.
    """
    _importers[threading.get_ident()] = done = threading.Event()
    try:
        yield
    finally:
        _importers.pop(threading.get_ident(), None)
        done.set()


def _await_importers() -> None:
    for thread, done in list(_importers.items()):
        if thread != threading.get_ident():
            done.wait(_FORK_WAIT_SECONDS)


os.register_at_fork(before=_await_importers, after_in_child=_importers.clear)
