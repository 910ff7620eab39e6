"""One process's queue of uploads, and the threads that send them in the right order."""

import concurrent.futures.thread  # noqa: F401 - boto3 needs it, and it cannot be imported at exit
import math
import multiprocessing
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from .._base.background import Background
from .._base.chance import CHANCE
from .._base.errors import EntryError, Refusal, StoreError
from .._base.threads import start_thread
from .._events.faults import Faults
from .._format.key import Key
from .._format.record import ANY_OLDER
from .._stores.deadline import STEP_BYTES, on_progress
from .._stores.guarded import GuardedStore
from .exit_deadline import Activity
from .outbox import Outbox
from .pause import SETTLE_SECONDS, Pause
from .publisher import OtherStoreError, Publisher
from .unsent import Unsent
from .upload import Upload

RETRY_SECONDS = 10.0
_THREADS, _THREADS_IN_WORKERS = 16, 4

_EntryName = tuple[str, Key, str]


class UploadQueue:
    """Sends uploads side by side. Its threads start at once, since none can start during exit."""

    def __init__(
        self,
        publisher: Publisher,
        store: GuardedStore,
        outbox: Outbox,
        unsent: Unsent,
        faults: Faults,
        background: Background,
    ) -> None:
        self.changed = threading.Condition(lock := threading.RLock())
        """Guards the fields, and is notified whenever an upload ends."""
        self.unfinished: set[str] = set()
        """The ids of the uploads that are queued or under way."""
        self.unsent, self.activity = unsent, Activity()
        self._publisher, self._store, self._outbox = publisher, store, outbox
        self._faults, self._background = faults, background
        self._has_work = threading.Condition(lock)
        self._pause = Pause(store.clock)
        self._queue: deque[tuple[Upload, bool]] = deque()
        """Each with whether it starts only once those before it have ended."""
        self._under_way: set[_EntryName] = set()
        self._newest_state: dict[_EntryName, float] = {}
        self._of_backlog: dict[str, bool] = {}
        """The ids of other programs' uploads, each with whether it has failed."""
        count = _THREADS_IN_WORKERS if multiprocessing.parent_process() else _THREADS
        threads = [start_thread(self._send_forever, "upload") for _ in range(count)]
        self.has_threads = any(threads)
        """If not, what is queued waits in the outbox for another process."""

    @property
    def own_unfinished(self) -> set[str]:
        """Those of `unfinished` that this program made."""
        with self.changed:
            return self.unfinished.difference(self._of_backlog)

    def submit(self, upload: Upload, *, after_earlier: bool = False) -> None:
        """Queue an upload once. With `after_earlier`, it waits for all before it to end."""
        with self.changed:
            if upload.id not in self.unfinished:
                self.unsent.remove(upload)
                if (record := upload.signed.record).replaces == ANY_OLDER:
                    newest = self._newest_state.get(name := _name_of(upload), 0.0)
                    self._newest_state[name] = max(newest, record.created)
                self._queue.append((upload, after_earlier))
                self.unfinished.add(upload.id)
                self._has_work.notify()

    def submit_leftovers(self) -> set[str]:
        """Queue what has failed, and what this program's other processes left in the outbox.

        Returns the ids of all its uploads that are unfinished then.
        """
        with self.changed:
            for upload in list(self.unsent.uploads.values()):
                self.submit(upload)
        waiting = list(self._outbox.of_this_run())
        CHANCE.shuffle(waiting)  # so processes that end together divide the work
        with self.changed:
            for upload in waiting:
                if upload.id not in self.unsent.uploads:  # or our own would pass for another's
                    self.submit(upload)
            return self.own_unfinished

    def send_for_others(self, batch: Sequence[Upload]) -> bool:
        """Send other programs' uploads and wait. False if any failed, which stays in the outbox."""
        with self.changed:
            self._of_backlog = {each.id: False for each in batch if each.id not in self.unfinished}
            for upload in batch:
                self.submit(upload)
            self.changed.wait_for(lambda: self.unfinished.isdisjoint(self._of_backlog))
            failures, self._of_backlog = self._of_backlog.values(), {}
        return not any(failures)

    def wait_until_tried(self, ids: set[str], seconds: float) -> bool:
        """Wait until each of these uploads was sent or has failed. False if the time ran out."""
        with self.changed:
            return self.changed.wait_for(lambda: ids.isdisjoint(self.unfinished), seconds)

    def has_failed(self, upload_id: str) -> bool:
        """Whether an upload waits for another try, or was lost."""
        return upload_id in self.unsent.uploads or upload_id in self.unsent.lost

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Start no upload inside the block. Those under way get a moment to end first."""
        with self.changed:
            should_wait = self._pause.begin()
        try:
            with self.changed:
                if should_wait and not (self._store.reads.fault or self._store.writes.fault):
                    is_idle = self.changed.wait_for(self._is_idle, SETTLE_SECONDS)
                    self._pause.waits_for_uploads = is_idle
            yield
        finally:
            with self.changed:
                self._pause.end()
                if self._queue:
                    self._has_work.notify()

    @contextmanager
    def flushing(self) -> Iterator[None]:
        """Hold `changed` for the block, and let uploads start in spite of any pause."""
        with self.changed:
            self._pause.flushes += 1
            self._has_work.notify()
            try:
                yield
            finally:
                self._pause.flushes -= 1

    def _send_forever(self) -> None:
        while True:
            self._send_next()  # a call, so that no blobs stay alive while this thread idles

    def _send_next(self) -> None:
        """Wait for an upload, try it once, and keep it for another try if it failed."""
        upload, started = self._take_next(), self._store.clock.monotonic()
        is_settled = self._try(upload)
        with self.changed:
            was_only_one = len(self.unfinished) == len(self._queue) + 1
            is_quick = self._store.clock.monotonic() - started < SETTLE_SECONDS
            if not is_settled and upload.id in self._of_backlog:
                self._of_backlog[upload.id] = True
            elif not is_settled:
                self.unsent.add(upload)
                self._background.schedule(self._retry, RETRY_SECONDS)
            elif was_only_one and is_quick and self.activity.accepted_at > started:
                self._pause.waits_for_uploads = True
            self.unfinished.discard(upload.id)
            self._under_way.discard(_name_of(upload))
            self.changed.notify_all()

    def _retry(self) -> None:
        if self.unsent.uploads:
            self.submit_leftovers()

    def _take_next(self) -> Upload:
        """Wait until an upload may start, and take it off the queue. It wakes one more thread."""
        with self.changed:
            while True:
                seconds = self._pause.seconds_left()
                if seconds == math.inf or (place := self._first_ready()) is None:
                    self._has_work.wait()
                elif seconds:
                    self._has_work.wait(seconds)
                else:
                    self._has_work.notify()
                    upload, _ = self._queue[place]
                    del self._queue[place]
                    self._under_way.add(_name_of(upload))
                    return upload

    def _first_ready(self) -> int | None:
        """The place in the queue of the first upload that may start, or None.

        Two versions of an entry never go at once, or the older could land last.
        """
        for place, (upload, after_earlier) in enumerate(self._queue):
            if after_earlier and not self._is_idle():
                break
            if _name_of(upload) not in self._under_way:
                return place
        return None

    def _is_idle(self) -> bool:
        """Whether no upload is under way."""
        return len(self.unfinished) == len(self._queue)

    def _try(self, upload: Upload) -> bool:
        """Send an upload, and take it out of the outbox. False if it is worth another try."""
        if upload.from_outbox and self._outbox.seems_sent(upload):
            return True
        try:
            # State, such as a profile, can be saved again faster than a store takes it.
            if upload.signed.record.created >= self._newest_state.get(_name_of(upload), 0.0):
                with on_progress(self._note_progress):
                    self._publisher.publish(upload)
                if not upload.in_store:  # a copy for the index says nothing of the store's health
                    self.activity.accepted_at = self._store.clock.monotonic()
        except StoreError:
            return False
        except OtherStoreError:
            return True
        except EntryError as refusal:  # its blobs were trimmed, or newer records hold the key
            if refusal.reason is not Refusal.NEWER_FORMAT and not upload.in_store:
                with self.changed:
                    self.unsent.lose(upload)
        except Exception as error:
            self._faults.failure("upload an entry", error)
        self._outbox.remove(upload)
        return True

    def _note_progress(self, size: int) -> None:
        if size >= STEP_BYTES:
            self.activity.moved_at = self._store.clock.monotonic()


def _name_of(upload: Upload) -> _EntryName:
    """What the versions of one entry have in common."""
    record = upload.signed.record
    return record.namespace, record.key, record.variant
