"""Purging: first the rule that stops every tier from serving, then the records themselves."""

import hashlib
import secrets
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import NamedTuple, Self

from .._base.errors import KcacheError
from .._base.threads import side_by_side
from .._format.key import Key, Kind
from .._format.record import id_of
from .._format.selection import Selection
from .._tiers import purges as _purges
from .._tiers.purges import FOLDER, LIST, MAX_LIST_BYTES, Purge, decode, encode, mirror
from .._tiers.tier import Shelf
from .._tiers.tiers import Shelves
from .indexes import FORGET, Indexes
from .inventory import Stored, Track, inventory, listing, tolerant


class Doomed(NamedTuple):
    """What a removal needs of a record. There may be too many to hold them whole."""

    key: Key
    id: str
    date: float

    @classmethod
    def of(cls, stored: Stored) -> Self:
        key = stored.record.key
        return cls(Key(Kind(key.kind.name), key.digest), id_of(stored.data), stored.claimed_date)


class ListFullError(KcacheError):
    """No rule can be added."""


def purge(
    shelves: Shelves, selection: Selection, found: Sequence[Doomed], now: float, track: Track
) -> None:
    """Returns once no host serves them. Otherwise raises `KcacheError`, with who still does.

    `found` is the store's inventory for the selection. Its blobs are left to the next gc.
    """
    rule = _rule(shelves.store, selection, found, now)
    try:
        _add_to_store(shelves.store, [rule])
    except ListFullError:
        raise
    except KcacheError:
        with _or_else("the store and all hosts still serve them"):
            remove(shelves.store, found, track)  # which may make room
        with _or_else("they have left the store, but any index and local tier still serves them"):
            _add_to_store(shelves.store, [rule])
    with _or_else("the index, and the local tiers of the hosts that use it, still serve them"):
        _update_index(shelves)
    known_to_all = time.monotonic() + _purges.FRESH_SECONDS
    remove(shelves.store, found, track)
    if index := shelves.index:
        # With their other variants, since a full Redis takes no write that would close the gap.
        keys = {Doomed.of(stored).key for stored in inventory(index, selection)}
        for _ in side_by_side(lambda key: index.remove(key, lambda data: True), keys):
            pass
    if others := [each.address for each in Indexes.of(shelves).others]:
        raise KcacheError(
            f"the purge is not complete: the index at {' and at '.join(others)}, and the hosts "
            "that use it, still serve these entries. Set KCACHE_REDIS_URL to that index and run "
            f"`kcache reindex`. {FORGET}"
        )
    time.sleep(max(0.0, known_to_all - time.monotonic()))


@contextmanager
def _or_else(consequence: str) -> Iterator[None]:
    try:
        yield
    except KcacheError as error:
        message = f"the purge is not complete: {consequence}. {error} Then run it again."
        raise KcacheError(message) from error


def _rule(store: Shelf, selection: Selection, found: Sequence[Doomed], now: float) -> Purge:
    """One for an age goes by dates alone. Any other is dated after all before it."""
    name, until = "", min(now, selection.until or now)
    if selection.until is None:
        earlier = (each.selection.until or 0 for each in _read_each(store).values())
        name, until = secrets.token_hex(4), max(now, max(earlier, default=0) + 0.001)
    ahead = tuple(doomed.id for doomed in found if doomed.date > until)
    return Purge(replace(selection, until=until), ahead, name)


def add_purges(shelves: Shelves, rules: Sequence[Purge]) -> None:
    _add_to_store(shelves.store, rules)
    _update_index(shelves)


def _add_to_store(store: Shelf, rules: Sequence[Purge]) -> None:
    if len(encode(_needed([*{*_read_each(store).values(), *rules}]))) > MAX_LIST_BYTES:
        raise ListFullError(
            "the list of purges is full, so nothing was purged. `kcache purge --all` empties "
            "it, and so does a new KCACHE_NAMESPACE."
        )
    for data in (encode([rule]) for rule in rules):
        store.tier.put(store.name(FOLDER + hashlib.sha256(data).hexdigest()[:32]), data)
    _build_list(store)


def remove(shelf: Shelf, records: Iterable[Doomed], track: Track) -> None:
    ids: dict[Key, set[str]] = defaultdict(set)
    for doomed in records:
        ids[doomed.key].add(doomed.id)
    removals = side_by_side(lambda key: shelf.remove(key, lambda d: id_of(d) in ids[key]), ids)
    for _ in track(removals, f"Removing from {shelf.label}"):
        pass


def publish_list(shelves: Shelves) -> None:
    _build_list(shelves.store)
    _update_index(shelves)


def _update_index(shelves: Shelves) -> None:
    """An index that cannot take the list loses its old one, and its hosts then ask the store."""
    if index := shelves.index:
        current = encode(mirror(shelves.store, tolerant(index)))
        if index.tier.get(index.name(LIST), MAX_LIST_BYTES) != current:
            index.tier.delete(index.name(LIST))
        with suppress(KcacheError):
            shelves.identity.announce()


def _build_list(store: Shelf) -> None:
    """From the single purges, and again if one came meanwhile, so that none is lost."""
    purges = _read_each(store)
    while purges or store.tier.get(store.name(LIST), 1):
        store.tier.put(store.name(LIST), encode(_needed(list(purges.values()))))
        published, purges = purges, _read_each(store)
        if published == purges:
            break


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

    total = [purge for purge in purges if purge.selection == Selection(until=end(purge))]
    last = max(map(end, total), default=0)
    last_named = max((end(purge) for purge in total if purge.name), default=0)
    return [p for p in purges if p.ids or end(p) >= (last_named if p.name else last)]
