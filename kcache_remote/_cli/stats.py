"""`kcache stats`: shows what the cache did. Other commands use its tables too."""

import json
import os

from rich import box
from rich.console import Console
from rich.table import Column, Table

from .._config.variables import events_directory
from .._events.counts import Stats, Summary
from .._events.summary import duration, totals
from .._views.text import breakdowns, counted, percent, printable
from ._options import AsJson
from ._scope import Fleet, Last, Run, Since, choose


def stats(
    last: Last = False,
    as_json: AsJson = False,
    run: Run = "",
    fleet: Fleet = False,
    since: Since = "",
) -> None:
    """Show what the cache did: for this host's recent runs, for one run, or for the fleet."""
    scope = choose(last=last, run=run, fleet=fleet, since=since)
    if as_json:
        print(json.dumps(scope.summary.as_json(), indent=2))
    elif scope.timeline:
        print(scope.title)
        _print_tables(scope.summary)
    elif fleet or since:
        print(f"{scope.title}: nothing is recorded.")
    else:
        print(
            f"No runs are recorded in {events_directory(os.environ)}. Try `kcache run -- COMMAND`."
        )


def print_table(first: str, headers: list[str], rows: list[list[str]]) -> None:
    """Print a table: a column of names headed `first`, then columns of numbers."""
    numbers = (Column(printable(header), justify="right", no_wrap=True) for header in headers)
    table = Table(
        Column(first, overflow="fold"), *numbers, box=box.SIMPLE_HEAD, collapse_padding=True
    )
    for row in rows:
        table.add_row(*map(printable, row))
    Console(markup=False, highlight=False, emoji=False).print(table)


def _print_tables(summary: Summary) -> None:
    """Print the counts and hit rates by kind, the costliest misses, the reasons and the totals."""
    total = summary.total
    kinds = [*summary.kinds.items(), ("all", total)]
    headers = ["hits", "misses", "bypasses", "refusals", "stored", "saved"]
    print_table("kind", headers, [[kind, *_counts(row)] for kind, row in kinds])
    tiers = list(total.hit_rate_by_tier)
    print_table("hit rate", ["any tier", *tiers], [[k, *_rates(row, tiers)] for k, row in kinds])
    if summary.costliest:
        rows = [[m.name, str(m.misses), duration(m.compile_seconds)] for m in summary.costliest]
        print_table("costliest misses", ["misses", "compiling"], rows)
    for title, counter in {"Hits by tier": total.hits, **breakdowns(total)}.items():
        if counter or title == "Errors":
            listed = ", ".join(f"{name} ({count})" for name, count in counter.most_common())
            print(printable(f"{title}: {listed or 'none'}"))
    print(f"{counted(summary.runs, 'run')}: {totals(total)}")


def _counts(row: Stats) -> list[str]:
    counts = [counter.total() for counter in (row.hits, row.misses, row.bypasses, row.refusals)]
    return [*map(str, [*counts, row.writes]), duration(row.saved_seconds)]


def _rates(row: Stats, tiers: list[str]) -> list[str]:
    return [percent(row.hit_rate), *(percent(row.hit_rate_by_tier.get(tier)) for tier in tiers)]
