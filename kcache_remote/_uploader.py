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
from ._tier import Tier

EXIT_SECONDS = 20.0
_THREADS = 4
_RESEND_SECONDS = 10.0
_SETTLE_SECONDS = 1.0


class Uploader:
    """Belongs to one process. Its threads start at once, since none can start during exit."""

    def __init__(
        self, publish: Callable[[Upload], None], store: Tier, outbox: Outbox, journal: Journal
    ) -> None:
        self._publish = publish
        self._store = store
        self._outbox = outbox
        self._journal = journal
        self._changed = threading.Condition()
        self._queue: deque[Upload] = deque()
        self._unfinished: set[str] = set()
        self._unsent: set[str] = set()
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
        """Send all that waits, whoever left it. False if a fault or the time limit left some."""
        deadline = time.monotonic() + seconds
        self._send_all(deadline)
        if self._unsent and time.monotonic() < deadline and self._store.has_recovered():
            self._send_all(deadline)
        return not (self._unfinished or self._unsent)

    def _send_all(self, deadline: float) -> None:
        self._resubmit()
        with self._changed:
            self._drains += 1
            self._changed.notify_all()
            try:
                self._changed.wait_for(lambda: not self._unfinished, deadline - time.monotonic())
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

    def _resubmit(self) -> None:
        with self._changed:
            self._unsent.clear()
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
            self._unsent.add(upload.signed.id)
            self._failed.set()
            return
        except EntryError:
            pass  # its blobs were trimmed, or newer records hold the key
        self._outbox.remove(upload.signed)

    def _resend_forever(self) -> None:
        while self._failed.wait():
            time.sleep(_RESEND_SECONDS)
            self._failed.clear()
            self._resubmit()

    def _drain_at_exit(self) -> None:
        """A store's fault has had its one warning already."""
        self.drain(EXIT_SECONDS)
        if self._unfinished:
            self._journal.warn_once(
                "exit",
                f"{len(self._unfinished)} uploads were not done {EXIT_SECONDS:.0f} s after the "
                "program ended. The next writer with this KCACHE_DIR sends them.",
            )
