"""A fleet's counts, in Redis. Read-only hosts add to them too, so nothing in them is trusted.

    kcache-report:stats-1:FLEET:hour:UNIX-TIME    what happened in that hour
    kcache-report:stats-1:FLEET:month:YYYY-MM     running totals, for Prometheus

Each is a hash from a `Series`, as a JSON list, to its amount.
"""

import json
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from .._base.clock import SYSTEM_CLOCK, Clock
from .._stores.redis import Command, RedisStore
from .counts import Counts, Series, Timeline, merged

HOUR = 3600
KEPT_SECONDS = 35 * 24 * HOUR
_HOURS_AT_ONCE = 48
_LONGEST_TEXT = 200
LARGEST_AMOUNT = 1e18


@dataclass(frozen=True)
class FleetStats:
    """Adds to and reads one fleet's counts. Its methods raise `StoreError`."""

    redis: RedisStore
    name: str
    """The hosts' `Settings.fleet`."""
    clock: Clock = SYSTEM_CLOCK

    def add(self, hours: Timeline) -> None:
        """Add counts to their hours and to this month's totals, in one round trip."""
        commands = list(self._additions(self._month(), merged(hours.values())))
        for hour, counts in hours.items():
            commands += self._additions(self._hour(hour), counts)
        if commands:
            self.redis.send(*commands)

    def totals(self) -> Counts:
        """The counts since the month began, in UTC."""
        return _parse(self.redis.send(("HGETALL", self._month()))[0])

    def timeline(self, since: float) -> Timeline:
        """The counts of each hour since this Unix time."""
        now = self.clock.now()
        hours = range(int(max(since, now - KEPT_SECONDS)) // HOUR * HOUR, int(now) + 1, HOUR)
        timeline: dict[int, Counts] = {}
        for first in range(0, len(hours), _HOURS_AT_ONCE):
            batch = hours[first : first + _HOURS_AT_ONCE]
            replies = self.redis.send(*(("HGETALL", self._hour(hour)) for hour in batch))
            timeline |= zip(batch, map(_parse, replies), strict=True)
        return {hour: counts for hour, counts in timeline.items() if counts}

    def _hour(self, hour: int) -> str:
        return f"kcache-report:stats-1:{self.name}:hour:{hour}"

    def _month(self) -> str:
        month = time.strftime("%Y-%m", time.gmtime(self.clock.now()))
        return f"kcache-report:stats-1:{self.name}:month:{month}"

    @staticmethod
    def _additions(key: str, counts: Counts) -> Iterator[Command]:
        for series, amount in counts.items():
            yield "HINCRBYFLOAT", key, json.dumps(series), f"{amount:.3f}"
        if counts:
            yield "EXPIRE", key, KEPT_SECONDS


def _parse(reply: dict[bytes, bytes]) -> Counts:
    """Read the counts in a Redis hash, and leave out whatever is not one."""
    counts = {}
    for name, text in reply.items():
        with suppress(ValueError, TypeError, RecursionError):
            if 0 < (amount := float(text)) < LARGEST_AMOUNT:
                counts[_series(json.loads(name))] = amount
    return counts


def _series(texts: Sequence[Any]) -> Series:
    return Series(*(str(text)[:_LONGEST_TEXT].encode(errors="replace").decode() for text in texts))
