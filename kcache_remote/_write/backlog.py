"""Sends what earlier programs on this host have left in the outbox."""

import multiprocessing
from itertools import islice

from .._base.chance import CHANCE
from .._base.redact import scrub
from .._base.threads import start_thread
from .._events.journal import log
from .outbox import Outbox
from .queue import RETRY_SECONDS, UploadQueue

_BATCH = 16


class Backlog:
    """A thread that feeds the backlog to the queue, in small batches that stop at the first fault.

    It begins once the program has started up. In a worker process it acts only when asked.
    """

    def __init__(self, queue: UploadQueue, outbox: Outbox) -> None:
        self.is_asked = False
        """Whether a pass that was asked for has yet to end."""
        self.stopped_at_fault = False
        """Whether the last pass ended at a fault."""
        self._queue, self._outbox = queue, outbox
        self._thread = queue.has_threads and start_thread(self._run_forever, "upload")

    def ask(self) -> None:
        """Have a pass over the backlog begin now."""
        with self._queue.changed:
            self.is_asked = bool(self._thread)
            self._queue.changed.notify_all()

    def _run_forever(self) -> None:
        changed, is_first = self._queue.changed, multiprocessing.parent_process() is None
        while True:
            with changed:
                was_asked = changed.wait_for(lambda: self.is_asked, RETRY_SECONDS)
            try:
                if was_asked or is_first or self.stopped_at_fault:
                    is_first = False
                    self._send()
            except Exception as error:
                log.debug("could not read the outbox: %s", scrub(repr(error)))
            with changed:
                self.is_asked &= not was_asked
                changed.notify_all()

    def _send(self) -> None:
        """Make one pass over the backlog."""
        backlog, self.stopped_at_fault = self._outbox.backlog(), False
        while not self.stopped_at_fault and (batch := list(islice(backlog, _BATCH))):
            CHANCE.shuffle(batch)
            self.stopped_at_fault = not self._queue.send_for_others(batch)
