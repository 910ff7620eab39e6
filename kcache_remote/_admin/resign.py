"""Signing entries anew, so that a key can be retired and the cache stays warm."""

from collections.abc import Iterator

from .._base.threads import parallel_map
from .._format.names import record_name
from .._format.record import SignedRecord, seal
from .._format.selection import Selection
from .._format.signing import SigningKey
from .._tiers.tier import Tier
from .._tiers.tiers import Tiers
from .inventory import Stored, inventory


def resign(
    tiers: Tiers, selection: Selection, key: SigningKey, *, dry_run: bool
) -> Iterator[tuple[Stored, str]]:
    """Sign the selected records with `key`, in the store and the index. Yields each outcome.

    Only what this host would serve is signed.
    """

    def sign_one(stored: Stored) -> tuple[Stored, str]:
        """Sign one record anew. Returns it with its outcome."""
        if (signed := stored.servable) is None:
            return stored, stored.status
        if signed.signer == key.public:
            return stored, "unchanged"
        if not dry_run:
            # The same body keeps its id, its date and the fields that this release does not know.
            data = seal(signed.data.partition(b"\n")[2], key)
            for tier in reversed(tiers.shared):
                _swap(tier, signed, data)
        return stored, "signed"

    return parallel_map(sign_one, inventory(tiers.store, selection))


def _swap(tier: Tier, old: SignedRecord, data: bytes) -> None:
    """Put the newly signed bytes in each slot that holds the old record, also behind a gap."""
    for slot, held in enumerate(tier.raw_slots(old.record.key)):
        if held == old.data:
            tier.guarded.put(record_name(tier.namespace, old.record.key, slot), data)
