"""Decides how long a program that has ended waits for its uploads."""

from collections.abc import Sequence
from dataclasses import dataclass

from .._stores.guarded import GuardedStore

EXIT_SECONDS = 20.0
# A large transfer that keeps moving may hold up the exit for longer, and a late store for less.
_MOVING_SECONDS, _STALLED_AFTER_SECONDS = 300.0, 3.0
_LATE_SECONDS = 2.0
# What the stores have wasted before the exit and at it stays below this, short of the promised 5 s.
_WASTED_SECONDS = 4.0
# Other programs' uploads get only this, once the program's own are done.
_BACKLOG_SECONDS = 1.0
# A store that has cost the program a deadline already must take an upload this soon.
_SECOND_CHANCE_SECONDS = 0.7


@dataclass
class Activity:
    """When uploads last showed that the store works, in monotonic seconds."""

    moved_at: float = 0.0
    """When a large transfer last made a step."""
    accepted_at: float = 0.0
    """When the store last took a whole upload."""


class ExitDeadline:
    """Waits for a store that works, and gives up soon on one that is late or has stalled."""

    def __init__(self, shared: Sequence[GuardedStore], activity: Activity) -> None:
        """The store is the last of the `shared` tiers. The time counts from now."""
        self._store, self._activity = shared[-1], activity
        self.was_slow = self._store.is_slow
        """Whether the store had been given up before the exit."""
        self._started = self._own_uploads_until = self._store.clock.monotonic()
        self._late_before = self._store.delays.late_seconds
        left = _WASTED_SECONDS - sum(each.delays.wasted for each in shared)
        self._late_allowance = max(min(_LATE_SECONDS, left), _SECOND_CHANCE_SECONDS)

    @property
    def seconds(self) -> float:
        """How long the exit has waited so far."""
        return self._store.clock.monotonic() - self._started

    def has_passed(self, *, has_own_uploads: bool) -> bool:
        """Whether to stop waiting now. Ask again and again, since the answer follows the store."""
        now, delays = self._store.clock.monotonic(), self._store.delays
        is_moving = now - self._activity.moved_at < _STALLED_AFTER_SECONDS
        if self.was_slow and self._activity.accepted_at < self._started and not is_moving:
            return self.seconds > _SECOND_CHANCE_SECONDS
        if not has_own_uploads:
            return now - self._own_uploads_until > min(_BACKLOG_SECONDS, self._late_allowance)
        self._own_uploads_until = now
        if is_moving:
            return self.seconds > _MOVING_SECONDS
        is_late = delays.late_seconds - self._late_before > self._late_allowance
        # A frozen folder has no timeout to tell of it.
        is_silent = now - max(self._started, delays.answered_at) > _STALLED_AFTER_SECONDS
        return is_late or is_silent or self.seconds > EXIT_SECONDS
