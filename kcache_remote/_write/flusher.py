"""Waits for a process's uploads: when a program asks, and when it exits."""

from collections.abc import Callable
from dataclasses import dataclass

from .._base.errors import Fault
from .._events.journal import Event, Journal, Outcome
from .._tiers.tiers import Tiers
from .backlog import Backlog
from .courier import Courier
from .exit_deadline import ExitDeadline
from .queue import UploadQueue

_POLL_SECONDS = 0.05


@dataclass(frozen=True)
class Flusher:
    """Empties one process's queue, and with it the outbox."""

    queue: UploadQueue
    backlog: Backlog
    tiers: Tiers
    courier: Courier
    journal: Journal

    def flush(self, seconds: float) -> bool:
        """Send all that waits. False if a fault or the time limit left some, or some were lost."""
        clock, unsent = self.tiers.clock, self.queue.unsent
        deadline = clock.monotonic() + seconds
        self._send_with_one_retry(lambda: clock.monotonic() >= deadline, retries_backlog=True)
        has_losses, unsent.has_new_losses = unsent.has_new_losses, False
        if not (is_left := self.queue.unfinished or unsent.uploads):
            self.courier.dismiss()
        return not (is_left or self.backlog.is_asked or self.backlog.stopped_at_fault or has_losses)

    def flush_at_exit(self) -> None:
        """Send what the `ExitDeadline` allows, and warn of this program's uploads that are left."""
        queue = self.queue
        deadline = ExitDeadline([tier.guarded for tier in self.tiers.shared], queue.activity)
        self._send_with_one_retry(
            lambda: deadline.has_passed(has_own_uploads=bool(queue.own_unfinished)),
            retries_backlog=False,
        )
        if queue.has_threads:
            self.courier.dismiss()
        if count := len(queue.own_unfinished):
            self.journal.record(Event(Outcome.ERROR, tier="upload queue", reason=Fault.SLOW))
            if queue.has_threads and not deadline.was_slow:  # or its warning has said so already
                self.journal.warn_once(
                    "exit",
                    f"the store is slow: {count} uploads were not done "
                    f"{deadline.seconds:.0f} s after the program ended. "
                    "The next writer with this KCACHE_DIR sends them.",
                )

    def _send_with_one_retry(
        self, is_time_up: Callable[[], bool], *, retries_backlog: bool
    ) -> None:
        """Send everything, and once more if some failed quickly and the store now answers."""
        store = self.tiers.store.guarded
        was_slow = store.is_slow
        self._send_all(is_time_up)
        has_waited = is_time_up() or (store.is_slow and not was_slow)
        has_failures = self.queue.unsent.uploads or (
            retries_backlog and self.backlog.stopped_at_fault
        )
        if has_failures and not has_waited and store.has_recovered():
            self._send_all(is_time_up)

    def _send_all(self, is_time_up: Callable[[], bool]) -> None:
        """Queue all that waits, the backlog too, and wait until each was tried or time is up."""
        self.queue.submit_leftovers()
        with self.queue.flushing():
            self.backlog.ask()
            while self.queue.has_threads and (self.queue.unfinished or self.backlog.is_asked):
                if is_time_up():
                    break
                self.queue.changed.wait(_POLL_SECONDS)
