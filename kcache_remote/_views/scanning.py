"""Reads all of a kind's records for a search, from the index as far as that has them."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from .._base.errors import StoreError
from .._base.threads import parallel_map
from .._format.key import Key, Kind
from .._format.names import parse_record_name
from .._format.record import MAX_RECORD_BYTES, Record, SignedRecord
from .._stores.guarded import BACKGROUND
from .._stores.store import Listed
from .._tiers.tier import Tier
from .._tiers.tiers import Tiers

_AT_ONCE = 500


def trusted_records(tiers: Tiers, kind: Kind) -> Iterator[Record]:
    """Yield a kind's trusted records in each namespace that is read. Raises `StoreError`.

    The store's listing says which there are. One round trip to the index then spares hundreds of
    requests to the store.
    """
    for namespace in tiers.namespaces:
        store, index = tiers.store.within(namespace), tiers.index and tiers.index.within(namespace)
        store.backend.connect(writable=False)
        listing = store.backend.list(store.name(f"records/{kind.name}/"))
        while batch := list(islice(listing, _AT_ONCE)):
            yield from _read(batch, store, index)


def _read(batch: list[Listed], store: Tier, index: Tier | None) -> Iterator[Record]:
    places = {each: place for each in batch if (place := parse_record_name(each.name))}
    copies = _copies(places, index) if index else {}
    rest = [place for listed, place in places.items() if listed not in copies]
    fetched = parallel_map(lambda place: store.verify(place[0], store.raw(*place) or b""), rest)
    yield from (each.record for each in copies.values())
    yield from (each.record for each in fetched if isinstance(each, SignedRecord))


def _copies(places: dict[Listed, tuple[Key, int]], index: Tier) -> dict[Listed, SignedRecord]:
    """The index's trusted copies of these records, where they have the size of the store's.

    A key with several variants is left out, since the index may keep those in another order.
    """
    slots = Counter(key for key, _ in places.values())
    wanted = [listed for listed, (key, slot) in places.items() if slots[key] == 1 and not slot]
    copies = {}
    with suppress(StoreError):
        limits = {listed.name: MAX_RECORD_BYTES + 1 for listed in wanted}
        found = index.guarded.get_many(limits, BACKGROUND)
        for listed in wanted:
            data = found[listed.name]
            held = data and len(data) == listed.size and index.verify(places[listed][0], data)
            if isinstance(held, SignedRecord):
                copies[listed] = held
    return copies
