"""The causes of misses, as lines for a terminal: those of a run, and those of a fleet."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from .._events.journal import Outcome
from .._events.misses import Explanation, seconds_lost
from .._events.summary import duration
from .fleet_causes import FleetCause
from .text import counted, moment, printable

CAUSES_SHOWN = 6
NO_FUNCTION = "Work outside any compiled function"
_SHORT_KEY = 12


def run_blocks(explanations: Iterable[Explanation], *, every_cause: bool = False) -> Iterator[str]:
    """Yield a block of text for each function, outcome and set of causes in a run."""
    groups: dict[tuple[str, ...], list[Explanation]] = {}
    for each in explanations:
        groups.setdefault((each.function, each.outcome, *each.causes), []).append(each)
    return (_block(_run_lines(group, every_cause=every_cause)) for group in groups.values())


def fleet_block(cause: FleetCause) -> str:
    """The text for one of a fleet's causes."""
    return _block(_fleet_lines(cause))


def _block(lines: Iterable[str]) -> str:
    return "\n".join(map(printable, lines))


def _run_lines(group: list[Explanation], *, every_cause: bool) -> Iterator[str]:
    """Yield the lines for one group: its cost, its causes, the nearest entry and its lookups."""
    first = group[0]
    cost = f", and took {duration(lost)} to compile" if (lost := seconds_lost(group)) else ""
    yield f"{first.function or NO_FUNCTION} {_verb(first.outcome)}{cost}"
    rest = None if every_cause else f"`kcache explain {first.key[:_SHORT_KEY]}`"
    yield from _cause_lines(first.causes, first.nearest, rest)
    yield f"  Lookups: {', '.join(_lookups(group))}"
    if all(each.stored_since for each in group):
        yield "  The store has it now."


def _fleet_lines(cause: FleetCause) -> Iterator[str]:
    """Yield the lines for a fleet's cause: its cost, its causes, the nearest entry and a host."""
    runs = f"{counted(cause.runs, 'run')}, " if cause.runs else ""
    function = cause.function or (NO_FUNCTION if cause.sample else "Other work")
    yield f"{runs}{duration(cause.seconds)}: {function} {_verb(cause.outcome)}"
    yield from _cause_lines(cause.causes, cause.nearest, "--json")
    if sample := cause.sample:
        yield f"  Here:    {sample.host} at {moment(sample.time)}"
    if cause.labels:
        yield f"  Labels:  {', '.join(cause.labels)}"
    if cause.stored_since:
        yield "  The store has it now."


def _cause_lines(
    causes: Sequence[str], nearest: Mapping[str, Any] | None, rest: str | None
) -> Iterator[str]:
    """Yield the first causes and the nearest entry. `rest` shows the others; None lists all."""
    shown = causes[:CAUSES_SHOWN] if rest else causes
    yield from (f"  - {cause}" for cause in shown)
    if hidden := len(causes) - len(shown):
        yield f"  - and {hidden} more: see {rest}"
    if nearest:
        function = f" of {nearest['function']}" if nearest["function"] else ""
        yield (
            f"  There:   entry {nearest['key'][:_SHORT_KEY]}{function}, "
            f"stored by {nearest['host']} at {moment(nearest['created'])}"
        )


def _verb(outcome: Outcome) -> str:
    return "missed" if outcome is Outcome.MISS else "was bypassed"


def _lookups(group: list[Explanation]) -> Iterator[str]:
    """Yield a phrase for each kind in a group, with its key if it has just one, and its count."""
    for kind in dict.fromkeys(each.kind for each in group):
        alike = [each for each in group if each.kind == kind]
        count = sum(each.count for each in alike)
        key = alike[0].key[:_SHORT_KEY] if len(alike) == 1 else ""
        yield " ".join(filter(None, [kind, key, f"({count} times)" if count > 1 else ""]))
