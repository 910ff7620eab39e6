"""What was purged, so that no tier serves it and no writer sends it again.

    NAMESPACE/purges/all    the list that hosts read, in the store and the index
    NAMESPACE/purges/ID     one purge, in the store. The list is built from these
    NAMESPACE/purges/STORE  in the local tier: the list that this host saw last for that store

The list is not signed. It can only cause misses, as can anyone who is able to write it.
"""

import json
import threading
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, fields, replace
from functools import cached_property, partial
from typing import Any

from .._base.errors import Fault, KcacheError, StoreError
from .._base.forks import PerProcess
from .._format.key import Key
from .._format.record import Record, SignedRecord
from .._format.selection import Selection
from .._stores.deadline import start
from .identity import Identity
from .tier import Shelf

FOLDER, LIST = "purges/", "purges/all"
MAX_LIST_BYTES = 1 << 20
FRESH_SECONDS = 3.0
"""No process goes by an older list while a shared tier answers. A purge waits this long."""
AFTER_NOTE = "after-purges"
CLOCK_ERROR_SECONDS = 24 * 3600
_FORMAT = 1


class UnknownPurgesError(KcacheError):
    """A tier answered, but did not give its list."""


@dataclass(frozen=True)
class Purge:
    selection: Selection
    """It ends at the time of the purge, so that what is compiled afterwards is served."""
    ids: tuple[str, ...] = ()
    """Records that were dated later still, by a writer whose clock ran ahead."""

    name: str = ""
    """Work that is done after the purge gives this in a note, which no clock can get wrong.

    Without that note, a record counts as older unless it is dated over a day later.
    """

    def covers(self, signed: SignedRecord) -> bool:
        if self.ids and signed.id in self.ids:
            return True
        is_after = self.name and self.name in signed.record.notes.get(AFTER_NOTE, "").split()
        return not is_after and self.reach.matches(signed.record, signed.signer)

    @cached_property
    def reach(self) -> Selection:
        error = CLOCK_ERROR_SECONDS if self.name else 0
        return replace(self.selection, until=(self.selection.until or 0) + error)


def encode(purges: Iterable[Purge]) -> bytes:
    items = [asdict(purge.selection) | {"ids": purge.ids, "name": purge.name} for purge in purges]
    brief = [{name: value for name, value in item.items() if value} for item in items]
    return json.dumps({"format": _FORMAT, "purges": brief}, separators=(",", ":")).encode()


def decode(data: bytes) -> list[Purge] | None:
    """None if it is damaged. A condition from a later release is left out, which purges more."""
    try:
        return [_purge(item) for item in json.loads(data)["purges"]]
    except (KeyError, TypeError, ValueError, OverflowError, RecursionError):
        return None


def _purge(item: Any) -> Purge:
    conditions: dict[str, Any] = {"until": float(item["until"])}
    for each in fields(Selection):
        if each.name in item:
            value = item[each.name]
            if isinstance(each.default, tuple):
                conditions[each.name] = tuple(map(str, value))
            else:
                conditions[each.name] = float(value) if each.default is None else str(value)
    ids = tuple(map(str, item.get("ids", ())))
    return Purge(Selection(**conditions), ids, str(item.get("name", "")))


def read_list(shelf: Shelf) -> list[Purge] | None:
    """None if this tier has no list. A forbidden or damaged one is reported, and raises
    `UnknownPurgesError`: to take it for an empty one would bring back all that was purged."""
    tier = shelf.tier
    try:
        data = tier.read(lambda: tier.store.get(shelf.name(LIST), MAX_LIST_BYTES))
    except StoreError as fault:
        if fault.reason is Fault.FORBIDDEN:
            raise UnknownPurgesError(fault.detail) from fault
        raise
    if data is None:
        return None
    if (purges := decode(data)) is None:
        damage = StoreError(Fault.FAILED, "its list of purges is damaged: run `kcache reindex`")
        tier.report(tier.store, damage)
        raise UnknownPurgesError(damage.detail)
    return purges


def mirror(store: Shelf, index: Shelf | None) -> list[Purge]:
    """The store's list, copied to the index even if empty, so that readers need not ask both."""
    purges = read_list(store) or []
    while index:
        try:
            index.tier.put(index.name(LIST), encode(purges))
        except StoreError:
            break
        copied, purges = purges, read_list(store) or []
        if copied == purges:  # or else a purge came between, and its copy may be overwritten
            break
    return purges


class Purges:
    """A process's knowledge of them, which it renews once it is `FRESH_SECONDS` old."""

    def __init__(
        self,
        local: Shelf,
        index: Shelf | None,
        store: Shelf,
        namespaces: Sequence[str],
        identity: Identity,
    ) -> None:
        self._local, self._index, self._store = local, index, store
        self._namespaces, self._identity = namespaces, identity
        self._known: dict[tuple[str, str], list[Purge]] = {}
        self._due: dict[str, float] = {}
        self._index_due: dict[str, float] = {}
        self._store_due = 0.0
        self._reading, self._checking = PerProcess(threading.Lock), PerProcess(threading.Lock)

    def refresh(self, needed: Sequence[str] = ()) -> None:
        """One round trip if the lists are due, and another if the index lacks a needed one."""
        with self._reading():
            self._identity.find(hurried=True)
            if self._index:
                self._fetch(self._index, self._namespaces, self._index_due)
            self._fetch(self._store, needed if self._index else self._namespaces, self._due)

    def covers(self, signed: SignedRecord) -> bool:
        namespace = signed.record.namespace
        self.refresh([namespace])
        return any(purge.covers(signed) for purge in self._list(namespace))

    def may_cover(self, key: Key) -> bool:
        """Whether work of unknown age and origin, as in a compiler's disk cache, may be purged."""
        asked_at = time.monotonic()
        self.refresh(self._namespaces)
        if any(asked_at >= self._due.get(namespace, 0) for namespace in self._namespaces):
            return True  # no shared tier answered, and a later run can still share it
        purges = (purge for namespace in self._namespaces for purge in self._list(namespace))
        return any(purge.selection.admits(key) for purge in purges)

    def before(self, record: Record) -> str:
        """For the note of fresh work: the names of the purges that would otherwise cover it.

        Whoever signs it, since it may be signed anew.
        """
        self.refresh([record.namespace])
        named = (purge for purge in self._list(record.namespace) if purge.name)
        return " ".join(p.name for p in named if replace(p.reach, signers=()).matches(record, None))

    def forbids_sending(self, signed: SignedRecord, store: Shelf, index: Shelf | None) -> bool:
        """By the store's own list, read through the caller's tiers. Raises `StoreError`."""
        with self._checking():
            if (asked_at := time.monotonic()) >= self._store_due:
                with suppress(UnknownPurgesError):
                    is_first, purges = not self._store_due, read_list(store) or []
                    if index and (is_first or purges != self._list(store.namespace)):
                        purges = mirror(store, index)
                    self._adopt(store.namespace, purges, asked_at)
                self._store_due = time.monotonic() + FRESH_SECONDS
        return any(purge.covers(signed) for purge in self._list(store.namespace))

    def _fetch(self, shelf: Shelf, namespaces: Sequence[str], due_at: dict[str, float]) -> None:
        asked_at = time.monotonic()

        def fetch(namespace: str) -> None:
            with suppress(StoreError):
                with suppress(UnknownPurgesError):
                    purges = read_list(shelf.within(namespace))
                    if purges is not None or shelf is self._store:
                        self._adopt(namespace, purges or [], asked_at)
                due_at[namespace] = asked_at + FRESH_SECONDS

        due = [each for each in namespaces if asked_at >= due_at.get(each, 0)]
        others = [start(partial(fetch, namespace)) for namespace in due[1:]]
        if due:
            fetch(due[0])
        for other in others:
            other.result()

    def _adopt(self, namespace: str, purges: list[Purge], asked_at: float) -> None:
        if asked_at + FRESH_SECONDS < self._due.get(namespace, 0):  # another thread's is newer
            return
        local, place = self._local.within(namespace), self._place
        if purges != self._list(namespace) or (purges and namespace not in self._due):
            with suppress(StoreError):
                local.tier.put(local.name(FOLDER + place), encode(purges))
        self._known[place, namespace] = purges
        self._due[namespace] = self._index_due[namespace] = asked_at + FRESH_SECONDS

    @property
    def _place(self) -> str:
        return self._identity.known or self._identity.spelling

    def _list(self, namespace: str) -> list[Purge]:
        """Until a shared tier has answered, it is the list that this host saw last."""
        if (self._place, namespace) not in self._known:
            self._known.setdefault((self._place, namespace), self._kept(namespace))
        return self._known[self._place, namespace]

    def _kept(self, namespace: str) -> list[Purge]:
        """With none for this store, those of all stores: it may be one of them, spelt anew."""
        local, kept = self._local.within(namespace), []
        with suppress(StoreError):
            names = [each.name for each in local.tier.store.list(local.name(FOLDER))]
            for name in [own] if (own := local.name(FOLDER + self._place)) in names else names:
                kept += decode(local.tier.get(name, MAX_LIST_BYTES) or b"") or []
        return kept
