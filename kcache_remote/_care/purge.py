"""Purging: first the rule that stops every tier from serving, then the records themselves."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple, Self

from .._errors import KcacheError
from .._key import Key, Kind
from .._parallel import side_by_side
from .._purges import FOLDER, LIST, MAX_LIST_BYTES, Purge, decode, encode, mirror
from .._record import id_of
from .._selection import Selection
from .._shelf import Shelf
from .._shelves import Shelves
from .inventory import Stored, Track, inventory, listing


class Doomed(NamedTuple):
    """What a removal needs of a record. There may be too many to hold them whole."""

    key: Key
    id: str
    date: float

    @classmethod
    def of(cls, stored: Stored) -> Self:
        key = stored.record.key
        return cls(Key(Kind(key.kind.name), key.digest), id_of(stored.data), stored.claimed_date)


def purge(
    shelves: Shelves, selection: Selection, found: Sequence[Doomed], now: float, track: Track
) -> None:
    """`found` is the store's inventory for the selection. Its blobs are left to the next gc."""
    until = min(now, selection.until or now)
    ahead = tuple(doomed.id for doomed in found if doomed.date > until)
    add_purges(shelves, [Purge(replace(selection, until=until), ahead)])
    remove(shelves.store, found, track)
    if index := shelves.index:
        remove(index, map(Doomed.of, inventory(index, selection)), track)


def add_purges(shelves: Shelves, rules: Sequence[Purge]) -> None:
    store = shelves.store
    if len(encode(_needed([*{*_read_each(store).values(), *rules}]))) > MAX_LIST_BYTES:
        raise KcacheError(
            "the list of purges is full, so nothing was purged. `kcache purge --all` empties "
            "it, and so does a new KCACHE_NAMESPACE."
        )
    for data in (encode([rule]) for rule in rules):
        store.tier.put(store.name(FOLDER + hashlib.sha256(data).hexdigest()[:32]), data)
    publish_list(shelves)


def remove(shelf: Shelf, records: Iterable[Doomed], track: Track) -> None:
    ids: dict[Key, set[str]] = defaultdict(set)
    for doomed in records:
        ids[doomed.key].add(doomed.id)
    removals = side_by_side(lambda key: shelf.remove(key, lambda d: id_of(d) in ids[key]), ids)
    for _ in track(removals, f"Removing from {shelf.label}"):
        pass


def publish_list(shelves: Shelves) -> None:
    """Build the list from the single purges, again if one came meanwhile, so that none is lost."""
    store, purges = shelves.store, _read_each(shelves.store)
    while purges or store.tier.get(store.name(LIST), 1):
        store.tier.put(store.name(LIST), encode(_needed(list(purges.values()))))
        published, purges = purges, _read_each(store)
        if published == purges:
            break
    mirror(store, shelves.index)


def _read_each(store: Shelf) -> dict[str, Purge]:
    def read(name: str) -> list[Purge]:
        return decode(store.tier.get(name, MAX_LIST_BYTES) or b"") or []

    names = sorted({listed.name for listed in listing(store, FOLDER)} - {store.name(LIST)})
    contents = zip(names, side_by_side(read, names), strict=True)
    return {name: purges[0] for name, purges in contents if purges}


def _needed(purges: list[Purge]) -> list[Purge]:
    """A purge of everything makes the earlier ones needless."""

    def end(purge: Purge) -> float:
        return purge.selection.until or 0

    total = [end(purge) for purge in purges if purge.selection == Selection(until=end(purge))]
    return [purge for purge in purges if purge.ids or end(purge) >= max(total, default=0)]
