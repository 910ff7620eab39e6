"""Numbers and names as people read them, in a terminal and in the report."""

import time
from collections import Counter

from .._events.counts import Stats


def duration(seconds: float) -> str:
    for unit, size in (("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:,.1f} {unit}"
    return f"{seconds:.1f} s"


def percent(share: float | None) -> str:
    """Only a perfect rate reads 100%."""
    return "-" if share is None else f"{min(share, 0.99) if share < 1 else 1:.0%}"


def moment(when: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(when))


def counted(count: int, one: str, many: str = "") -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def printable(text: str) -> str:
    """A name from a program or from Redis, which must not drive the terminal."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def breakdowns(stats: Stats) -> dict[str, Counter[str]]:
    return {
        "Misses": stats.misses,
        "Bypasses": stats.bypasses,
        "Refusals": stats.refusals,
        "Verified": stats.verifications,
        "Errors": stats.errors,
    }
