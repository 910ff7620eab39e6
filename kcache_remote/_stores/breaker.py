"""Keeps a store that has failed out of the program's way, until it is worth another try."""

import json
import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from .._base.errors import Fault, StoreError

_FIRST_PAUSE = 5.0
_LONGEST_PAUSE = 120.0


class Breaker:
    """Takes no lock, so a fork cannot freeze it. A race costs at most an extra trial."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._pause = _FIRST_PAUSE
        self._next_trial = 0.0
        self.fault: StoreError | None = None
        self.note: Path | None = None
        """A file that tells the program's other processes, so that one of them pays an outage."""
        self._is_noted = False

    def trip(self, fault: StoreError) -> None:
        if self.fault is None:
            self._pause = _FIRST_PAUSE
        self._next_trial = self._clock() + self._pause
        self.fault = fault
        if self.note:
            draft = self.note.with_suffix(f".{os.getpid()}")
            with suppress(OSError):
                draft.parent.mkdir(parents=True, exist_ok=True)
                draft.write_text(json.dumps([fault.reason, fault.detail]))
                draft.replace(self.note)
                self._is_noted = True

    def reset(self) -> None:
        if self.fault and self.note:
            with suppress(OSError):
                self.note.unlink()
        self.fault, self._is_noted = None, False

    def learn(self) -> StoreError | None:
        """Follow the other processes. Returns a fault that one of them met, the first time."""
        if self.note is None:
            return None
        if not os.access(self.note, os.F_OK):
            if self._is_noted:
                self.fault, self._is_noted = None, False
        elif self.fault is None:
            with suppress(OSError, ValueError, TypeError):
                reason, detail = json.loads(self.note.read_text())
                age = max(0.0, time.time() - self.note.stat().st_mtime)
                if age < 2 * _LONGEST_PAUSE:
                    self._pause, self._next_trial = _FIRST_PAUSE, self._clock() + _FIRST_PAUSE - age
                    self.fault, self._is_noted = StoreError(Fault(reason), detail), True
                    return self.fault
        return None

    def claim_trial(self) -> bool:
        """True once after each pause. Pauses double while the trials fail."""
        if self._clock() < self._next_trial:
            return False
        self._pause = min(self._pause * 2, _LONGEST_PAUSE)
        self._next_trial = self._clock() + self._pause
        return True
