"""The account of the time that one store has wasted for a program."""

import math
import time
from dataclasses import dataclass

LATE_SECONDS = 0.5
"""An answer that takes longer to begin is late, whatever it brings."""
FAR_SECONDS = 0.3
"""A round trip between continents. Up to this, no answer from the last tier is counted."""
_LEAST_RIVAL_SECONDS = 0.01  # below this, the program's own threads decide which is quicker
# Late answers may cost this share of what a store's hits save, so that stragglers never add up.
_SHARE_OF_SAVINGS = 0.1


@dataclass
class Delays:
    """Takes no lock, so a fork cannot freeze it. A race loses one answer's seconds."""

    latency: float | None = None
    """What an answer has taken of late."""
    late_seconds: float = 0.0
    """For how long late answers have been awaited, on any thread, since the last prompt one."""
    answered_at: float = math.inf
    """When it last answered, or had its library loaded."""
    _unrepaid: float = 0.0
    """What distant answers that brought something have cost beyond what their hits saved."""
    _late_until: float = 0.0
    _in_vain: float = 0.0
    _avoidable: float = 0.0
    """What the next tier would have spared."""
    _uncompared_seconds: float = 0.0
    _uncompared_answers: int = 0

    @property
    def wasted(self) -> float:
        return self._in_vain + self._avoidable + self._unrepaid

    @property
    def suspected(self) -> float:
        """What the next tier would have spared if it were as quick as can be."""
        return self._uncompared_seconds - self._uncompared_answers * _LEAST_RIVAL_SECONDS

    def note(self, seconds: float) -> None:
        """Of any answer, whether or not the program waited for it."""
        seconds, now = max(seconds, 0.0), time.monotonic()
        self.answered_at = now
        self.latency = min(seconds, ((self.latency or seconds) + seconds) / 2)
        if seconds > LATE_SECONDS:
            self.late_seconds += min(seconds, now - self._late_until)
            self._late_until = now
        else:
            self.late_seconds = 0.0

    def charge(self, seconds: float) -> None:
        self._in_vain += seconds

    def charge_against_hits(self, seconds: float) -> None:
        self._unrepaid += seconds

    def credit(self, saved_seconds: float) -> None:
        self._unrepaid = max(0.0, self._unrepaid - saved_seconds)
        self._in_vain = max(0.0, self._in_vain - saved_seconds * _SHARE_OF_SAVINGS)

    def compare(self, seconds: float, rival: float | None) -> None:
        """Count an answer against the next tier's latency, as soon as that is known."""
        self._uncompared_seconds += seconds
        self._uncompared_answers += 1
        if rival is not None:
            spared = self._uncompared_answers * max(rival, _LEAST_RIVAL_SECONDS)
            self._avoidable = max(0.0, self._avoidable + self._uncompared_seconds - spared)
        if rival is not None or self.suspected < 0:
            self._uncompared_seconds, self._uncompared_answers = 0.0, 0


def is_in_vain(seconds: float, answer: object) -> bool:
    return seconds > (FAR_SECONDS if answer is None else LATE_SECONDS)


def is_slower(seconds: float, rival: float | None) -> bool:
    return rival is not None and seconds > max(rival, _LEAST_RIVAL_SECONDS)
