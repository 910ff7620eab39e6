"""A run's counts in one line, as a program's log and `kcache run` show them."""

from pathlib import Path

from rich.filesize import decimal

from .counts import Stats, summarize


def summary_of(run: Path) -> str:
    """Sum up a run, and name the command that says more if anything did not hit."""
    summary = summarize([run])
    if not (summary.kinds or summary.total.errors):
        return "nothing was looked up. `kcache run kcache doctor` can tell why."
    all_hit = summary.total.hit_rate in (None, 1)
    return one_line(summary.total) + ("" if all_hit else ". To see why it compiled: kcache explain")


def one_line(stats: Stats) -> str:
    """Sum up the counts, the bytes and the time saved in one line."""
    counts = {
        "hits": stats.hits,
        "misses": stats.misses,
        "bypasses": stats.bypasses,
        "refusals": stats.refusals,
        "errors": stats.errors,
        "verified": stats.verifications,
    }
    shown = [f"{name} {c.total()}" for name, c in counts.items() if c or name in ("hits", "misses")]
    return f"{', '.join(shown)}, stored {stats.writes}; {totals(stats)}"


def totals(stats: Stats) -> str:
    """The bytes read and written and the compile time saved, as a phrase."""
    return (
        f"{decimal(stats.bytes_read)} read, {decimal(stats.bytes_written)} written, "
        f"{duration(stats.saved_seconds)} of compiling saved"
    )


def duration(seconds: float) -> str:
    """Format seconds in the largest unit of which they make two or more, such as "2.5 min"."""
    for unit, size in (("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:,.1f} {unit}"
    return f"{seconds:.1f} s"
