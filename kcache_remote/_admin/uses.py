"""Reads all that hosts have reported of a namespace's use, and carries it to another store."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice

from .._base.threads import parallel_map
from .._tiers import last_use
from .._tiers.tier import Tier
from .._tiers.tiers import Tiers
from .inventory import listing

Uses = Iterable[tuple[str, int]]
"""Marks, each with a time of use."""

_REPORT_NAME = re.compile(r"[^/]+/use/[0-9a-f]{32}")


def reports_of_use(tiers: Tiers) -> Iterator[tuple[str, Uses]]:
    """Yield the name and uses of each report in the store and in Redis. In Redis the name is ""."""
    for tier in (tiers.store, *_in_redis(tiers)):

        def read(name: str, tier: Tier = tier) -> tuple[str, bytes]:
            return name, tier.guarded.get(name, last_use.MAX_REPORT_BYTES) or b""

        names = filter(
            _REPORT_NAME.fullmatch, (each.name for each in listing(tier, last_use.FOLDER))
        )
        for name, data in parallel_map(read, names):
            if last_use.is_report(data):
                yield name if tier is tiers.store else "", last_use.parse_report(data)


def _in_redis(tiers: Tiers) -> Iterator[Tier]:
    """The parts of Redis that may hold this store's reports of use.

    One goes by the store's id. All that go by a URL's digest count too: any may be this store's.
    """
    names = {tiers.identity.known}
    if tiers.index and (redis := tiers.redis):
        keys = redis.read(lambda: _url_digests(redis.backend.keys(last_use.REDIS_PREFIX)))
        names = (names | keys) - {""}
    return filter(None, (last_use.reports_in_redis(tiers, name) for name in names))


def _url_digests(keys: Iterable[str]) -> set[str]:
    """The URL digests in these Redis keys, under which hosts without the store's id report."""
    names = (key.removeprefix(last_use.REDIS_PREFIX).partition(":")[0] for key in keys)
    return {name for name in names if re.fullmatch(r"[0-9a-f]{8}", name)}


def carry_uses(source: Tiers, target: Tier) -> None:
    """Copy the source's reports of use into the target's store, with each mark's latest time."""
    latest: dict[str, int] = {}
    for _, uses in reports_of_use(source):
        for mark, when in uses:
            latest[mark] = max(when, latest.get(mark, 0))
    waiting = iter(sorted(latest.items()))
    while some := list(islice(waiting, last_use.MARKS_IN_A_REPORT)):
        last_use.write_report(target, by_time(some), label=source.identity.known or "carried")


def by_time(uses: Uses) -> dict[int, list[str]]:
    """Group marks by their time of use, as a report holds them."""
    marks = defaultdict(list)
    for mark, when in uses:
        marks[when].append(mark)
    return marks
