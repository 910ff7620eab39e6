"""Purging: first the rule that stops every tier from serving, then the records themselves."""

import hashlib
import secrets
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import NamedTuple, Self

from .._base.errors import KcacheError
from .._base.threads import parallel_map
from .._format.key import Key, Kind
from .._format.purge_list import MAX_LIST_BYTES, Purge, decode_purges, encode_purges
from .._format.record import id_of
from .._format.selection import Selection
from .._stores.guarded import BEST_EFFORT
from .._tiers import purges
from .._tiers.purges import FOLDER, LIST, copy_list
from .._tiers.tier import Tier
from .._tiers.tiers import Tiers
from .indexes import FORGET, Indexes
from .inventory import Stored, Track, inventory, listing


class Removal(NamedTuple):
    """A record that is to be removed, in brief. There may be too many to hold them whole."""

    key: Key
    id: str
    date: float

    @classmethod
    def of(cls, stored: Stored) -> Self:
        """Keep only a record's key, id and claimed date."""
        key = stored.record.key
        return cls(Key(Kind(key.kind.name), key.digest), id_of(stored.data), stored.claimed_date)


class ListFullError(KcacheError):
    """The list of purges has no room for another rule."""


def purge(
    tiers: Tiers, selection: Selection, found: Sequence[Removal], now: float, track: Track
) -> None:
    """Publish a rule against the selection, remove its records, and wait until no host serves them.

    `found` is the store's inventory for the selection. Its blobs are left to the next gc.
    A purge that is not complete raises `KcacheError`, which says who still serves the entries.
    """
    rule = _rule(tiers.store, selection, found, now)
    try:
        _add_to_store(tiers.store, [rule])
    except ListFullError:
        raise
    except KcacheError:
        with _on_failure("the store and all hosts still serve them"):
            remove(tiers.store, found, track)  # which may make room
        with _on_failure(
            "they have left the store, but any index and local tier still serves them"
        ):
            _add_to_store(tiers.store, [rule])
    with _on_failure("the index, and the local tiers of the hosts that use it, still serve them"):
        _update_index(tiers)
    known_to_all = tiers.clock.monotonic() + purges.FRESH_SECONDS
    remove(tiers.store, found, track)
    if index := tiers.index:
        # All of a key's variants go, since a full Redis takes no write that would close the gap.
        keys = {Removal.of(stored).key for stored in inventory(index, selection)}
        for _ in parallel_map(lambda key: index.remove(key, lambda data: True), keys):
            pass
    if others := [each.address for each in Indexes.of(tiers).others]:
        raise KcacheError(
            f"the purge is not complete: the index at {' and at '.join(others)}, and the hosts "
            "that use it, still serve these entries. Set KCACHE_REDIS_URL to that index and run "
            f"`kcache reindex`. {FORGET}"
        )
    tiers.clock.sleep(max(0.0, known_to_all - tiers.clock.monotonic()))


@contextmanager
def _on_failure(consequence: str) -> Iterator[None]:
    """Reword a `KcacheError` in the block as an incomplete purge with this consequence."""
    try:
        yield
    except KcacheError as error:
        message = f"the purge is not complete: {consequence}. {error} Then run it again."
        raise KcacheError(message) from error


def _rule(store: Tier, selection: Selection, found: Sequence[Removal], now: float) -> Purge:
    """Make the rule for a selection, with the ids of found records that are dated after its end.

    A rule for an age goes by dates alone. Any other is named, and dated after all earlier rules.
    """
    name, until = "", min(now, selection.until or now)
    if selection.until is None:
        earlier = (each.selection.until or 0 for each in _read_rules(store).values())
        name, until = secrets.token_hex(4), max(now, max(earlier, default=0) + 0.001)
    ahead = tuple(record.id for record in found if record.date > until)
    return Purge(replace(selection, until=until), ahead, name)


def add_purges(tiers: Tiers, rules: Sequence[Purge]) -> None:
    """Add rules to the store's list of purges, and copy the list to the index."""
    _add_to_store(tiers.store, rules)
    _update_index(tiers)


def _add_to_store(store: Tier, rules: Sequence[Purge]) -> None:
    """Write each rule to a file of its own, and rebuild the list. Raises `ListFullError`."""
    if len(encode_purges(_needed([*{*_read_rules(store).values(), *rules}]))) > MAX_LIST_BYTES:
        raise ListFullError(
            "the list of purges is full, so nothing was purged. `kcache purge --all` empties "
            "it, and so does a new KCACHE_NAMESPACE."
        )
    for data in (encode_purges([rule]) for rule in rules):
        store.guarded.put(store.name(FOLDER + hashlib.sha256(data).hexdigest()[:32]), data)
    _build_list(store)


def remove(tier: Tier, records: Iterable[Removal], track: Track) -> None:
    """Remove these records from a tier, and keep their keys' other records."""
    ids: dict[Key, set[str]] = defaultdict(set)
    for record in records:
        ids[record.key].add(record.id)
    removals = parallel_map(lambda key: tier.remove(key, lambda d: id_of(d) in ids[key]), ids)
    for _ in track(removals, f"Removing from {tier.label}"):
        pass


def publish_list(tiers: Tiers) -> None:
    """Rebuild the store's list of purges from the single rules, and copy it to the index."""
    _build_list(tiers.store)
    _update_index(tiers)


def _update_index(tiers: Tiers) -> None:
    """Copy the list of purges to the index, and announce the store's id there.

    An index that cannot take the list loses its old one, and its hosts then ask the store.
    """
    if index := tiers.index:
        current = encode_purges(copy_list(tiers.store, index, BEST_EFFORT))
        if index.guarded.get(index.name(LIST), MAX_LIST_BYTES) != current:
            index.guarded.delete(index.name(LIST))
        with suppress(KcacheError):
            tiers.identity.announce()


def _build_list(store: Tier) -> None:
    """Write the list from the single rules, and again if one came meanwhile, so none is lost."""
    rules = _read_rules(store)
    while rules or store.guarded.get(store.name(LIST), 1):
        store.guarded.put(store.name(LIST), encode_purges(_needed(list(rules.values()))))
        published, rules = rules, _read_rules(store)
        if published == rules:
            break


def _read_rules(store: Tier) -> dict[str, Purge]:
    """Read the store's single rules, by the names of their files. Damaged ones are left out."""

    def read(name: str) -> list[Purge]:
        return decode_purges(store.guarded.get(name, MAX_LIST_BYTES) or b"") or []

    names = sorted({listed.name for listed in listing(store, FOLDER)} - {store.name(LIST)})
    contents = zip(names, parallel_map(read, names), strict=True)
    return {name: rules[0] for name, rules in contents if rules}


def _needed(rules: list[Purge]) -> list[Purge]:
    """The rules without those that a later purge of everything makes needless."""

    def end(purge: Purge) -> float:
        return purge.selection.until or 0

    total = [purge for purge in rules if purge.selection == Selection(until=end(purge))]
    last = max(map(end, total), default=0)
    last_named = max((end(purge) for purge in total if purge.name), default=0)
    return [p for p in rules if p.ids or end(p) >= (last_named if p.name else last)]
