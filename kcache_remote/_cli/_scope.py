"""Which events a command adds up: a run's, this host's or the fleet's."""

import os
import platform
import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated

import typer

from .._base.errors import KcacheError
from .._base.redact import redact
from .._config.settings import Settings
from .._config.values import parse_age
from .._config.variables import cache_directory, events_directory
from .._events.counts import Summary, Timeline, merged, timeline_of
from .._events.fleet import HOUR, FleetStats
from .._events.journal import find_run, runs, short_name
from .._stores.redis import RedisStore

Last = Annotated[bool, typer.Option("--last", help="Only the latest run.")]
Run = Annotated[str, typer.Option("--run", metavar="RUN", help="One of `kcache runs`.")]
Fleet = Annotated[
    bool, typer.Option("--fleet", help="Every host with this store and namespace. Needs Redis.")
]
Since = Annotated[
    str, typer.Option(metavar="AGE", help="Only this far back, like 12h. For the fleet, 7d.")
]

_FLEET_SINCE = "7d"


@dataclass
class Scope:
    """The chosen events' counts over time, under a title. `period` is their step in seconds."""

    title: str
    timeline: Timeline
    period: int = 1
    start: float = 0.0
    """For the fleet, the Unix time from which it counts."""

    @cached_property
    def summary(self) -> Summary:
        """The counts of the whole timeline, added up."""
        return Summary.of(merged(self.timeline.values()))


def choose(*, last: bool, run: str, fleet: bool, since: str) -> Scope:
    """Read the counts that the options select: one run's, the fleet's, or else this host's."""
    if last + bool(run) + fleet > 1:
        raise KcacheError("--last, --run and --fleet exclude each other. Choose one.")
    since = since or (_FLEET_SINCE if fleet else "")
    start = start_of_period(since) if since else 0
    recent = f", last {since}" if since else ""
    if fleet:
        settings = Settings.read(os.environ)
        timeline = fleet_stats(settings).timeline(start)
        return Scope(fleet_title(settings, since), timeline, HOUR, start)
    directory = runs_directory()
    chosen = [find_run(directory, run)] if run else runs(directory)[-1 if last else 0 :]
    title = f"Run {short_name(chosen[0])} on" if chosen and (run or last) else "Host"
    timeline = {when: counts for when, counts in timeline_of(chosen).items() if when >= start}
    return Scope(f"{title} {platform.node()}{recent}", timeline)


def runs_directory() -> Path:
    """The folder whose runs a command shows: this user's own, unless KCACHE_DIR has later ones.

    A KCACHE_DIR that is read-only here may be written by another user, or another container.
    """
    own, named = events_directory(os.environ), cache_directory(os.environ)
    if not os.access(named / "runs", os.R_OK):
        return own
    return max(own, named, key=lambda folder: [run.name for run in runs(folder)[-1:]])


def start_of_period(since: str) -> float:
    """The Unix time that lies the age of --since back."""
    return time.time() - parse_age(since)


def fleet_title(settings: Settings, since: str) -> str:
    """Name a fleet, and how far back it is looked at."""
    return f"Fleet of {redact(settings.url)}, namespace {settings.namespace}, last {since}"


def fleet_stats(settings: Settings) -> FleetStats:
    """Open the fleet's statistics in Redis. Raises `KcacheError` if no Redis is set."""
    if url := settings.redis_server:
        return FleetStats(RedisStore(url), settings.fleet)
    raise KcacheError(
        "a fleet's statistics and misses are kept in Redis, and none is set. Set KCACHE_REDIS_URL "
        "on every host, or collect `kcache metrics` from each."
    )
