"""Checks the blobs of entries, as a reader would."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from .._base.errors import EntryError
from .._base.threads import parallel_map
from .._tiers.tier import Tier
from .inventory import Stored


def with_blobs_checked(tier: Tier, records: Iterable[Stored]) -> Iterator[Stored]:
    """Read each record's blobs, and yield it, with a refusal as its verdict if one is bad.

    A record that was removed meanwhile is left out.
    """

    def check(stored: Stored) -> Stored | None:
        """Check one record's blobs. None if one fails and the record has left its slot."""
        try:
            for ref in stored.record.blobs:
                tier.blob(ref)
        except EntryError as refusal:
            was_removed_meanwhile = tier.raw(stored.record.key, stored.slot) != stored.data
            return None if was_removed_meanwhile else replace(stored, verdict=refusal)
        return stored

    return filter(None, parallel_map(check, records))
