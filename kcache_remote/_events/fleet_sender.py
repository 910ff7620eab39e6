"""Adds this host's events to the fleet's counts, in the background, each at most once.

The journal is the queue. A flag file in KCACHE_DIR/unreported names each run with new events, and
whichever process gets there first sends them. So what a killed worker or an outage leaves is sent
later, and an exit has no reason to wait long.
"""

from __future__ import annotations

import json
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock

from .._base.background import Background, ExitStep
from .._base.errors import Fault, StoreError
from .._base.files import write_atomically
from .._base.forks import importing
from .._base.redact import scrub
from .._stores.guarded_redis import GuardedRedis
from .journal import RUNS_KEPT, log, named_as_runs

if TYPE_CHECKING:
    from .counts import Timeline

# Longer than most warm starts, whose CPU the sending should not share.
_PAUSE_SECONDS = 30.0
_EXIT_SECONDS = 0.5
_LOCK_SECONDS = 0.2
_NOT_ALLOWED = (Fault.FORBIDDEN, Fault.READ_ONLY)


class FleetSender:
    """Sends the counts of this host's runs to Redis. It warns of no fault: lookups do."""

    def __init__(
        self, fleet: str, run: Path, redis: GuardedRedis, background: Callable[[], Background]
    ) -> None:
        self._fleet, self._redis, self._background = fleet, redis, background
        self._runs = run.parent
        self._flag = run.parents[1] / "unreported" / fleet / run.name
        self._is_allowed, self._has_failed = True, False

    def note_event(self) -> None:
        """Flag this run as having new events, and have them sent soon or at exit."""
        if self._is_allowed:
            with suppress(OSError):
                if not self._flag.exists():
                    self._leave_flag()
                background = self._background()
                background.schedule(self._try_to_send, _PAUSE_SECONDS)
                background.at_exit(ExitStep.SEND_COUNTS, self._send_at_exit)

    def _leave_flag(self) -> None:
        """Create this run's flag, and remove the oldest, which would pile up in an outage."""
        self._flag.parent.mkdir(parents=True, exist_ok=True)
        for old in named_as_runs(self._flag.parent)[:-RUNS_KEPT]:
            old.unlink(missing_ok=True)
        self._flag.touch()

    def _send_at_exit(self) -> None:
        """Send the last events, unless Redis is down or its library would have to be loaded."""
        faults = filter(None, (self._redis.reads.fault, self._redis.writes.fault))
        is_down = self._has_failed or any(fault.reason not in _NOT_ALLOWED for fault in faults)
        if self._is_allowed and not is_down and "redis" in sys.modules:
            self._background().run_within(self._try_to_send, _EXIT_SECONDS)

    def _try_to_send(self) -> None:
        """Send now. After a fault try again later, unless Redis takes no writes from this host."""
        try:
            self._send()
            self._has_failed = False
        except Exception as error:
            log.debug("could not report to the fleet: %s", scrub(repr(error)))
            self._has_failed = True
            self._is_allowed = not (isinstance(error, StoreError) and error.reason in _NOT_ALLOWED)
            if self._is_allowed:
                self._background().schedule(self._try_to_send, _PAUSE_SECONDS)

    def _send(self) -> None:
        """Send all that this host has not reported yet. Raises `StoreError`."""
        if not (flags := named_as_runs(self._flag.parent)):
            return
        with importing():  # not before, since a start has no use for them
            from .counts import Tally
            from .fleet import HOUR, FleetStats
        # Events are taken only once Redis answers, since a failed send cannot safely be repeated.
        self._redis.backend.send(("PING",))
        hours = Tally(HOUR)
        for flag in flags:
            with suppress(OSError, ValueError):
                for hour, counts in self._take(flag).items():
                    for series, amount in counts.items():
                        hours.add(hour, series, amount)
        FleetStats(self._redis.backend, self._fleet, self._redis.clock).add(hours)

    def _take(self, flag: Path) -> Timeline:
        """Count a flagged run's new events, and record that no other process is to send them."""
        from .counts import Tally

        tally = Tally()
        if not (run := self._runs / flag.name).is_dir():
            flag.unlink()
            return tally
        cursor = run / "reported.json"
        with FileLock(run / "reported.lock", timeout=_LOCK_SECONDS):
            flag.unlink()
            offsets = json.loads(cursor.read_text()) if cursor.exists() else {}
            tally.add_run(run, offsets)
            write_atomically(cursor, json.dumps(offsets))
        return tally
