"""Adds up the time that one store has wasted for a program, to tell when it is too slow to use."""

import math
from dataclasses import dataclass

from .._base.clock import Clock

LATE_SECONDS = 0.5
"""An answer that takes longer to begin is late, whatever it brings."""
FAR_SECONDS = 0.3
"""A round trip between continents. Up to this, no answer from the last tier is counted."""
_LEAST_FALLBACK_SECONDS = 0.01  # below this, the program's own threads decide which is quicker
# Late answers may cost this share of what a store's hits save, so that stragglers never add up.
_SHARE_OF_SAVINGS = 0.1


@dataclass
class Delays:
    """One store's latency, and three kinds of wasted time.

    It takes no lock, so a fork cannot freeze it. A race loses one answer's seconds.
    """

    clock: Clock
    latency: float | None = None
    """What an answer has taken recently."""
    late_seconds: float = 0.0
    """For how long late answers have been awaited, on any thread, since the last prompt one."""
    answered_at: float = math.inf
    """When it last answered, or had its library loaded."""
    _late_until: float = 0.0
    _in_vain: float = 0.0
    """The time of answers that were late, or were distant and brought nothing."""
    _unrepaid: float = 0.0
    """The time of distant answers that brought something, less what their hits saved."""
    _avoidable: float = 0.0
    """The time that asking the fallback store instead would have saved."""
    _uncompared_seconds: float = 0.0
    _uncompared_answers: int = 0

    @property
    def wasted(self) -> float:
        """All the seconds that count against the store's timeout."""
        return self._in_vain + self._avoidable + self._unrepaid

    @property
    def suspected(self) -> float:
        """The most that the fallback store could have saved, while its latency is unknown."""
        return self._uncompared_seconds - self._uncompared_answers * _LEAST_FALLBACK_SECONDS

    def note_answer(self, seconds: float) -> None:
        """Update the latency with an answer, whether or not the program waited for it."""
        seconds, now = max(seconds, 0.0), self.clock.monotonic()
        self.answered_at = now
        self.latency = min(seconds, ((self.latency or seconds) + seconds) / 2)
        if seconds > LATE_SECONDS:
            self.late_seconds += min(seconds, now - self._late_until)
            self._late_until = now
        else:
            self.late_seconds = 0.0

    def charge(self, seconds: float) -> None:
        """Count a wait as wasted."""
        self._in_vain += seconds

    def charge_until_repaid(self, seconds: float) -> None:
        """Count a wait as wasted until hits have saved as much."""
        self._unrepaid += seconds

    def credit(self, saved_seconds: float) -> None:
        """Take the compile time that a hit saves off the wasted time."""
        self._unrepaid = max(0.0, self._unrepaid - saved_seconds)
        self._in_vain = max(0.0, self._in_vain - saved_seconds * _SHARE_OF_SAVINGS)

    def compare(self, seconds: float, fallback_latency: float | None) -> None:
        """Count by how much an answer was slower than the fallback store's, once that is known."""
        self._uncompared_seconds += seconds
        self._uncompared_answers += 1
        if fallback_latency is not None:
            spared = self._uncompared_answers * max(fallback_latency, _LEAST_FALLBACK_SECONDS)
            self._avoidable = max(0.0, self._avoidable + self._uncompared_seconds - spared)
        if fallback_latency is not None or self.suspected < 0:
            self._uncompared_seconds, self._uncompared_answers = 0.0, 0


def is_in_vain(seconds: float, answer: object) -> bool:
    """Whether an answer took too long for what it brought. None is an absent name."""
    return seconds > (FAR_SECONDS if answer is None else LATE_SECONDS)


def is_slower(seconds: float, fallback_latency: float | None) -> bool:
    """Whether the fallback store is known to answer sooner than this."""
    return fallback_latency is not None and seconds > max(fallback_latency, _LEAST_FALLBACK_SECONDS)
