"""Events, added up."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, NamedTuple

from .journal import Event, Outcome, read_new_events, start_of

SHARED_TIERS = ("redis", "s3", "folder")
TIERS = ("compiler", "local", *SHARED_TIERS)
"""Nearest first. Other packages may add stores."""
_COSTLIEST_SHOWN = 10


class Series(NamedTuple):
    """One number that events add to. Hosts and fleets are added up, sent and kept in these."""

    measure: str
    kind: str = ""
    label: str = ""


Counts = Mapping[Series, float]
Timeline = Mapping[int, Counts]
"""By the Unix time at which each period begins."""
RUNS = Series("runs")


def amounts(event: Event) -> Iterator[tuple[Series, float]]:
    """Yield each series that an event adds to, with the amount."""
    match event.outcome:
        case Outcome.HIT:
            yield Series("hits", event.kind, event.tier), 1
            yield Series("bytes_read", event.kind), event.size
            yield Series("saved_seconds", event.kind), event.saved_seconds
        case Outcome.MISS:
            yield Series("misses", event.kind, event.reason), 1
        case Outcome.BYPASS:
            yield Series("bypasses", event.kind, event.reason), 1
        case Outcome.REFUSAL:
            yield Series("refusals", event.kind, event.reason), 1
        case Outcome.ERROR:
            yield Series("errors", event.kind, f"{event.tier}: {event.reason}"), 1
        case Outcome.VERIFICATION:
            yield Series("verifications", event.kind, event.reason), 1
        case Outcome.WRITE:
            yield Series("writes", event.kind), 1
            yield Series("bytes_written", event.kind), event.size
        case Outcome.COMPILE:
            yield Series("compiles", event.kind, event.function), 1
            yield Series("compile_seconds", event.kind, event.function), event.compile_seconds


class Tally(defaultdict[int, defaultdict[Series, float]]):
    """A `Timeline` that runs are added to, with periods of that many seconds."""

    def __init__(self, period: int = 1) -> None:
        super().__init__(lambda: defaultdict(float))
        self.period = period

    def add(self, time: float, series: Series, amount: float) -> None:
        """Add an amount to a series, in the period that holds this Unix time."""
        if amount:
            self[int(time // self.period) * self.period][series] += amount

    def add_run(self, run: Path, offsets: dict[str, int]) -> None:
        """Add a run's events beyond `offsets`, and advance those. The first counts the run."""
        is_new, times = not any(offsets.values()), []
        for event in read_new_events(run, offsets):
            times.append(event.time)
            for series, amount in amounts(event):
                self.add(event.time, series, amount)
        if is_new and times:
            self.add(min(times), RUNS, 1)


def merged(periods: Iterable[Counts]) -> dict[Series, float]:
    """Add up the counts of several periods."""
    total: dict[Series, float] = defaultdict(float)
    for counts in periods:
        for series, amount in counts.items():
            total[series] += amount
    return total


@dataclass
class Stats:
    """The counts of one kind, or of all, as `kcache stats` shows them."""

    hits: Counter[str] = field(default_factory=Counter)
    """By tier. The other counters are by reason."""
    misses: Counter[str] = field(default_factory=Counter)
    bypasses: Counter[str] = field(default_factory=Counter)
    refusals: Counter[str] = field(default_factory=Counter)
    errors: Counter[str] = field(default_factory=Counter)
    verifications: Counter[str] = field(default_factory=Counter)
    writes: int = 0
    bytes_read: int = 0
    bytes_written: int = 0
    saved_seconds: float = 0.0

    @property
    def lookups(self) -> int:
        """Hits, misses and bypasses, since work that could not be cached was compiled too."""
        return self.hits.total() + self.misses.total() + self.bypasses.total()

    @property
    def hit_rate(self) -> float | None:
        """The share of lookups that hit, or None if there were none."""
        return self.hits.total() / self.lookups if self.lookups else None

    @property
    def hit_rate_by_tier(self) -> dict[str, float]:
        """The share of lookups that each tier served, nearest first."""
        tiers = [tier for tier in dict.fromkeys([*TIERS, *self.hits]) if self.hits[tier]]
        return {tier: self.hits[tier] / self.lookups for tier in tiers}

    def add(self, series: Series, amount: float) -> None:
        """Add an amount to the field that the series names."""
        so_far = getattr(self, series.measure)
        if isinstance(so_far, Counter):
            so_far[series.label] += round(amount)
        else:
            setattr(self, series.measure, so_far + type(so_far)(amount))

    def as_json(self) -> dict[str, Any]:
        """The fields and the rates, for `--json`."""
        return {**vars(self), "hit_rate": self.hit_rate, "hit_rate_by_tier": self.hit_rate_by_tier}


@dataclass(frozen=True)
class CostlyMiss:
    """What one function's misses of one kind cost in compiling."""

    function: str
    """Empty for work outside any compiled function, or in a compile worker."""
    kind: str
    misses: int
    compile_seconds: float

    @property
    def name(self) -> str:
        """The function, or else the kind."""
        return self.function or f"any {self.kind}"


@dataclass
class Summary:
    """The counts of some runs: in all, by kind, and for the costliest functions."""

    runs: int = 0
    total: Stats = field(default_factory=Stats)
    kinds: dict[str, Stats] = field(default_factory=dict)
    costliest: list[CostlyMiss] = field(default_factory=list)

    @classmethod
    def of(cls, counts: Counts) -> "Summary":
        """Sort counts into a summary."""
        summary = cls(round(counts.get(RUNS, 0)), costliest=_costliest(counts))
        measures = {each.name for each in fields(Stats)}
        for series, amount in sorted(counts.items()):
            if series.measure in measures:
                summary.total.add(series, amount)
                if series.kind:
                    summary.kinds.setdefault(series.kind, Stats()).add(series, amount)
        summary.kinds = dict(sorted(summary.kinds.items()))
        return summary

    def as_json(self) -> dict[str, Any]:
        """What `kcache stats --json` prints."""
        return {
            "runs": self.runs,
            **self.total.as_json(),
            "kinds": {kind: stats.as_json() for kind, stats in self.kinds.items()},
            "costliest_misses": [asdict(miss) for miss in self.costliest],
        }


def _costliest(counts: Counts) -> list[CostlyMiss]:
    """The functions whose misses cost most, each by its dearest kind.

    Kinds are not added up, since a graph's compile time includes its kernels'.
    """
    misses = [
        CostlyMiss(function, kind, round(counts.get(Series("compiles", kind, function), 0)), amount)
        for (measure, kind, function), amount in counts.items()
        if measure == "compile_seconds"
    ]
    dearest: dict[str, CostlyMiss] = {}
    for miss in sorted(misses, key=lambda miss: -miss.compile_seconds):
        dearest.setdefault(miss.name, miss)
    return list(dearest.values())[:_COSTLIEST_SHOWN]


def timeline_of(runs: Iterable[Path]) -> Timeline:
    """Add up these runs' events, second by second. A run without events counts too."""
    tally = Tally()
    for run in runs:
        offsets: dict[str, int] = {}
        tally.add_run(run, offsets)
        if not any(offsets.values()) and run.is_dir():
            tally.add(start_of(run), RUNS, 1)
    return tally


def summarize(runs: Iterable[Path]) -> Summary:
    """Add up all of these runs' events."""
    return Summary.of(merged(timeline_of(runs).values()))
