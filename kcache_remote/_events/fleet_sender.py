"""Adds this host's events to the fleet's counts, in the background, each at most once.

The journal is the queue. A mark in KCACHE_DIR/unreported names each run that has new events, and
whichever process gets there first sends them. So what a killed worker or an outage leaves is sent
later, and an exit has no reason to wait long.
"""

import hashlib
import json
import multiprocessing.util
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from .._base.errors import Fault, StoreError
from .._base.forks import PerProcess, importing
from .._base.redact import scrub
from .._config.settings import Settings
from .._stores.redis import RedisStore
from .journal import RUNS_KEPT, Event, Outcome, log, named_as_runs, read_new_events

# Longer than most warm starts, whose CPU the sending should not share.
_PAUSE_SECONDS = 30.0
_EXIT_SECONDS = 0.5
_LOCK_SECONDS = 0.2
_NOT_ALLOWED = (Fault.FORBIDDEN, Fault.READ_ONLY)


class Fleet(NamedTuple):
    name: str
    """The same for the hosts that share a store and a namespace."""
    redis_url: str


def fleet_of(settings: Settings) -> Fleet | None:
    """None without a Redis."""
    is_redis = settings.url.startswith("redis")
    if not (url := settings.url if is_redis else settings.redis_url):
        return None
    # Readers and writers log in to a Redis store under different names.
    shared = f"{'' if is_redis else settings.url} {settings.namespace}"
    return Fleet(hashlib.sha256(shared.encode()).hexdigest()[:16], url)


class StatsSender:
    def __init__(self, fleet: Fleet, run: Path) -> None:
        self._name, self._redis = fleet.name, RedisStore(fleet.redis_url)
        self._runs = run.parent
        self._mark = run.parents[1] / "unreported" / fleet.name / run.name
        self._waiting = PerProcess(self._start)
        self._is_allowed = self._is_reachable = True

    def notice(self, event: Event) -> None:
        if event.outcome is Outcome.ERROR and event.tier == self._redis.label:
            self._is_reachable &= event.reason in _NOT_ALLOWED
        if self._is_allowed:
            with suppress(OSError, RuntimeError):  # no thread can start while the interpreter exits
                if not self._mark.exists():
                    self._leave_mark()
                self._waiting().set()

    def _leave_mark(self) -> None:
        """Old marks go as their runs do, or a host that never reaches Redis would pile them up."""
        self._mark.parent.mkdir(parents=True, exist_ok=True)
        for old in named_as_runs(self._mark.parent)[:-RUNS_KEPT]:
            old.unlink(missing_ok=True)
        self._mark.touch()

    def send(self) -> None:
        """All that this host has not reported yet. Raises `StoreError`."""
        if not (marks := named_as_runs(self._mark.parent)):
            return
        with importing():  # not before, since a start has no use for them
            from .counts import Tally
            from .fleet import HOUR, FleetStats
        # Events are taken only once Redis answers, since a failed send cannot safely be repeated.
        self._redis.send(("PING",))
        hours = Tally(HOUR)
        for mark in marks:
            with suppress(OSError, ValueError):
                events, is_new = self._take(mark)
                hours.add_events(events, begin_a_run=is_new)
        FleetStats(self._redis, self._name).add(hours)

    def _take(self, mark: Path) -> tuple[list[Event], bool]:
        """A run's new events, and whether they are its first."""
        if not (run := self._runs / mark.name).is_dir():
            mark.unlink()
            return [], False
        cursor = run / "reported.json"
        with FileLock(run / "reported.lock", timeout=_LOCK_SECONDS):
            mark.unlink()
            is_new = not cursor.exists()
            offsets = {} if is_new else json.loads(cursor.read_text())
            events = list(read_new_events(run, offsets))
            (draft := run / "reported.new").write_text(json.dumps(offsets))
            draft.replace(cursor)
        return events, is_new

    def _start(self) -> threading.Event:
        waiting, exiting = threading.Event(), threading.Event()

        def send_forever() -> None:
            is_last = False
            while self._is_allowed and not is_last:
                waiting.wait()
                is_last = exiting.wait(_PAUSE_SECONDS)
                waiting.clear()
                if not self._try_to_send() or (exiting.is_set() and not is_last):
                    waiting.set()

        def finish() -> None:
            # A program that never needed Redis is not held up to load its library either.
            if self._is_reachable and "redis" in sys.modules:
                exiting.set()
                waiting.set()
                thread.join(_EXIT_SECONDS)

        thread = threading.Thread(target=send_forever, name="kcache-stats", daemon=True)
        thread.start()
        multiprocessing.util.Finalize(None, finish, exitpriority=-1)  # after the last upload
        return waiting

    def _try_to_send(self) -> bool:
        """Statistics are worth no warning: lookups report on the same Redis."""
        try:
            self.send()
        except Exception as error:
            log.debug("could not report to the fleet: %s", scrub(repr(error)))
            self._is_allowed = not (isinstance(error, StoreError) and error.reason in _NOT_ALLOWED)
            self._is_reachable = False
        else:
            self._is_reachable = True
        return self._is_reachable
