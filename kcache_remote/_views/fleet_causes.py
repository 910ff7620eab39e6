"""Why a fleet's hosts missed: their reports, grouped by cause and ranked by the time lost."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from .._events.fleet_misses import FleetLosses
from .._events.journal import Outcome
from .._events.losses import Loss
from .._events.misses import Explanation
from .._format.details import name_of
from .._format.miss_report import MissReport, Sample
from .._format.record import Record
from .._format.wording import Wording
from .explain import Scan, find_causes, search_for
from .nearest import Search

MOST_COMPARED = 100
"""Only the costliest misses are compared with the store, so that the answer comes quickly."""
_MOST_LABELS = 5
_NO_REPORT = "unknown: these misses are beyond the bounds on reports"


@dataclass
class FleetCause:
    """One function's misses that have the same causes. `--json` prints these fields."""

    function: str
    causes: list[str]
    seconds: float
    """The compile time that they cost, on all hosts together."""
    runs: int = 0
    """How many runs had one of them, at least. Zero if that is not known."""
    outcome: Outcome = Outcome.MISS
    kinds: list[str] = field(default_factory=list)
    keys: list[str] = field(default_factory=list)
    sample: Sample | None = None
    """The latest host that is known to have had one."""
    labels: list[str] = field(default_factory=list)
    nearest: dict[str, Any] | None = None
    """The entry that the costliest of them was compared with."""
    stored_since: bool = False


def explain_fleet(
    found: FleetLosses, scan: Scan, wordings: Mapping[str, Wording]
) -> list[FleetCause]:
    """Find the causes of a fleet's misses, the costliest first."""
    missed = {loss.report.key for loss in found.losses}
    explained = [(loss, _as_miss(loss.report)) for loss in found.losses]
    searches = [
        (miss, _search(miss, loss.report, wordings.get(miss.kind) or Wording(), missed))
        for loss, miss in explained
        if not miss.causes
    ]
    find_causes(searches, scan)
    groups: dict[tuple[str, ...], list[tuple[Loss, Explanation]]] = defaultdict(list)
    for loss, miss in explained:
        groups[name_of(miss.function), miss.outcome, *miss.causes].append((loss, miss))
    unreported: dict[str, float] = defaultdict(float)
    for function, seconds in found.unreported.items():
        unreported[name_of(function)] += seconds
    causes = [_merged(group, found.samples) for group in groups.values()]
    causes += [FleetCause(name, [_NO_REPORT], n) for name, n in unreported.items() if n]
    return sorted(causes, key=lambda cause: (-cause.seconds, -cause.runs))


def _as_miss(report: MissReport) -> Explanation:
    outcome, time = Outcome.MISS if report.key else Outcome.BYPASS, report.sample.time
    miss = Explanation(outcome, report.kind, report.key, report.function, report.reason, time)
    miss.causes = [report.cause] if report.cause else []
    return miss


def _search(
    miss: Explanation, report: MissReport, wording: Wording, missed: Collection[str]
) -> Search:
    """Set up the search for a reported miss."""

    def explains_nothing(record: Record) -> bool:
        """Whether the same host stored the record after the miss, or as unrelated work."""
        if record.notes.get("host") != report.sample.host:
            return False
        is_unrelated = wording.are_independent and record.key.digest in missed
        return record.created > miss.time or is_unrelated

    return search_for(miss, report.evidence, wording, explains_nothing)


def _merged(
    group: list[tuple[Loss, Explanation]], samples: Mapping[str, list[Sample]]
) -> FleetCause:
    """Add up the misses that have one function and the same causes."""
    losses, misses = [loss for loss, _ in group], [miss for _, miss in group]
    # A run may have missed several of these keys, so only each run's first is added up.
    firsts: dict[str, float] = defaultdict(float)
    for loss in losses:
        firsts[loss.report.kind] += loss.first_in_runs
    hosts = (each for loss in losses for each in samples[loss.report.id])
    latest = sorted(hosts, key=lambda each: -each.time)
    return FleetCause(
        function=name_of(misses[0].function),
        causes=misses[0].causes,
        seconds=sum(loss.seconds for loss in losses),
        runs=round(max(*firsts.values(), *(loss.runs for loss in losses))),
        outcome=misses[0].outcome,
        kinds=list(firsts),
        keys=list(dict.fromkeys(miss.key for miss in misses if miss.key)),
        sample=latest[0],
        labels=list(dict.fromkeys(each.label for each in latest if each.label))[:_MOST_LABELS],
        nearest=misses[0].nearest,
        stored_since=all(miss.stored_since for miss in misses),
    )
