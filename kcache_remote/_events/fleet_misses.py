"""A fleet's misses, in Redis. Read-only hosts write them, so nothing in them is trusted.

    kcache-report:misses-1:FLEET:day:UNIX-TIME:SLOT         ID FUNCTION, then the `MissReport`
    kcache-report:misses-1:FLEET:day:UNIX-TIME:SLOT:last    the latest `Sample`
    kcache-report:misses-1:FLEET:hour:UNIX-TIME             a hash from "SLOT ID MEASURE" to amounts

A day has a fixed number of slots, and the first host with a miss claims one for all the others.
That bounds the size whatever the number of hosts, with no command beyond those that counts need.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from .._base.clock import SYSTEM_CLOCK, Clock
from .._format.key import digest
from .._format.miss_report import MAX_REPORT_BYTES, MissReport, Sample
from .._stores.redis import Command, RedisStore
from .fleet import HOUR, LARGEST_AMOUNT
from .losses import Loss

DAY = 24 * HOUR
KEPT_DAYS = 7
SLOTS = 256
# So that one function with ever new shapes cannot take them all.
SLOTS_OF_A_FUNCTION = 32
_HEAD_BYTES = 24
_MAX_SAMPLE_BYTES = 8 << 10
_CLAIMS = 3
_NO_SLOT = f"0 {'0' * 16}"
_FIELD = re.compile(rb"(\d{1,3}) ([0-9a-f]{16}) (runs|first_in_runs|seconds|unreported)")


class _Slot(NamedTuple):
    day: int
    number: int


@dataclass
class FleetLosses:
    """What a fleet's misses have cost."""

    losses: list[Loss] = field(default_factory=list)
    samples: dict[str, list[Sample]] = field(default_factory=dict)
    """By a report's id."""
    unreported: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    """By function, the seconds of misses that have no report. Under "" if that is unknown too."""


@dataclass(frozen=True)
class FleetMisses:
    """Adds to and reads one fleet's misses. Its methods raise `StoreError`."""

    redis: RedisStore
    name: str
    """The hosts' `Settings.fleet`."""
    clock: Clock = SYSTEM_CLOCK

    def add(self, losses: Sequence[Loss]) -> None:
        """Count these losses, and store the reports that no other host has, as slots allow."""
        losses = [each for each in losses if self._seconds_left(_day_of(each.report)) > 0]
        heads = self._claim_slots([each.report for each in losses])
        amounts: dict[int, dict[str, float]] = defaultdict(lambda: defaultdict(float))
        commands: list[Command] = []
        for loss in losses:
            report = loss.report
            hour = amounts[int(report.sample.time) // HOUR * HOUR]
            if slot := _slot_with(_head_of(report), report, heads):
                for measure in ("runs", "first_in_runs", "seconds"):
                    hour[f"{slot.number} {report.id} {measure}"] += getattr(loss, measure)
                expiry = "EX", self._seconds_left(slot.day)
                commands.append(("SET", f"{self._key(slot)}:last", report.sample.encode(), *expiry))
            else:
                hour[f"{_relative_of(report, heads)} unreported"] += loss.seconds
        for time, fields in amounts.items():
            key = self._hour(time)
            commands += [("HINCRBYFLOAT", key, name, f"{n:.3f}") for name, n in fields.items() if n]
            commands.append(("EXPIRE", key, self._seconds_left(time // DAY * DAY)))
        if commands:
            self.redis.send(*commands)

    def read(self, since: float, most: int) -> FleetLosses:
        """The losses since the hour of this Unix time. Only the `most` costliest get a report."""
        amounts, slots = self._read_amounts(since)
        ranked = sorted(amounts, key=lambda n: -amounts[n]["seconds"] - amounts[n]["unreported"])
        found, commands = FleetLosses(), list[Command]()
        for key in (self._key(slots[name]) for name in ranked[:most]):
            commands.append(("GETRANGE", key, 0, _HEAD_BYTES + MAX_REPORT_BYTES))
            commands.append(("GETRANGE", f"{key}:last", 0, _MAX_SAMPLE_BYTES))
        replies = iter(self.redis.send(*commands) if commands else ())
        for name in ranked:
            data, last, amount = next(replies, b""), next(replies, b""), amounts[name]
            # A slot that Redis has evicted may hold another report by now.
            if data.startswith(name.encode()) and (report := MissReport.decode(data[_HEAD_BYTES:])):
                found.unreported[report.function] += amount.pop("unreported", 0)
                found.losses.append(Loss(report, **amount))
                found.samples[report.id] = [report.sample, *filter(None, [Sample.decode(last)])]
            else:
                found.unreported[""] += amount["seconds"] + amount["unreported"]
        return found

    def _read_amounts(self, since: float) -> tuple[dict[str, dict[str, float]], dict[str, _Slot]]:
        """By a report's id: its amounts by measure, and the latest slot that it had."""
        now = self.clock.now()
        hours = range(int(max(since, now - KEPT_DAYS * DAY)) // HOUR * HOUR, int(now) + 1, HOUR)
        replies = self.redis.send(*(("HGETALL", self._hour(hour)) for hour in hours))
        amounts: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
        slots = {}
        for hour, reply in zip(hours, replies, strict=True):
            for text, value in reply.items():
                with suppress(ValueError):
                    if (match := _FIELD.fullmatch(text)) and 0 < float(value) < LARGEST_AMOUNT:
                        number, name, measure = map(bytes.decode, match.groups())
                        amounts[name][measure] += float(value)
                        slots[name] = _Slot(hour // DAY * DAY, int(number))
        return amounts, slots

    def _claim_slots(self, reports: Sequence[MissReport]) -> dict[_Slot, bytes]:
        """Store each report that has no slot yet in a free one. Returns how the slots begin."""
        slots = list(dict.fromkeys(slot for report in reports for slot in _slots_for(report)))
        heads: dict[_Slot, bytes] = {}
        for attempt in range(_CLAIMS + 1 if slots else 0):
            reads = (("GETRANGE", self._key(slot), 0, _HEAD_BYTES - 1) for slot in slots)
            heads = dict(zip(slots, self.redis.send(*reads), strict=True))
            claims = list(self._claims(reports, heads)) if attempt < _CLAIMS else []
            if not claims or all(self.redis.send(*claims)):  # else another host was quicker
                break
        return heads

    def _claims(
        self, reports: Sequence[MissReport], heads: dict[_Slot, bytes]
    ) -> Iterator[Command]:
        """Yield the commands that put reports in free slots, and note those in `heads`."""
        for report in reports:
            head = _head_of(report)
            if not _slot_with(head, report, heads) and (slot := _slot_with(b"", report, heads)):
                heads[slot], seconds = head, self._seconds_left(slot.day)
                yield "SET", self._key(slot), head + report.encode(), "NX", "EX", seconds

    def _seconds_left(self, day: int) -> int:
        """For how long what happened on that day is still kept."""
        return int(day + DAY * (1 + KEPT_DAYS) - self.clock.now())

    def _key(self, slot: _Slot) -> str:
        return f"kcache-report:misses-1:{self.name}:day:{slot.day}:{slot.number}"

    def _hour(self, hour: int) -> str:
        return f"kcache-report:misses-1:{self.name}:hour:{hour}"


def _day_of(report: MissReport) -> int:
    return int(report.sample.time) // DAY * DAY


def _function_mark(report: MissReport) -> str:
    return digest(report.function)[:8]


def _head_of(report: MissReport) -> bytes:
    """What a slot that holds this report begins with."""
    return (report.id + _function_mark(report)).encode()


def _slots_for(report: MissReport) -> Iterator[_Slot]:
    """Yield the slots that a report may take, in an order that every host agrees on."""
    day, mark = _day_of(report), int(_function_mark(report), 16)
    step = mark >> 16 | 1  # odd, so that no slot comes twice
    return (_Slot(day, (mark + place * step) % SLOTS) for place in range(SLOTS_OF_A_FUNCTION))


def _slot_with(head: bytes, report: MissReport, heads: dict[_Slot, bytes]) -> _Slot | None:
    """The first of a report's slots that begins with `head`. An empty one finds a free slot."""
    return next((slot for slot in _slots_for(report) if heads[slot] == head), None)


def _relative_of(report: MissReport, heads: dict[_Slot, bytes]) -> str:
    """The slot and id of another report of this one's function, to count its cost under."""
    for slot in _slots_for(report):
        if match := re.fullmatch(rb"([0-9a-f]{16})" + _function_mark(report).encode(), heads[slot]):
            return f"{slot.number} {match[1].decode()}"
    return _NO_SLOT
