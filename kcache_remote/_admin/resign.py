"""Signing entries anew, so that a key can be retired and the cache stays warm."""

from collections.abc import Iterator

from .._base.threads import side_by_side
from .._format.record import SignedRecord, seal
from .._format.selection import Selection
from .._format.signing import SigningKey
from .._tiers.tier import SLOTS, Shelf, record_name
from .._tiers.tiers import Shelves
from .inventory import Stored, inventory


def resign(
    shelves: Shelves, selection: Selection, key: SigningKey, *, dry_run: bool
) -> Iterator[tuple[Stored, str]]:
    """Each selected record with its outcome. Only what this host would serve is signed."""

    def one(stored: Stored) -> tuple[Stored, str]:
        if (signed := stored.servable) is None:
            return stored, stored.status
        if signed.signer == key.public:
            return stored, "unchanged"
        if not dry_run:
            # The same body keeps its id, its date and the fields that this release does not know.
            data = seal(signed.data.partition(b"\n")[2], key)
            for shelf in filter(None, (shelves.store, shelves.index)):
                _swap(shelf, signed, data)
        return stored, "signed"

    return side_by_side(one, inventory(shelves.store, selection))


def _swap(shelf: Shelf, old: SignedRecord, data: bytes) -> None:
    for slot in range(SLOTS):
        if (held := shelf.raw(old.record.key, slot)) is None:
            return
        if held == old.data:
            shelf.tier.put(record_name(shelf.namespace, old.record.key, slot), data)
            return
