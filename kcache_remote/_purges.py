"""What was purged, so that no tier serves it and no writer sends it again.

    NAMESPACE/purges/all    the list that hosts read: in the store, the index and the local tier
    NAMESPACE/purges/ID     one purge, in the store. The list is built from these

The list is not signed. It can only cause misses, as can anyone who is able to write it.
"""

import json
import threading
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, fields
from functools import partial
from typing import Any

from ._deadline import start
from ._errors import Fault, KcacheError, StoreError
from ._key import Key
from ._per_process import PerProcess
from ._record import SignedRecord
from ._selection import Selection
from ._shelf import Shelf

FOLDER, LIST = "purges/", "purges/all"
MAX_LIST_BYTES = 1 << 20
FRESH_SECONDS = 300.0
_FORMAT = 1


class UnknownPurgesError(KcacheError):
    """A tier answered, but did not give its list."""


@dataclass(frozen=True)
class Purge:
    selection: Selection
    """It ends at the time of the purge, so that what is compiled afterwards is served."""
    ids: tuple[str, ...] = ()
    """Records that were dated later still, by a writer whose clock ran ahead."""

    def covers(self, signed: SignedRecord) -> bool:
        return self.selection.matches(signed.record, signed.signer) or (
            bool(self.ids) and signed.id in self.ids
        )


def encode(purges: Iterable[Purge]) -> bytes:
    items = [asdict(purge.selection) | {"ids": purge.ids} for purge in purges]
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
    return Purge(Selection(**conditions), tuple(map(str, item.get("ids", ()))))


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
        self, local: Shelf, index: Shelf | None, store: Shelf, namespaces: Sequence[str]
    ) -> None:
        self._local, self._index, self._store = local, index, store
        self._namespaces = namespaces
        self._known: dict[str, list[Purge]] = {}
        self._due: dict[str, float] = {}
        self._index_due: dict[str, float] = {}
        self._mirror_due = 0.0
        self._reading, self._mirroring = PerProcess(threading.Lock), PerProcess(threading.Lock)

    def refresh(self, needed: Sequence[str] = ()) -> None:
        """One round trip if the lists are due, and another if the index lacks a needed one."""
        with self._reading():
            if self._index:
                self._fetch(self._index, self._namespaces, self._index_due)
            self._fetch(self._store, needed if self._index else self._namespaces, self._due)

    def covers(self, signed: SignedRecord, *, from_index: bool = False) -> bool:
        """A purge clears the index, so for its records the store need not be asked."""
        namespace = signed.record.namespace
        self.refresh([] if from_index else [namespace])
        return any(purge.covers(signed) for purge in self._list(namespace))

    def may_cover(self, key: Key) -> bool:
        """Whether work of unknown age and origin, as in a compiler's disk cache, may be purged."""
        self.refresh(self._namespaces)
        if any(time.monotonic() >= self._due.get(namespace, 0) for namespace in self._namespaces):
            return True  # no shared tier answered, and a later run can still share it
        purges = (purge for namespace in self._namespaces for purge in self._list(namespace))
        return any(purge.selection.admits(key) for purge in purges)

    def forbids_sending(self, signed: SignedRecord, store: Shelf, index: Shelf | None) -> bool:
        """By the store's own list, read through the caller's tiers. Raises `StoreError`."""
        with self._mirroring():
            if time.monotonic() >= self._mirror_due:
                with suppress(UnknownPurgesError):
                    self._adopt(store.namespace, mirror(store, index))
                self._mirror_due = time.monotonic() + FRESH_SECONDS
        return any(purge.covers(signed) for purge in self._list(store.namespace))

    def _fetch(self, shelf: Shelf, namespaces: Sequence[str], due_at: dict[str, float]) -> None:
        def fetch(namespace: str) -> None:
            with suppress(StoreError):
                with suppress(UnknownPurgesError):
                    purges = read_list(shelf.within(namespace))
                    if purges is not None or shelf is self._store:
                        self._adopt(namespace, purges or [])
                due_at[namespace] = time.monotonic() + FRESH_SECONDS

        due = [each for each in namespaces if time.monotonic() >= due_at.get(each, 0)]
        others = [start(partial(fetch, namespace)) for namespace in due[1:]]
        if due:
            fetch(due[0])
        for other in others:
            other.result()

    def _adopt(self, namespace: str, purges: list[Purge]) -> None:
        if purges != self._list(namespace):
            local = self._local.within(namespace)
            with suppress(StoreError):
                local.tier.put(local.name(LIST), encode(purges))
        self._known[namespace] = purges
        self._due[namespace] = self._index_due[namespace] = time.monotonic() + FRESH_SECONDS

    def _list(self, namespace: str) -> list[Purge]:
        """Until a shared tier has answered, it is the list that this host saw last."""
        if namespace not in self._known:
            kept, local = None, self._local.within(namespace)
            with suppress(StoreError):
                kept = decode(local.tier.get(local.name(LIST), MAX_LIST_BYTES) or b"")
            self._known.setdefault(namespace, kept or [])
        return self._known[namespace]
