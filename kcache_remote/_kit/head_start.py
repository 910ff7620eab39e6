"""Starts slow work for a key, such as hashing an install, before the key is needed."""

import os
import threading
from collections.abc import Callable
from contextlib import suppress

from .._base.threads import start_thread


class HeadStart:
    """Calls a memoized function once on another thread, ahead of its first real caller.

    That caller must `wait` first, or both threads would do the work.
    """

    def __init__(self) -> None:
        self._has_started = False
        self._thread: threading.Thread | None = None
        os.register_at_fork(before=self.wait)  # a child would inherit its locks, held for ever

    def start(self, function: Callable[[], object]) -> None:
        """Begin the call, unless it was begun before. Its error is left for the real caller."""

        def call() -> None:
            self._thread = threading.current_thread()
            with suppress(Exception):
                function()

        if not self._has_started:
            self._has_started = True
            self._thread = start_thread(call, "hash")

    def wait(self) -> None:
        """Block until the call has ended, if it was begun."""
        thread = self._thread
        if thread and thread.is_alive() and thread is not threading.current_thread():
            thread.join()
