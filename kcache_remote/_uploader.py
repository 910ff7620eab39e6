"""Uploads in the background, drained at exit within a deadline."""

import concurrent.futures.thread  # noqa: F401 - boto3 needs it, and it cannot be imported at exit
import multiprocessing.util
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ._errors import EntryError, StoreError
from ._journal import Journal
from ._outbox import Outbox
from ._publisher import Upload

EXIT_SECONDS = 20.0
_THREADS = 4
_RESEND_SECONDS = 10.0
_SETTLE_SECONDS = 1.0


class Uploader:
    """Belongs to one process. Its threads start at once, since none can start during exit."""

    def __init__(self, publish: Callable[[Upload], None], outbox: Outbox, journal: Journal) -> None:
        self._publish = publish
        self._outbox = outbox
        self._journal = journal
        self._changed = threading.Condition()
        self._queue: deque[Upload] = deque()
        self._unfinished: set[str] = set()
        self._pauses = self._drains = 0
        self._failed = threading.Event()
        for work in [self._upload_forever] * _THREADS + [self._resend_forever]:
            threading.Thread(target=work, name="kcache-upload", daemon=True).start()
        # Unlike atexit, this also runs in multiprocessing's children, and after Inductor has
        # stopped its workers, whose unsent entries are in the outbox.
        multiprocessing.util.Finalize(None, self._drain_at_exit, exitpriority=0)

    def submit(self, upload: Upload) -> None:
        with self._changed:
            if upload.signed.id not in self._unfinished:
                self._unfinished.add(upload.signed.id)
                self._queue.append(upload)
                self._changed.notify_all()

    def drain(self, seconds: float) -> bool:
        """Try once to send all that waits, whoever left it. False if time ran out."""
        self._submit_outbox()
        with self._changed:
            self._drains += 1
            self._changed.notify_all()
            try:
                return self._changed.wait_for(lambda: not self._unfinished, seconds)
            finally:
                self._drains -= 1

    @contextmanager
    def paused(self) -> Iterator[None]:
        """No upload starts inside, and those under way get a moment to end first."""
        with self._changed:
            self._pauses += 1
        try:
            with self._changed:
                if self._pauses == 1:
                    self._changed.wait_for(self._is_idle, _SETTLE_SECONDS)
            yield
        finally:
            with self._changed:
                self._pauses -= 1
                self._changed.notify_all()

    def _is_idle(self) -> bool:
        return len(self._unfinished) == len(self._queue)

    def _submit_outbox(self) -> None:
        for signed in self._outbox:
            self.submit(Upload(signed))

    def _upload_forever(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._queue and (self._drains or not self._pauses))
                upload = self._queue.popleft()
            self._upload(upload)
            with self._changed:
                self._unfinished.discard(upload.signed.id)
                self._changed.notify_all()
            del upload  # its blobs are not kept alive while this thread idles

    def _upload(self, upload: Upload) -> None:
        try:
            self._publish(upload)
        except StoreError:
            self._failed.set()
            return
        except EntryError:
            pass  # its blobs were trimmed, or newer records hold the key
        self._outbox.remove(upload.signed)

    def _resend_forever(self) -> None:
        while self._failed.wait():
            time.sleep(_RESEND_SECONDS)
            self._failed.clear()
            self._submit_outbox()

    def _drain_at_exit(self) -> None:
        if not self.drain(EXIT_SECONDS):
            self._journal.warn_once(
                "exit",
                f"{len(self._unfinished)} uploads were not done {EXIT_SECONDS:.0f} s after the "
                "program ended. The next writer with this KCACHE_DIR sends them.",
            )
