"""Numbers and names as people read them, in a terminal and in the report."""

import time
from collections import Counter

from .._events.counts import Stats


def percent(share: float | None) -> str:
    """Format a share as a percentage, or None as "-". Only a perfect rate reads 100%."""
    return "-" if share is None else f"{min(share, 0.99) if share < 1 else 1:.0%}"


def moment(when: float) -> str:
    """Format a Unix time as the local date and time."""
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(when))


def counted(count: int, one: str, many: str = "") -> str:
    """A count with its noun, such as "2 hits". `many` is for a plural that is not `one` + "s"."""
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def printable(text: str) -> str:
    """Escape what is not printable, so a name from a program or Redis cannot drive the terminal."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def breakdowns(stats: Stats) -> dict[str, Counter[str]]:
    """The counters that are shown reason by reason, by their titles."""
    return {
        "Misses": stats.misses,
        "Bypasses": stats.bypasses,
        "Refusals": stats.refusals,
        "Verified": stats.verifications,
        "Errors": stats.errors,
    }
