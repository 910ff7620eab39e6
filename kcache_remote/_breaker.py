"""Keeps a store that has failed out of the program's way, until it is worth another try."""

import time
from collections.abc import Callable

from ._errors import StoreError

_FIRST_PAUSE = 5.0
_LONGEST_PAUSE = 120.0


class Breaker:
    """Takes no lock, so a fork cannot freeze it. A race costs at most an extra trial."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._pause = _FIRST_PAUSE
        self._next_trial = 0.0
        self.fault: StoreError | None = None

    def trip(self, fault: StoreError) -> None:
        if self.fault is None:
            self._pause = _FIRST_PAUSE
        self._next_trial = self._clock() + self._pause
        self.fault = fault

    def reset(self) -> None:
        self.fault = None

    def claim_trial(self) -> bool:
        """True once after each pause. Pauses double while the trials fail."""
        if self._clock() < self._next_trial:
            return False
        self._pause = min(self._pause * 2, _LONGEST_PAUSE)
        self._next_trial = self._clock() + self._pause
        return True
