"""Events, added up."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ._journal import Event, Outcome, read_events


@dataclass
class Stats:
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

    def add(self, event: Event) -> None:
        match event.outcome:
            case Outcome.HIT:
                self.hits[event.tier] += 1
                self.bytes_read += event.size
                self.saved_seconds += event.saved_seconds
            case Outcome.MISS:
                self.misses[event.reason] += 1
            case Outcome.BYPASS:
                self.bypasses[event.reason] += 1
            case Outcome.REFUSAL:
                self.refusals[event.reason] += 1
            case Outcome.ERROR:
                self.errors[f"{event.tier}: {event.reason}"] += 1
            case Outcome.VERIFICATION:
                self.verifications[event.reason] += 1
            case Outcome.WRITE:
                self.writes += 1
                self.bytes_written += event.size


@dataclass
class Summary:
    runs: int = 0
    total: Stats = field(default_factory=Stats)
    kinds: dict[str, Stats] = field(default_factory=dict)

    def as_json(self) -> dict[str, Any]:
        kinds = {kind: vars(stats) for kind, stats in sorted(self.kinds.items())}
        return {"runs": self.runs, **vars(self.total), "kinds": kinds}


def summarize(runs: Iterable[Path]) -> Summary:
    summary = Summary()
    for run in runs:
        summary.runs += 1
        for event in read_events(run):
            summary.total.add(event)
            if event.kind:
                summary.kinds.setdefault(event.kind, Stats()).add(event)
    return summary
