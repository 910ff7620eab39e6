"""Making the index agree with the store. Hosts may go on using both meanwhile."""

import hashlib
from collections.abc import Iterator

from .._base.errors import EntryError
from .._base.threads import parallel_map
from .._format.key import Policy
from .._format.names import SLOTS
from .._tiers.tier import Tier
from .inventory import Stored, inventory


class Reindex:
    """Fills an index from its store, and finds the records that the index should drop."""

    def __init__(self, store: Tier, index: Tier, *, dry_run: bool) -> None:
        self._store, self._index, self._dry_run = store, index, dry_run
        self._in_store: set[bytes] = set()

    def fill(self) -> Iterator[str]:
        """Copy each trusted entry to the index, over what that holds. Yields each outcome."""
        return parallel_map(self._fill, inventory(self._store))

    def stale(self) -> Iterator[Stored]:
        """Yield the index's records that the store does not serve. Call it after `fill`."""
        for stored in inventory(self._index):
            if _digest(stored.data) not in self._in_store:
                slots = (self._store.raw(stored.record.key, slot) for slot in range(SLOTS))
                if stored.is_purged or stored.data not in slots:
                    yield stored

    def _fill(self, stored: Stored) -> str:
        """Copy one entry to the index. Returns "indexed", or else why it was not."""
        if (signed := stored.servable) is None:
            return stored.status
        if signed.record.key.kind.policy is Policy.STATE:
            return "store-only"
        if not self._dry_run:
            try:
                self._index.place(signed, blobs=self._store.blob)
            except EntryError as refusal:
                return refusal.reason
        self._in_store.add(_digest(stored.data))
        return "indexed"


def _digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()[:16]
