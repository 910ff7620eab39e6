"""Every record on a tier, trusted or not, as a stream."""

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
    listed: Listed
    slot: int
    data: bytes
    verdict: SignedRecord | EntryError
    record: Record
    """For one that is refused, only its place, and a date no later than the store's."""
    is_purged: bool

    @property
    def signer(self) -> PublicKey | None:
        return claimed_signer(self.data)

    @property
    def claimed_date(self) -> float:
        """What a host that trusts the record takes for its date."""
        is_refused = isinstance(self.verdict, EntryError)
        return _claimed_date(self.data) if is_refused else self.record.created

    @property
    def status(self) -> str:
        if isinstance(self.verdict, EntryError):
            return self.verdict.reason
        return PURGED if self.is_purged else TRUSTED

    @property
    def is_foreign(self) -> bool:
        """Whether it only has a record's name, and so is not kcache's to delete."""
        return isinstance(self.verdict, EntryError) and self.verdict.reason is Refusal.UNSIGNED

    @property
    def servable(self) -> SignedRecord | None:
        return None if self.is_purged or isinstance(self.verdict, EntryError) else self.verdict

    @property
    def size(self) -> int:
        return len(self.data) + sum(ref.size for ref in self.record.blobs)

    def is_in(self, selection: Selection) -> bool:
        return selection.matches(self.record, self.signer)


def open_tiers(
    settings: Settings, *, create: bool = False, changes: bool = False, backend: Store | None = None
) -> Tiers:
    """For a command that may `create` the store, or else `changes` it, or else only reads it.

    Any fault ends the command: to carry on with part of the truth could remove the rest.
    """
    tiers = Tiers(settings, fail, writes=changes, backend=backend)
    tiers.store.guarded.writable = create  # or else a folder that is not there is a slip
    for tier in tiers.shared:
        tier.backend.serves_command = True
    store_id = tiers.identity.confirm()
    if isinstance(tiers.redis, Index):
        tiers.redis.pin(store_id)
    return tiers


def fail(store: Store, fault: StoreError) -> NoReturn:
    where = store.address
    raise KcacheError(f"{where} failed ({fault}). {fault.remedy}")


def listing(tier: Tier, folder: str) -> Iterator[Listed]:
    store = tier.backend
    try:
        yield from store.list(tier.name(folder))
    except StoreError as fault:
        fail(store, fault)


def namespaces_in(store: Store) -> list[str]:
    names = (listed.name.split("/") for listed in store.list(""))
    return sorted({unquote(parts[0]) for parts in names if parts[1:2] in (["records"], ["blobs"])})


def inventory(tier: Tier, selection: Selection = EVERYTHING) -> Iterator[Stored]:
    """The selected records, in the order of the store's listing."""
    folders = [f"records/{kind}/" for kind in dict.fromkeys(selection.kinds)] or ["records/"]
    names = (listed for folder in folders for listed in listing(tier, folder))
    return read_records(tier, names, selection)


def read_records(
    tier: Tier, names: Iterable[Listed], selection: Selection = EVERYTHING
) -> Iterator[Stored]:
    purges = purges_of(tier)

    def placed() -> Iterator[tuple[Listed, Key, int]]:
        for listed in names:
            if (place := parse_record_name(listed.name)) and selection.admits(place[0]):
                yield listed, *place

    for stored in parallel_map(lambda place: _read(tier, purges, *place), placed()):
        if stored and stored.is_in(selection):
            yield stored


def read_key(tier: Tier, purges: list[Purge], key: Key) -> Iterator[Stored]:
    """One key's records, without a listing."""
    for slot in range(SLOTS):
        listed = Listed(record_name(tier.namespace, key, slot), 0)
        if (stored := _read(tier, purges, listed, key, slot)) is None:
            return
        yield stored


def purges_of(tier: Tier) -> list[Purge]:
    return read_list(tier) or []


def _read(tier: Tier, purges: list[Purge], listed: Listed, key: Key, slot: int) -> Stored | None:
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
    claim = _CREATED.search(data)
    return float(claim[1]) if claim else 0.0
