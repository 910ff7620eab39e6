"""Opens the tiers for a command, and streams every record on a tier, trusted or not."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NoReturn
from urllib.parse import unquote

from .._base.errors import EntryError, KcacheError, Refusal, StoreError
from .._base.threads import parallel_map
from .._config.settings import Settings
from .._format.key import Key
from .._format.names import SLOTS, parse_record_name, record_name
from .._format.purge_list import Purge
from .._format.record import MAX_RECORD_BYTES, Record, SignedRecord, claimed_signer
from .._format.selection import Selection
from .._format.signing import PublicKey
from .._stores.remedies import remedy_for
from .._stores.store import Listed, Store
from .._tiers.index import Index
from .._tiers.purges import read_list
from .._tiers.tier import Tier
from .._tiers.tiers import Tiers

Track = Callable[[Iterable[Any], str], Iterable[Any]]
"""Passes items on, and shows their progress under a title."""

EVERYTHING = Selection()
TRUSTED, PURGED = "trusted", "purged"
_CREATED = re.compile(rb'"created": ?(\d{1,10}(?:\.\d+)?)[,}]')


@dataclass(frozen=True)
class Stored:
    """A record as it was found in a slot, with the verdict of its verification."""

    listed: Listed
    slot: int
    data: bytes
    verdict: SignedRecord | EntryError
    record: Record
    """The parsed record. A refused one has only its place, and a date no later than the store's."""
    is_purged: bool

    @property
    def signer(self) -> PublicKey | None:
        """The public key that the record claims as its signer, not verified."""
        return claimed_signer(self.data)

    @property
    def claimed_date(self) -> float:
        """The date that the record gives itself, which a host that trusts it goes by."""
        is_refused = isinstance(self.verdict, EntryError)
        return _claimed_date(self.data) if is_refused else self.record.created

    @property
    def status(self) -> str:
        """`TRUSTED`, `PURGED`, or the reason for the record's refusal."""
        if isinstance(self.verdict, EntryError):
            return self.verdict.reason
        return PURGED if self.is_purged else TRUSTED

    @property
    def is_foreign(self) -> bool:
        """Whether the file only has a record's name, and so is not kcache's to delete."""
        return isinstance(self.verdict, EntryError) and self.verdict.reason is Refusal.UNSIGNED

    @property
    def servable(self) -> SignedRecord | None:
        """The verified record, or None if it is refused or purged."""
        return None if self.is_purged or isinstance(self.verdict, EntryError) else self.verdict

    @property
    def size(self) -> int:
        """The bytes of the record and its blobs."""
        return len(self.data) + sum(ref.size for ref in self.record.blobs)

    def is_in(self, selection: Selection) -> bool:
        """Whether the selection matches the record."""
        return selection.matches(self.record, self.signer)


def open_tiers(
    settings: Settings, *, create: bool = False, changes: bool = False, backend: Store | None = None
) -> Tiers:
    """Open the tiers for a command that may `create` the store, `changes` it, or only reads it.

    Any fault ends the command: to carry on with part of the truth could remove the rest.
    """
    tiers = Tiers(settings, fail, writes=changes, backend=backend)
    tiers.store.guarded.writable = create  # otherwise a missing folder is the user's mistake
    for tier in tiers.shared:
        tier.backend.serves_command = True
    store_id = tiers.identity.confirm()
    if isinstance(tiers.redis, Index):
        tiers.redis.pin(store_id)
    return tiers


def fail(store: Store, fault: StoreError) -> NoReturn:
    """End the command with a `KcacheError` that gives a store's fault and its remedy."""
    where = store.address
    raise KcacheError(f"{where} failed ({fault}). {remedy_for(store, fault)}")


def listing(tier: Tier, folder: str) -> Iterator[Listed]:
    """Yield what is below a folder of the tier's namespace. A fault ends the command."""
    store = tier.backend
    try:
        yield from store.list(tier.name(folder))
    except StoreError as fault:
        fail(store, fault)


def namespaces_in(store: Store) -> list[str]:
    """The namespaces that have records or blobs in a store, from a listing of all of it."""
    names = (listed.name.split("/") for listed in store.list(""))
    return sorted({unquote(parts[0]) for parts in names if parts[1:2] in (["records"], ["blobs"])})


def inventory(tier: Tier, selection: Selection = EVERYTHING) -> Iterator[Stored]:
    """Read a tier's selected records, in the order of its listing."""
    folders = [f"records/{kind}/" for kind in dict.fromkeys(selection.kinds)] or ["records/"]
    names = (listed for folder in folders for listed in listing(tier, folder))
    return read_records(tier, names, selection)


def read_records(
    tier: Tier, names: Iterable[Listed], selection: Selection = EVERYTHING
) -> Iterator[Stored]:
    """Read and verify the listed records side by side, and yield those that are selected."""
    purges = purges_of(tier)

    def selected_slots() -> Iterator[tuple[Listed, Key, int]]:
        for listed in names:
            if (place := parse_record_name(listed.name)) and selection.admits(place[0]):
                yield listed, *place

    for stored in parallel_map(lambda place: _read(tier, purges, *place), selected_slots()):
        if stored and stored.is_in(selection):
            yield stored


def read_key(tier: Tier, purges: list[Purge], key: Key) -> Iterator[Stored]:
    """Yield one key's records, slot by slot, without a listing."""
    for slot in range(SLOTS):
        listed = Listed(record_name(tier.namespace, key, slot), 0)
        if (stored := _read(tier, purges, listed, key, slot)) is None:
            return
        yield stored


def purges_of(tier: Tier) -> list[Purge]:
    """Read a tier's list of purges, which is empty if it has none."""
    return read_list(tier) or []


def _read(tier: Tier, purges: list[Purge], listed: Listed, key: Key, slot: int) -> Stored | None:
    """Read one record, verify it and check it against the purges. None if it is absent."""
    if (data := tier.guarded.get(listed.name, MAX_RECORD_BYTES + 1)) is None:
        return None
    verdict = tier.verify(key, data)
    if isinstance(verdict, SignedRecord):
        is_purged = any(purge.covers(verdict) for purge in purges)
        return Stored(listed, slot, data, verdict, verdict.record, is_purged)
    dates = [date for date in (_claimed_date(data), listed.modified) if date]
    outline = Record(tier.namespace, key, "", (), (), 0.0, created=min(dates, default=0.0))
    return Stored(listed, slot, data, verdict, outline, False)


def _claimed_date(data: bytes) -> float:
    """The date in a record's unverified bytes, or 0 if they give none."""
    claim = _CREATED.search(data)
    return float(claim[1]) if claim else 0.0
