"""The checks that a reader makes, for every entry."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from .._base.errors import EntryError
from .._base.threads import parallel_map
from .._tiers.tier import Tier
from .inventory import Stored


def with_blobs_checked(tier: Tier, records: Iterable[Stored]) -> Iterator[Stored]:
    """The same records, with the refusal as the verdict of those that have a bad blob."""

    def check(stored: Stored) -> Stored | None:
        try:
            for ref in stored.record.blobs:
                tier.blob(ref)
        except EntryError as refusal:
            was_removed_meanwhile = tier.raw(stored.record.key, stored.slot) != stored.data
            return None if was_removed_meanwhile else replace(stored, verdict=refusal)
        return stored

    return filter(None, parallel_map(check, records))
