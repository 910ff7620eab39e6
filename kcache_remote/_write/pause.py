"""Holds uploads back while a compiler times kernels, since their threads would skew the times."""

import math
from dataclasses import dataclass

from .._base.clock import Clock

SETTLE_SECONDS = 1.0
"""How long a pause waits for the uploads that are under way."""
# Timings come in bursts, and an upload that began between two would hold up the second.
_LULL_SECONDS = 0.3


@dataclass
class Pause:
    """Says when the next upload may start. The queue calls it under its lock."""

    clock: Clock
    depth: int = 0
    """How many blocks are pausing now."""
    flushes: int = 0
    """How many threads are flushing now, which overrides any pause."""
    waits_for_uploads: bool = True
    """Off after a wait in vain until an upload is quick again, so that an outage costs one wait."""
    _resume_at: float = 0.0

    def begin(self) -> bool:
        """Enter a pause. Returns whether the caller should wait for the uploads under way."""
        self.depth += 1
        return self.depth == 1 and self.waits_for_uploads

    def end(self) -> None:
        """Leave a pause. Uploads go on after a lull."""
        self.depth -= 1
        self._resume_at = self.clock.monotonic() + _LULL_SECONDS

    def seconds_left(self) -> float:
        """How long until an upload may start. Infinite inside a pause."""
        if self.flushes:
            return 0.0
        return math.inf if self.depth else max(0.0, self._resume_at - self.clock.monotonic())
