"""The source of time, as an object that is passed in, so that a test can supply another."""

import time


class Clock:
    """The system's clocks."""

    def now(self) -> float:
        """The Unix time. Hosts disagree on it, and it can jump."""
        return time.time()

    def monotonic(self) -> float:
        """Seconds that only go forward, for measuring lengths of time."""
        return time.monotonic()

    def sleep(self, seconds: float) -> None:
        """Block this thread for that long."""
        time.sleep(seconds)


SYSTEM_CLOCK = Clock()
