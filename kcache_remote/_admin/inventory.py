"""Every record on a shelf, trusted or not, as a stream."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NoReturn
from urllib.parse import unquote

from .._base.errors import EntryError, KcacheError, Refusal, StoreError
from .._base.threads import side_by_side
from .._config.settings import Settings
from .._format.key import Key, Kind
from .._format.record import MAX_RECORD_BYTES, Record, SignedRecord, claimed_signer
from .._format.selection import Selection
from .._format.signing import PublicKey
from .._stores.store import Listed, Store
from .._tiers.identity import redis_of
from .._tiers.purges import Purge, read_list
from .._tiers.tier import SLOTS, Shelf, record_name
from .._tiers.tiers import Shelves

Track = Callable[[Iterable[Any], str], Iterable[Any]]
"""Passes items on, and shows their progress under a title."""

EVERYTHING = Selection()
TRUSTED, PURGED = "trusted", "purged"
_RECORD_NAME = re.compile(r"[^/]+/records/([a-z][a-z0-9-]*)/(..)/(\2[0-9a-f]{62})\.([12]?\d|3[01])")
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


def open_shelves(settings: Settings, *, create: bool = False, changes: bool = False) -> Shelves:
    """For a command that may `create` the store, or else `changes` it, or else only reads it.

    Any fault ends the command: to carry on with part of the truth could remove the rest.
    """
    shelves = Shelves.open(settings, fail, writes=changes)
    shelves.store.tier.writable = create  # or else a folder that is not there is a slip
    for shelf in filter(None, (shelves.store, shelves.index)):
        shelf.tier.store.is_batch = True
    store_id = shelves.identity.confirm()
    if index := shelves.index:
        index.tier.prepare = lambda hurried: None
        if store_id:
            redis_of(index.tier).serve_as_index_of(store_id)
    return shelves


def tolerant(shelf: Shelf) -> Shelf:
    """The same shelf, whose faults raise `StoreError` and leave the command to go on."""
    return replace(shelf, tier=shelf.tier.apart())


def fail(store: Store, fault: StoreError) -> NoReturn:
    where = store.address
    raise KcacheError(f"{where} failed ({fault}). {fault.mend}")


def listing(shelf: Shelf, folder: str) -> Iterator[Listed]:
    store = shelf.tier.store
    try:
        yield from store.list(shelf.name(folder))
    except StoreError as fault:
        fail(store, fault)


def namespaces_in(store: Store) -> list[str]:
    names = (listed.name.split("/") for listed in store.list(""))
    return sorted({unquote(parts[0]) for parts in names if parts[1:2] in (["records"], ["blobs"])})


def inventory(shelf: Shelf, selection: Selection = EVERYTHING) -> Iterator[Stored]:
    """The selected records, in the order of the store's listing."""
    folders = [f"records/{kind}/" for kind in dict.fromkeys(selection.kinds)] or ["records/"]
    names = (listed for folder in folders for listed in listing(shelf, folder))
    return read_records(shelf, names, selection)


def read_records(
    shelf: Shelf, names: Iterable[Listed], selection: Selection = EVERYTHING
) -> Iterator[Stored]:
    purges = purges_of(shelf)

    def placed() -> Iterator[tuple[Listed, Key, int]]:
        for listed in names:
            match = _RECORD_NAME.fullmatch(listed.name)
            if match and selection.admits(key := Key(Kind(match[1]), match[3])):
                yield listed, key, int(match[4])

    for stored in side_by_side(lambda place: _read(shelf, purges, *place), placed()):
        if stored and stored.is_in(selection):
            yield stored


def read_key(shelf: Shelf, purges: list[Purge], key: Key) -> Iterator[Stored]:
    """One key's records, without a listing."""
    for slot in range(SLOTS):
        listed = Listed(record_name(shelf.namespace, key, slot), 0)
        if (stored := _read(shelf, purges, listed, key, slot)) is None:
            return
        yield stored


def purges_of(shelf: Shelf) -> list[Purge]:
    return read_list(shelf) or []


def _read(shelf: Shelf, purges: list[Purge], listed: Listed, key: Key, slot: int) -> Stored | None:
    if (data := shelf.tier.get(listed.name, MAX_RECORD_BYTES + 1)) is None:
        return None
    verdict = shelf.judge(key, data)
    if isinstance(verdict, SignedRecord):
        is_purged = any(purge.covers(verdict) for purge in purges)
        return Stored(listed, slot, data, verdict, verdict.record, is_purged)
    dates = [date for date in (_claimed_date(data), listed.modified) if date]
    outline = Record(shelf.namespace, key, "", (), (), 0.0, created=min(dates, default=0.0))
    return Stored(listed, slot, data, verdict, outline, False)


def _claimed_date(data: bytes) -> float:
    claim = _CREATED.search(data)
    return float(claim[1]) if claim else 0.0
