"""Uploads in the background, drained at exit within a deadline."""

import concurrent.futures.thread  # noqa: F401 - boto3 needs it, and it cannot be imported at exit
import multiprocessing.util
import random
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice

from .._base.errors import EntryError, Fault, Refusal, StoreError
from .._base.redact import scrub
from .._events.journal import Event, Journal, Outcome, log
from .._format.key import Key
from .._format.record import ANY_OLDER
from .._stores.deadline import STEP_BYTES, listening
from .._stores.guarded import Tier
from .courier import Courier
from .outbox import Outbox
from .publisher import OtherStoreError, Upload

EXIT_SECONDS = 20.0
# A large transfer that keeps moving may hold up the exit for longer, and a late store for less.
_MOVING_EXIT_SECONDS, _STALLED_AFTER_SECONDS = 300.0, 3.0
_LATE_EXIT_SECONDS = 2.0
# What the stores have wasted before the exit and at it stays below this, short of the promised 5 s.
_WASTED_SECONDS = 4.0
# Other programs' uploads go out in small batches, which stop at the first fault.
_BACKLOG_BATCH, _BACKLOG_EXIT_SECONDS = 16, 1.0
# A store that has cost the program a deadline already must take an upload this soon.
_SECOND_CHANCE_SECONDS = 0.7
_THREADS, _THREADS_IN_WORKERS = 16, 4
# Timings come in bursts, and an upload that began between two would hold up the second.
_LULL_SECONDS = 0.3
_RESEND_SECONDS = 10.0
_SETTLE_SECONDS = 1.0
# For entries that wait in memory because the local tier could not keep them.
_HELD_BYTES = 256 << 20

_EntryName = tuple[str, Key, str]


class Uploader:
    """Belongs to one process. Its threads start at once, since none can start during exit."""

    def __init__(
        self,
        publish: Callable[[Upload], None],
        tiers: Sequence[Tier],
        outbox: Outbox,
        courier: Courier,
        journal: Journal,
    ) -> None:
        """The store is the last of the shared `tiers`."""
        self._publish = publish
        self._tiers, self._store = tiers, tiers[-1]
        self._courier = courier
        self._outbox = outbox
        self._journal = journal
        self._changed = threading.Condition(lock := threading.RLock())
        self._has_work = threading.Condition(lock)
        self._is_worker = multiprocessing.parent_process() is not None
        self._queue: deque[tuple[Upload, bool]] = deque()
        """Each with whether it starts only once those before it have ended."""
        self._unfinished: set[str] = set()
        self._in_flight: set[_EntryName] = set()
        self._newest_state: dict[_EntryName, float] = {}
        self._unsent: dict[str, Upload] = {}
        self._of_backlog: set[str] = set()
        self._wants_backlog = self._has_backlog = False
        self._held_bytes = 0
        self._lost: set[str] = set()
        self._has_new_losses = False
        self._ends_soon = True
        """Off from a wait in vain until an upload is quick again, so an outage costs one wait."""
        self._pauses = self._drains = 0
        self._last_moved = self._last_taken = self._resume_at = 0.0
        threads = _THREADS_IN_WORKERS if self._is_worker else _THREADS
        self._has_threads = False
        with suppress(RuntimeError):  # no more threads: what is queued waits in the outbox
            for work in (self._upload_forever, self._resend_forever):
                _start_thread(work)
            self._has_threads = True
            for _ in range(threads - 1):
                _start_thread(self._upload_forever)
        # Unlike atexit, this also runs in multiprocessing's children, and after Inductor has
        # stopped its workers, whose unsent entries are in the outbox.
        multiprocessing.util.Finalize(None, self._drain_at_exit, exitpriority=0)

    def submit(self, upload: Upload, *, last: bool = False) -> None:
        """With `last`, it follows those under way: a graph must not arrive before its kernels."""
        with self._changed:
            if upload.signed.id not in self._unfinished:
                self._forget(upload.signed.id)
                if (record := upload.signed.record).replaces == ANY_OLDER:
                    newest = self._newest_state.get(name := _name_of(upload), 0.0)
                    self._newest_state[name] = max(newest, record.created)
                self._queue.append((upload, last))
                self._unfinished.add(upload.signed.id)
                self._has_work.notify()

    def gather(self) -> set[str]:
        """Queue all that this program has left. Returns the ids of its records under way."""
        self._resubmit()
        waiting = list(self._outbox.of_this_run())
        random.SystemRandom().shuffle(waiting)  # so processes that end together divide the work
        with self._changed:
            for upload in waiting:
                if upload.signed.id not in self._unsent:  # or our own would pass for another's
                    self.submit(upload)
            return self._unfinished - self._of_backlog

    def await_tried(self, ids: set[str], seconds: float) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: ids.isdisjoint(self._unfinished), seconds)

    def has_failed(self, record_id: str) -> bool:
        return record_id in self._unsent or record_id in self._lost

    def drain(self, seconds: float) -> bool:
        """Send all that waits. False if a fault or the time limit left some, or some were lost."""
        deadline = time.monotonic() + seconds
        self._drain(lambda: time.monotonic() >= deadline, insists=True)
        has_losses, self._has_new_losses = self._has_new_losses, False
        if not (self._unfinished or self._unsent):
            self._courier.dismiss()
        is_left = self._unfinished or self._unsent or self._wants_backlog or self._has_backlog
        return not (is_left or has_losses)

    def _drain(self, is_time_up: Callable[[], bool], *, insists: bool) -> None:
        """Only with `insists` is a store that has failed asked again for the backlog alone."""
        was_slow = self._store.is_slow
        self._send_all(is_time_up)
        has_waited = is_time_up() or (self._store.is_slow and not was_slow)
        is_owed = self._unsent or (insists and self._has_backlog)
        if is_owed and not has_waited and self._store.has_recovered():
            self._send_all(is_time_up)

    def _send_all(self, is_time_up: Callable[[], bool]) -> None:
        self.gather()
        with self._changed:
            self._drains += 1
            self._wants_backlog = self._has_threads
            self._changed.notify_all()
            self._has_work.notify()
            try:
                while self._has_threads and (self._unfinished or self._wants_backlog):
                    if is_time_up():
                        break
                    self._changed.wait(0.05)
            finally:
                self._drains -= 1

    @contextmanager
    def paused(self) -> Iterator[None]:
        """No upload starts inside, and those under way get a moment to end first."""
        with self._changed:
            self._pauses += 1
        try:
            with self._changed:
                has_fault = self._store.reads.fault or self._store.writes.fault
                if self._pauses == 1 and self._ends_soon and not has_fault:
                    self._ends_soon = self._changed.wait_for(self._is_idle, _SETTLE_SECONDS)
            yield
        finally:
            with self._changed:
                self._pauses -= 1
                self._resume_at = time.monotonic() + _LULL_SECONDS
                if self._queue:
                    self._has_work.notify()

    def _is_idle(self) -> bool:
        return len(self._unfinished) == len(self._queue)

    def _resubmit(self) -> None:
        with self._changed:
            for upload in list(self._unsent.values()):
                self.submit(upload)

    def _next(self) -> Upload:
        """Each thread that takes an upload wakes one more."""
        with self._changed:
            while True:
                lull = 0 if self._drains else self._resume_at - time.monotonic()
                is_paused = self._pauses and not self._drains
                if is_paused or (place := self._first_ready()) is None:
                    self._has_work.wait()
                elif lull > 0:
                    self._has_work.wait(lull)
                else:
                    self._has_work.notify()
                    upload, _ = self._queue[place]
                    del self._queue[place]
                    self._in_flight.add(_name_of(upload))
                    return upload

    def _first_ready(self) -> int | None:
        """Two versions of an entry never go at once, or the older could land last."""
        for place, (upload, is_last) in enumerate(self._queue):
            if is_last and not self._is_idle():
                break
            if _name_of(upload) not in self._in_flight:
                return place
        return None

    def _upload_forever(self) -> None:
        while True:
            upload, started = self._next(), time.monotonic()
            is_settled = self._upload(upload)
            with self._changed:
                is_last = len(self._unfinished) == len(self._queue) + 1
                is_quick = time.monotonic() - started < _SETTLE_SECONDS
                if not is_settled and upload.signed.id in self._of_backlog:
                    self._has_backlog = True
                elif not is_settled:
                    self._keep(upload)
                elif is_last and is_quick and self._last_taken > started:
                    self._ends_soon = True
                self._unfinished.discard(upload.signed.id)
                self._in_flight.discard(_name_of(upload))
                self._changed.notify_all()
            del upload  # its blobs are not kept alive while this thread idles

    def _upload(self, upload: Upload) -> bool:
        """False if it is worth another try."""
        if upload.from_outbox and self._outbox.seems_sent(upload):
            return True
        try:
            if not self._is_outdated_state(upload):
                self._send(upload)
        except StoreError:
            return False
        except OtherStoreError:
            return True
        except EntryError as refusal:  # its blobs were trimmed, or newer records hold the key
            if refusal.reason is not Refusal.NEWER_FORMAT and not upload.in_store:
                self._lose(upload.signed.id)
        self._outbox.remove(upload)
        return True

    def _send(self, upload: Upload) -> None:
        with listening(self._note_progress):
            self._publish(upload)
        if not upload.in_store:  # a copy for the index says nothing of the store's health
            self._last_taken = time.monotonic()

    def _is_outdated_state(self, upload: Upload) -> bool:
        """Dynamo saves its profile after every frame, faster than a store takes it."""
        return upload.signed.record.created < self._newest_state.get(_name_of(upload), 0.0)

    def _note_progress(self, size: int) -> None:
        if size >= STEP_BYTES:
            self._last_moved = time.monotonic()

    def _keep(self, upload: Upload) -> None:
        self._unsent[upload.signed.id] = upload
        self._held_bytes += _size(upload)
        while self._held_bytes > _HELD_BYTES and len(self._unsent) > 1:
            if self._forget(oldest := next(iter(self._unsent))):
                self._lose(oldest)

    def _forget(self, record_id: str) -> bool:
        """Whether its blobs were nowhere else."""
        upload = self._unsent.pop(record_id, None)
        self._held_bytes -= _size(upload) if upload else 0
        return bool(upload and upload.held_blobs)

    def _lose(self, record_id: str) -> None:
        if record_id in self._lost:  # an earlier listing of the outbox can queue it again
            return
        self._lost.add(record_id)
        self._has_new_losses = True
        self._journal.record(Event(Outcome.ERROR, tier="upload queue", reason=Fault.FULL))
        self._journal.warn_once(
            "lost",
            "entries that waited for upload were dropped for lack of room, and will be compiled "
            "again. To outlast longer outages, raise KCACHE_DIR_SIZE or free its disk.",
        )

    def _resend_forever(self) -> None:
        """What earlier programs left is sent once this one has started up, and not by workers."""
        is_first = not self._is_worker
        while True:
            with self._changed:
                is_asked = self._changed.wait_for(lambda: self._wants_backlog, _RESEND_SECONDS)
            if self._unsent and not is_asked:
                self.gather()
            try:
                if is_asked or is_first or self._has_backlog:
                    is_first = False
                    self._send_backlog()
            except Exception as error:
                log.debug("could not read the outbox: %s", scrub(repr(error)))
            with self._changed:
                self._wants_backlog &= not is_asked
                self._changed.notify_all()

    def _send_backlog(self) -> None:
        backlog, self._has_backlog = self._outbox.backlog(), False
        while not self._has_backlog and (batch := list(islice(backlog, _BACKLOG_BATCH))):
            random.SystemRandom().shuffle(batch)
            with self._changed:
                self._of_backlog = {upload.signed.id for upload in batch} - self._unfinished
                for upload in batch:
                    self.submit(upload)
                self._changed.wait_for(lambda: self._of_backlog.isdisjoint(self._unfinished))

    def _drain_at_exit(self) -> None:
        started, late_before = time.monotonic(), self._store.delays.late_seconds
        was_slow, own_until = self._store.is_slow, started
        left = _WASTED_SECONDS - sum(tier.delays.wasted for tier in self._tiers)
        late_seconds = max(min(_LATE_EXIT_SECONDS, left), _SECOND_CHANCE_SECONDS)

        def is_time_up() -> bool:
            nonlocal own_until
            now = time.monotonic()
            if was_slow and self._last_taken < started and not self._is_moving:
                return now - started > _SECOND_CHANCE_SECONDS
            if self._unfinished <= self._of_backlog:
                return now - own_until > min(_BACKLOG_EXIT_SECONDS, late_seconds)
            own_until = now
            if self._is_moving:
                return now - started > _MOVING_EXIT_SECONDS
            is_late = self._store.delays.late_seconds - late_before > late_seconds
            # A frozen folder has no timeout to tell of it.
            is_late |= now - max(started, self._store.delays.answered_at) > _STALLED_AFTER_SECONDS
            return is_late or now - started > EXIT_SECONDS

        self._drain(is_time_up, insists=False)
        if self._has_threads:
            self._courier.dismiss()
        if count := len(self._unfinished - self._of_backlog):
            self._journal.record(Event(Outcome.ERROR, tier="upload queue", reason=Fault.SLOW))
            if self._has_threads and not was_slow:  # or its warning has said so already
                self._journal.warn_once(
                    "exit",
                    f"the store is slow: {count} uploads were not done "
                    f"{time.monotonic() - started:.0f} s after the program ended. "
                    "The next writer with this KCACHE_DIR sends them.",
                )

    @property
    def _is_moving(self) -> bool:
        return time.monotonic() - self._last_moved < _STALLED_AFTER_SECONDS


def _start_thread(work: Callable[[], None]) -> None:
    threading.Thread(target=work, name="kcache-upload", daemon=True).start()


def _name_of(upload: Upload) -> _EntryName:
    record = upload.signed.record
    return record.namespace, record.key, record.variant


def _size(upload: Upload) -> int:
    return len(upload.signed.data) + sum(map(len, upload.held_blobs.values()))
