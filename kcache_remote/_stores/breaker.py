"""A circuit breaker: it keeps a failed store out of the program's way until it is worth a trial."""

import json
import os
from contextlib import suppress
from pathlib import Path

from .._base.clock import Clock
from .._base.errors import Fault, StoreError
from .._base.files import write_atomically

_FIRST_PAUSE = 5.0
_LONGEST_PAUSE = 120.0


class Breaker:
    """Remembers a store's fault, and says when to try the store again.

    With a `file`, the processes that name it share the breaker, so that only one of them waits
    for an outage. It takes no lock, so a fork cannot freeze it. A race costs an extra trial.
    """

    def __init__(self, clock: Clock, file: Path | None = None) -> None:
        self.fault: StoreError | None = None
        """Why the breaker is open, or None if it is closed."""
        self._clock, self._file = clock, file
        self._pause = _FIRST_PAUSE
        self._next_trial = 0.0
        self._is_in_file = False

    def trip(self, fault: StoreError) -> None:
        """Open the breaker, and begin the pause before the next trial."""
        if self.fault is None:
            self._pause = _FIRST_PAUSE
        self._next_trial = self._clock.monotonic() + self._pause
        self.fault = fault
        if self._file:
            with suppress(OSError):
                self._file.parent.mkdir(parents=True, exist_ok=True)
                write_atomically(self._file, json.dumps([fault.reason, fault.detail]))
                self._is_in_file = True

    def reset(self) -> None:
        """Close the breaker, since the store has answered."""
        if self.fault and self._file:
            with suppress(OSError):
                self._file.unlink()
        self.fault, self._is_in_file = None, False

    def sync(self) -> StoreError | None:
        """Open or close as the other processes have. Returns the fault if that opens it."""
        if self._file is None:
            return None
        if not os.access(self._file, os.F_OK):
            if self._is_in_file:
                self.fault, self._is_in_file = None, False
        elif self.fault is None:
            with suppress(OSError, ValueError, TypeError):
                reason, detail = json.loads(self._file.read_text())
                age = max(0.0, self._clock.now() - self._file.stat().st_mtime)
                if age < 2 * _LONGEST_PAUSE:
                    self._pause = _FIRST_PAUSE
                    self._next_trial = self._clock.monotonic() + _FIRST_PAUSE - age
                    self.fault, self._is_in_file = StoreError(Fault(reason), detail), True
                    return self.fault
        return None

    def claim_trial(self) -> bool:
        """Whether the caller may try the store now. True once after each pause, which doubles."""
        if self._clock.monotonic() < self._next_trial:
            return False
        self._pause = min(self._pause * 2, _LONGEST_PAUSE)
        self._next_trial = self._clock.monotonic() + self._pause
        return True
