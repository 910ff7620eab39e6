"""Purging: first the rule that stops every tier from serving, then the records themselves."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from .._errors import KcacheError
from .._key import Key, Kind
from .._parallel import side_by_side
from .._purges import FOLDER, LIST, MAX_LIST_BYTES, Purge, decode, encode, mirror
from .._record import id_of
from .._selection import Selection
from .._shelf import Shelf
from .._shelves import Shelves
from .inventory import Stored, Track, inventory, listing


def purge(
    shelves: Shelves, selection: Selection, found: Sequence[Stored], now: float, track: Track
) -> None:
    """`found` is the store's inventory for the selection. Its blobs are left to the next gc."""
    ahead = tuple(id_of(stored.data) for stored in found if stored.record.created > now)
    rule = Purge(replace(selection, until=min(now, selection.until or now)), ahead)
    store = shelves.store
    if len(encode(_needed([*_read_each(store).values(), rule]))) > MAX_LIST_BYTES:
        raise KcacheError(
            "the list of purges is full, so nothing was purged. `kcache purge --all` empties "
            "it, and so does a new KCACHE_NAMESPACE."
        )
    data = encode([rule])
    store.tier.put(store.name(FOLDER + hashlib.sha256(data).hexdigest()[:32]), data)
    publish_list(shelves)
    remove(store, found, track)
    if index := shelves.index:
        remove(index, inventory(index, selection), track)


def remove(shelf: Shelf, records: Iterable[Stored], track: Track) -> None:
    ids: dict[Key, set[str]] = defaultdict(set)
    for stored in records:
        key = stored.record.key
        ids[Key(Kind(key.kind.name), key.digest)].add(id_of(stored.data))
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
