"""State that must not cross a fork: connections, threads and locks."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

T = TypeVar("T")

_FORK_WAIT_SECONDS = 5.0


class PerProcess(Generic[T]):
    """Makes its value on first use, once in each process."""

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
    """Hold back forks: a child would inherit a module half made, and its lock held for ever."""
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
