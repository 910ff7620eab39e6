"""Turns a run's events into what its host reports to the fleet: each miss once, with its cost."""

import json
import platform
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from .._base.files import write_atomically
from .._base.redact import scrub
from .._format.details import name_of
from .._format.miss_report import MissReport, Sample
from .journal import LOSSES_FILE, read_events
from .misses import Explanation, RunMisses, keys_without_work, seconds_lost


@dataclass
class Loss:
    """What one miss has cost, on one host or on many."""

    report: MissReport
    runs: float = 0
    first_in_runs: float = 0
    """In how many it was its function's first of its kind. These add up over a function's keys."""
    seconds: float = 0.0
    """The compile time, with that of the misses that followed from it."""


def take_losses(run: Path, label: str) -> list[Loss]:
    """What a run has lost since the last call, the costliest first. Hold the run's lock."""
    path = run / LOSSES_FILE
    sent: dict[str, float] = json.loads(path.read_text()) if path.exists() else {}
    new = []
    for loss in _losses_of(run, label):
        if (earlier := sent.get(loss.report.id)) is None:
            new.append(loss)
        elif loss.seconds > earlier:
            new.append(Loss(loss.report, seconds=loss.seconds - earlier))
        sent[loss.report.id] = max(loss.seconds, earlier or 0.0)
    write_atomically(path, json.dumps(sent))
    return sorted(new, key=lambda loss: -loss.seconds)


def _losses_of(run: Path, label: str) -> Iterator[Loss]:
    """Yield a loss for each miss or bypass that did not follow from another."""
    events = list(read_events(run))
    misses, harmless = RunMisses(events, {}, is_running=True), keys_without_work(events)
    followers: dict[int, list[Explanation]] = defaultdict(list)
    for each in misses.explanations:
        followers[id(misses.root_of(each))].append(each)
    seen = set()
    for root in misses.explanations:
        if id(root) in followers and root.key not in harmless:
            evidence = misses.evidence.get(root.key, {})
            parts = {name: scrub(part) for name, part in evidence.get("parts", {}).items()}
            report = MissReport(
                root.kind,
                root.key,
                scrub(root.reason),
                root.function,
                scrub(" ".join(root.causes)),
                Sample(platform.node(), scrub(label), root.time),
                evidence | {"parts": parts},
            )
            group = name_of(root.function), root.kind, root.outcome
            yield Loss(report, 1, group not in seen, seconds_lost(followers[id(root)]))
            seen.add(group)
