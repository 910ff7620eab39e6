"""Adds this host's events to the fleet's counts and misses, in the background, each at most once.

The journal is the queue. A flag file in KCACHE_DIR/unreported names each run with new events, and
whichever process gets there first sends them. So what a killed worker or an outage leaves is sent
later, and an exit has no reason to wait long.
"""

from __future__ import annotations

import json
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock

from .._base.background import Background, ExitStep
from .._base.errors import Fault, StoreError
from .._base.files import write_atomically
from .._base.forks import importing
from .._base.redact import scrub
from .._stores.guarded_redis import GuardedRedis
from .._stores.store import unless_forbidden
from .journal import LOSSES_FILE, RUNS_KEPT, log, named_as_runs

if TYPE_CHECKING:
    from .counts import Timeline
    from .losses import Loss

# Longer than most warm starts, whose CPU the sending should not share.
_PAUSE_SECONDS = 30.0
_EXIT_SECONDS = 0.5
# Once Redis has answered. A pod's misses are gone with it, and a host that hit needs none of this.
_FINISHING_SECONDS = 1.5
_LOCK_SECONDS = 1.0
_NOT_ALLOWED = (Fault.FORBIDDEN, Fault.READ_ONLY)


class FleetSender:
    """Sends the counts of this host's runs to Redis. It warns of no fault: lookups do."""

    def __init__(
        self,
        fleet: str,
        run: Path,
        redis: GuardedRedis,
        background: Callable[[], Background],
        label: str = "",
    ) -> None:
        self._fleet, self._redis, self._background = fleet, redis, background
        self._runs, self._label = run.parent, label
        self._flag = run.parents[1] / "unreported" / fleet / run.name
        self._is_allowed, self._has_failed, self._has_answered = True, False, False

    def note_event(self) -> None:
        """Flag this run as having new events, and have them sent soon or at exit."""
        if self._is_allowed:
            with suppress(OSError):
                if not self._flag.exists():
                    self._leave_flag()
                background = self._background()
                background.schedule(self._try_to_send, _PAUSE_SECONDS)
                background.at_exit(ExitStep.SEND_COUNTS, self._send_at_exit)

    def send_leftovers(self) -> None:
        """Send now what this run's processes have left, if they have."""
        if self._flag.exists():
            with importing():
                import_module("redis")
            self._send_at_exit()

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
            self._has_answered = False
            self._background().run_within(self._try_to_send, _EXIT_SECONDS)
            if self._has_answered:
                self._background().run_within(lambda: None, _FINISHING_SECONDS)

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
        self._has_answered = True
        hours, losses = Tally(HOUR), []
        for flag in flags:
            with suppress(OSError, ValueError):
                timeline, lost = self._take(flag)
                losses += lost
                for hour, counts in timeline.items():
                    for series, amount in counts.items():
                        hours.add(hour, series, amount)
        FleetStats(self._redis.backend, self._fleet, self._redis.clock).add(hours)
        if losses:
            with importing():
                from .fleet_misses import FleetMisses
            with unless_forbidden():  # rights that end at the counts must not stop those
                FleetMisses(self._redis.backend, self._fleet, self._redis.clock).add(losses)

    def _take(self, flag: Path) -> tuple[Timeline, list[Loss]]:
        """Add up a flagged run's new events, and record that no other process is to send them."""
        from .counts import Tally

        tally = Tally()
        if not (run := self._runs / flag.name).is_dir():
            flag.unlink()
            return tally, []
        cursor = run / "reported.json"
        with FileLock(run / "reported.lock", timeout=_LOCK_SECONDS):
            flag.unlink()
            offsets = json.loads(cursor.read_text()) if cursor.exists() else {}
            tally.add_run(run, offsets)
            write_atomically(cursor, json.dumps(offsets))
            measures = {series.measure for counts in tally.values() for series in counts}
            if not (measures & {"misses", "bypasses"} or (run / LOSSES_FILE).exists()):
                return tally, []
            with importing():
                from .losses import take_losses
            return tally, take_losses(run, self._label)
