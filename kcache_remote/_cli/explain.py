"""`kcache explain`: says why a run's lookups missed or were bypassed."""

import json
import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from .._base.errors import KcacheError
from .._config.variables import cache_directory
from .._events.counts import summarize
from .._events.journal import Outcome, find_run, read_events, runs, short_name
from .._events.run_settings import recall
from .._format.key import Kind
from .._format.record import Record
from .._kit.installed import InstalledAdapters
from .._tiers.tiers import Tiers
from .._views.explain import Explanation, explain_run
from .._views.text import counted, duration, moment, printable
from ._options import AsJson
from ._scope import Run

_CAUSES_SHOWN = 6
_SHORT_KEY = 12


def explain(
    key: Annotated[str, typer.Argument(help="Only the key that begins so.")] = "",
    run: Run = "",
    as_json: AsJson = False,
) -> None:
    """Say why each lookup of this host's last run missed, or was bypassed.

    A miss is compared with the nearest entry in the store that the run used.
    """
    directory, key = cache_directory(os.environ), key.strip().lower()
    chosen = (
        _run_that_missed(directory, key) if key and not run else find_run(directory, run or "last")
    )
    (adapters := InstalledAdapters()).load()
    explanations = explain_run(read_events(chosen), partial(_scan, chosen), adapters.wordings, key)
    if key and not explanations:
        raise KcacheError(f"run {run} missed no key that begins with {key!r}. Leave out --run.")
    if as_json:
        listed = list(map(asdict, explanations))
        print(json.dumps({"run": short_name(chosen), "explanations": listed}, indent=2))
        return
    total = summarize([chosen]).total
    print(
        f"Run {short_name(chosen)}: {counted(total.hits.total(), 'hit')}, "
        f"{counted(total.misses.total(), 'miss', 'misses')}, "
        f"{counted(total.bypasses.total(), 'bypass', 'bypasses')}."
    )
    for group in _groups(explanations):
        print("", *map(printable, _lines(group, every_cause=bool(key))), sep="\n")


def _run_that_missed(directory: Path, key: str) -> Path:
    """The latest run that missed a key that begins with `key`. Raises if there is none."""
    for run in reversed(runs(directory)):
        if any(e.outcome is Outcome.MISS and e.key.startswith(key) for e in read_events(run)):
            return run
    raise KcacheError(
        f"no run on this host missed a key that begins with {key!r}. "
        "Call `kcache explain` without one, on the host that missed."
    )


def _scan(run: Path, kind: Kind) -> Iterator[Record]:
    """Yield a kind's trusted records from the store and namespaces that the run used."""
    tiers = Tiers(recall(run, os.environ), lambda store, fault: None)
    with Console(stderr=True).status(f"Searching the store's {kind.name} entries"):
        for namespace in tiers.namespaces:
            for signed in tiers.store.within(namespace).scan(kind):
                yield signed.record


def _groups(explanations: list[Explanation]) -> list[list[Explanation]]:
    """Group the explanations by function, outcome and causes, so that each is told once."""
    groups: dict[tuple[str, ...], list[Explanation]] = {}
    for each in explanations:
        groups.setdefault((each.function, each.outcome, *each.causes), []).append(each)
    return list(groups.values())


def _lines(group: list[Explanation], *, every_cause: bool) -> Iterator[str]:
    """Yield the lines for one group: its cost, its causes, the nearest entry and its lookups."""
    first = group[0]
    verb = "missed" if first.outcome is Outcome.MISS else "was bypassed"
    seconds: Counter[str] = Counter()
    for each in group:  # a graph's time includes its kernels', so kinds are not added up
        seconds.update({each.kind: each.compile_seconds})
    cost = f", and took {duration(most)} to compile" if (most := max(seconds.values())) else ""
    yield f"{first.function or 'Work outside any compiled function'} {verb}{cost}"
    shown = first.causes if every_cause else first.causes[:_CAUSES_SHOWN]
    yield from (f"  - {cause}" for cause in shown)
    if hidden := len(first.causes) - len(shown):
        yield f"  - and {hidden} more: see `kcache explain {first.key[:_SHORT_KEY]}`"
    if nearest := first.nearest:
        function = f" of {nearest['function']}" if nearest["function"] else ""
        yield (
            f"  There:   entry {nearest['key'][:_SHORT_KEY]}{function}, "
            f"stored by {nearest['host']} at {moment(nearest['created'])}"
        )
    yield f"  Lookups: {', '.join(_lookups(group))}"
    if all(each.stored_since for each in group):
        yield "  The store has it now."


def _lookups(group: list[Explanation]) -> Iterator[str]:
    """Yield a phrase for each kind in a group, with its key if it has just one, and its count."""
    for kind in dict.fromkeys(each.kind for each in group):
        alike = [each for each in group if each.kind == kind]
        count = sum(each.count for each in alike)
        key = alike[0].key[:_SHORT_KEY] if len(alike) == 1 else ""
        yield " ".join(filter(None, [kind, key, f"({count} times)" if count > 1 else ""]))
