"""Counts as Prometheus metrics."""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from .._base.errors import Fault, Refusal, StoreError
from .._base.files import write_atomically
from .._events.counts import SHARED_TIERS, Counts, Series, Summary, Tally, merged
from .._events.journal import log, runs

_BY_KIND = {
    "hits": ("hits", "tier", "Lookups that hit, by the farthest tier that they needed"),
    "misses": ("misses", "reason", "Lookups that missed"),
    "bypasses": ("bypasses", "reason", "Work that could not be cached"),
    "writes": ("writes", "", "Entries sent to the store"),
    "bytes_read": ("read_bytes", "", "Bytes read from the shared stores"),
    "bytes_written": ("written_bytes", "", "Bytes written to the store"),
    "saved_seconds": ("saved_seconds", "", "Compile time that hits saved"),
}
_TIERS_THAT_FAIL = ("local", *SHARED_TIERS)
_LOCK_SECONDS = 30

Samples = Mapping[Any, float]
"""A counter's amounts, by the values of their labels."""


@dataclass(frozen=True, eq=False)
class Metrics(Collector):
    """Gives Prometheus the counts, which it reads anew for each scrape."""

    read: Callable[[], Counts]

    def collect(self) -> Iterator[Metric]:
        """Yield every metric, or only `kcache_up` as 0 if the counts cannot be read."""
        try:
            summary = Summary.of(self.read())
        except (StoreError, OSError) as error:
            log.warning("kcache: could not read the counts (%s).", error)
            summary = None
        yield _up(summary is not None)
        if summary:
            yield CounterMetricFamily("kcache_runs", "Programs that used the cache", summary.runs)
            yield from _by_kind(summary)
            yield from _faults(summary)
            yield _counter(
                "miss_compile_seconds",
                "Compile time after misses, for the ten costliest functions",
                ["function"],
                {(miss.name,): miss.compile_seconds for miss in summary.costliest},
            )


class Unreadable(Collector):
    """Gives only `kcache_up` as 0, for counts that could not be read."""

    def collect(self) -> Iterator[Metric]:
        yield _up(False)


def _up(is_up: bool) -> Metric:
    return GaugeMetricFamily("kcache_up", "Whether the counts could be read", is_up)


def _by_kind(summary: Summary) -> Iterator[Metric]:
    """Yield the counters that have a series for each kind of entry."""
    for measure, (name, label, purpose) in _BY_KIND.items():
        values = {kind: getattr(stats, measure) for kind, stats in summary.kinds.items()}
        if label:
            samples = {(k, text): n for k, counter in values.items() for text, n in counter.items()}
            yield _counter(name, purpose, ["kind", label], samples)
        else:
            yield _counter(name, purpose, ["kind"], {(k,): n for k, n in values.items()})


def _faults(summary: Summary) -> Iterator[Metric]:
    """Yield the counters of errors, refusals and verifications.

    They begin at zero, since Prometheus would not see a new series' first count as a rise.
    """
    total = summary.total
    errors = {f"{tier}: {fault}": 0 for tier in _TIERS_THAT_FAIL for fault in Fault} | total.errors
    refusals = {str(reason): 0 for reason in Refusal} | total.refusals
    verifications = {"same": 0, "different": 0} | total.verifications
    yield _counter(
        "errors",
        "Failed requests and other faults",
        ["tier", "reason"],
        {text.rpartition(": ")[::2]: count for text, count in errors.items()},
    )
    for name, purpose, label, counter in (
        ("refusals", "Entries that failed a check", "reason", refusals),
        ("verifications", "Hits compared with a fresh compile", "result", verifications),
    ):
        yield _counter(name, purpose, [label], {(text,): n for text, n in counter.items()})


def _counter(name: str, purpose: str, labels: list[str], samples: Samples) -> Metric:
    """Make the counter `kcache_NAME` from samples, with `purpose` as its help text."""
    family = CounterMetricFamily(f"kcache_{name}", purpose, labels=labels)
    for values, amount in samples.items():
        # A file's name need not be UTF-8, and one such label would fail the whole scrape.
        family.add_metric([v.encode(errors="backslashreplace").decode() for v in values], amount)
    return family


def host_totals(directory: Path) -> Counts:
    """Add the runs' new events to this host's totals, and return those.

    They are kept in a file, so that they do not fall when old runs are dropped.
    """
    directory.mkdir(parents=True, exist_ok=True)
    path = directory / "metrics-1.json"
    with FileLock(directory / "metrics.lock", timeout=_LOCK_SECONDS):
        try:
            state = json.loads(path.read_text())
            earlier = {Series(*series): amount for *series, amount in state["totals"]}
            read = dict(state["offsets"])
        except (FileNotFoundError, ValueError, KeyError, TypeError):  # Prometheus allows for resets
            earlier, read = {}, {}
        tally, offsets = Tally(), {}
        for run in runs(directory):
            offsets[run.name] = read.get(run.name, {})
            tally.add_run(run, offsets[run.name])
        totals = merged([earlier, *tally.values()])
        if tally:
            rows = [[*series, amount] for series, amount in totals.items()]
            write_atomically(path, json.dumps({"totals": rows, "offsets": offsets}))
    return totals
