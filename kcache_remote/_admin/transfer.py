"""Moving trusted entries from one tier to another, each checked on its way."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from .._base.errors import EntryError
from .._base.threads import parallel_map
from .._format.key import Policy
from .._format.record import SignedRecord, sign
from .._format.signing import SigningKey
from .._tiers.last_use import MARKS_IN_A_REPORT, mark_of, write_report
from .._tiers.purges import copy_list
from .._tiers.tier import Tier
from .inventory import PURGED, Stored

COPIED, PRESENT = "copied", "already-there"


@dataclass(frozen=True)
class Destination:
    """The tiers that a transfer writes to, and how it files entries there."""

    store: Tier
    index: Tier | None = None
    signing_key: SigningKey | None = None
    """Signs the entries of another namespace, since a signature binds the namespace."""
    counts_use: bool = True
    """Whether arriving counts as use, so that the next gc there does not remove old entries."""


def transfer(
    sources: Iterable[tuple[Tier, Stored]], to: Destination, *, dry_run: bool = False
) -> Iterator[tuple[Stored, str]]:
    """Copy the trusted entries that no purge covers, and yield each record with its outcome.

    A sound entry at the destination stays, as for any writer.
    """
    purges = copy_list(to.store, None if dry_run else to.index)

    def is_purged(signed: SignedRecord) -> bool:
        return any(purge.covers(signed) for purge in purges)

    def copy_one(source: tuple[Tier, Stored]) -> tuple[Stored, str]:
        """Copy one entry, signed anew if its namespace changes. Returns it with its outcome."""
        tier, stored = source
        if (signed := stored.servable) is None:
            return stored, stored.status
        original = signed  # a new signature must not get it past a purge of its signer
        if signed.record.namespace != to.store.namespace:
            assert to.signing_key is not None
            signed = sign(replace(signed.record, namespace=to.store.namespace), to.signing_key)
        if is_purged(original) or is_purged(signed):
            return stored, PURGED
        try:
            return stored, COPIED if place(tier, signed) else PRESENT
        except EntryError as refusal:
            return replace(stored, verdict=refusal), refusal.reason

    def place(tier: Tier, signed: SignedRecord) -> bool:
        """Write an entry to the store and the index. False if a rival keeps its slot."""
        record = signed.record
        is_state = record.key.kind.policy is Policy.STATE

        def keeps(rival: SignedRecord) -> bool:
            return to.store.outranks(rival, signed, is_purged)

        if dry_run:
            rivals = (r for r in to.store.records(record.key) if isinstance(r, SignedRecord))
            return not any(r.record.variant == record.variant and keeps(r) for r in rivals)
        if to.store.place(signed, keeps=keeps, blobs=tier.blob):
            return False
        if to.index and not is_state:
            to.index.place(signed, blobs=tier.blob)
        return True

    marks: set[str] = set()

    def report_use() -> None:
        """Report the keys that arrived since the last call as used now, if arriving counts."""
        if marks and to.counts_use and not dry_run:
            write_report(to.store, {int(to.store.guarded.clock.now()): marks})
        marks.clear()

    for stored, outcome in parallel_map(copy_one, sources):
        if outcome in (COPIED, PRESENT):  # a run that was killed may have copied it
            marks.add(mark_of(stored.record.key.digest))
        if len(marks) == MARKS_IN_A_REPORT:
            report_use()
        yield stored, outcome
    report_use()
