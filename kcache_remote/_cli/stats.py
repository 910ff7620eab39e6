import json
import os
from collections import Counter
from typing import Annotated

import typer

from .._journal import runs
from .._settings import DIR
from .._stats import Stats, Summary, summarize


def stats(
    last: Annotated[bool, typer.Option("--last", help="Only the latest run.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show what the cache did for this host's recent runs."""
    directory = DIR.read(os.environ)
    summary = summarize(runs(directory)[-1 if last else 0 :])
    if as_json:
        print(json.dumps(summary.as_json(), indent=2))
    elif summary.runs:
        _print_tables(summary)
    else:
        print(f"No runs are recorded in {directory}. Try `kcache run -- COMMAND`.")


def one_line(stats: Stats) -> str:
    counts = {
        "hits": stats.hits,
        "misses": stats.misses,
        "bypasses": stats.bypasses,
        "refusals": stats.refusals,
        "errors": stats.errors,
        "verified": stats.verifications,
    }
    shown = [f"{name} {c.total()}" for name, c in counts.items() if c or name in ("hits", "misses")]
    return f"{', '.join(shown)}, stored {stats.writes}; {_totals(stats)}"


def _totals(stats: Stats) -> str:
    from rich.filesize import decimal

    return (
        f"{decimal(stats.bytes_read)} read, {decimal(stats.bytes_written)} written, "
        f"{stats.saved_seconds:.1f} s of compiling saved"
    )


def _print_tables(summary: Summary) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    console = Console(markup=False, highlight=False)
    headers = ("hits", "misses", "bypasses", "refusals", "stored", "saved")
    table = Table("kind", *(Column(h, justify="right") for h in headers), box=box.SIMPLE_HEAD)
    for kind, row in [*sorted(summary.kinds.items()), ("all", summary.total)]:
        counts = [counter.total() for counter in (row.hits, row.misses, row.bypasses, row.refusals)]
        table.add_row(kind, *map(str, [*counts, row.writes]), f"{row.saved_seconds:.1f} s")
    console.print(table)
    total = summary.total
    breakdowns: dict[str, Counter[str]] = {
        "Hits by tier": total.hits,
        "Misses": total.misses,
        "Bypasses": total.bypasses,
        "Refusals": total.refusals,
        "Verified": total.verifications,
        "Errors": total.errors,
    }
    for title, counter in breakdowns.items():
        if counter or title == "Errors":
            listed = ", ".join(f"{name} ({count})" for name, count in counter.most_common())
            console.print(f"{title}: {listed or 'none'}")
    console.print(f"{summary.runs} run{'s' * (summary.runs != 1)}: {_totals(total)}")
