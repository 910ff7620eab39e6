"""Keeps a process's list of purges current, so that it neither serves nor sends what was purged.

NAMESPACE/purges/all    the list that hosts read, in the store and the index
NAMESPACE/purges/ID     one purge, in the store. The list is built from these
NAMESPACE/purges/STORE  in the local tier: the list that this host saw last for that store
"""

import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from .._base.errors import Fault, KcacheError, StoreError
from .._base.forks import PerProcess
from .._base.threads import parallel_map
from .._format.key import Key
from .._format.purge_list import MAX_LIST_BYTES, Purge, decode_purges, encode_purges
from .._format.record import Record, SignedRecord
from .._stores.guarded import BACKGROUND, FOREGROUND, Priority
from .identity import Identity
from .tier import Tier

FOLDER, LIST = "purges/", "purges/all"
FRESH_SECONDS = 3.0
"""No process goes by an older list while a shared tier answers. A purge waits this long."""


class UnknownPurgesError(KcacheError):
    """A tier answered, but did not give its list."""


def read_list(tier: Tier, priority: Priority = BACKGROUND) -> list[Purge] | None:
    """Read a tier's list of purges. None if it has no list.

    A forbidden or damaged one is reported, and raises `UnknownPurgesError`: to take it for an
    empty one would bring back all that was purged.
    """
    try:
        data = tier.guarded.read(
            lambda: tier.backend.get(tier.name(LIST), MAX_LIST_BYTES), priority
        )
    except StoreError as fault:
        if fault.reason is Fault.FORBIDDEN:
            raise UnknownPurgesError(fault.detail) from fault
        raise
    if data is None:
        return None
    if (purges := decode_purges(data)) is None:
        damage = StoreError(Fault.FAILED, "its list of purges is damaged: run `kcache reindex`")
        tier.guarded.on_fault(tier.backend, damage)
        raise UnknownPurgesError(damage.detail)
    return purges


def copy_list(
    store: Tier, index: Tier | None, index_priority: Priority = BACKGROUND
) -> list[Purge]:
    """Copy the store's list to the index, and return it.

    An empty one is copied too, so that readers need not ask both tiers.
    """
    purges = read_list(store) or []
    while index:
        try:
            index.guarded.put(index.name(LIST), encode_purges(purges), index_priority)
        except StoreError:
            break
        copied, purges = purges, read_list(store) or []
        if copied == purges:  # or else a purge came between, and its copy may be overwritten
            break
    return purges


class Purges:
    """The purges that a process knows of. It reads them again once they are `FRESH_SECONDS` old."""

    def __init__(
        self,
        local: Tier,
        index: Tier | None,
        store: Tier,
        namespaces: Sequence[str],
        identity: Identity,
    ) -> None:
        self._local, self._index, self._store = local, index, store
        self._namespaces, self._identity = namespaces, identity
        self._clock = store.guarded.clock
        self._lists: dict[tuple[str, str], list[Purge]] = {}
        """By the store's id and the namespace."""
        self._fresh_until: dict[str, float] = {}
        self._index_due: dict[str, float] = {}
        """By namespace, when to ask the index again, whether or not it had a list."""
        self._upload_check_due = 0.0
        self._reading, self._checking = PerProcess(threading.Lock), PerProcess(threading.Lock)

    def refresh(self, needed: Sequence[str] = ()) -> None:
        """Read the lists that are due, in one round trip to the nearest shared tier.

        For those of the `needed` namespaces that the index has no list of, the store is asked.
        """
        with self._reading():
            self._identity.find(FOREGROUND)
            if self._index:
                self._fetch(self._index, self._namespaces, self._index_due)
            self._fetch(self._store, needed if self._index else self._namespaces, self._fresh_until)

    def covers(self, signed: SignedRecord) -> bool:
        """Whether a record that a lookup has found was purged."""
        namespace = signed.record.namespace
        self.refresh([namespace])
        return any(purge.covers(signed) for purge in self._list(namespace))

    def may_cover(self, key: Key) -> bool:
        """Whether work of unknown age and origin, as in a compiler's disk cache, may be purged."""
        asked_at = self._clock.monotonic()
        self.refresh(self._namespaces)
        if any(asked_at >= self._fresh_until.get(each, 0) for each in self._namespaces):
            return True  # no shared tier answered, and a later run can still share it
        purges = (purge for namespace in self._namespaces for purge in self._list(namespace))
        return any(purge.selection.admits(key) for purge in purges)

    def names_before(self, record: Record) -> str:
        """The names of the purges that would cover this fresh record, unless its note lists them.

        Purges of any signer count, since the record may be signed anew.
        """
        self.refresh([record.namespace])
        named = (purge for purge in self._list(record.namespace) if purge.name)
        return " ".join(p.name for p in named if replace(p.reach, signers=()).matches(record, None))

    def forbids_sending(self, signed: SignedRecord) -> bool:
        """Whether a record that is to be uploaded was purged. Raises `StoreError`.

        It goes by the store's own list, and copies that to the index if it has changed.
        """
        store = self._store
        with self._checking():
            if (asked_at := self._clock.monotonic()) >= self._upload_check_due:
                with suppress(UnknownPurgesError):
                    is_first, purges = not self._upload_check_due, read_list(store) or []
                    if self._index and (is_first or purges != self._list(store.namespace)):
                        purges = copy_list(store, self._index)
                    self._adopt(store.namespace, purges, asked_at)
                self._upload_check_due = self._clock.monotonic() + FRESH_SECONDS
        return any(purge.covers(signed) for purge in self._list(store.namespace))

    def _fetch(self, tier: Tier, namespaces: Sequence[str], due_at: dict[str, float]) -> None:
        """Read one tier's lists side by side, for the namespaces that are due."""
        asked_at = self._clock.monotonic()

        def fetch(namespace: str) -> None:
            with suppress(StoreError):
                with suppress(UnknownPurgesError):
                    purges = read_list(tier.within(namespace), FOREGROUND)
                    if purges is not None or tier is self._store:
                        self._adopt(namespace, purges or [], asked_at)
                due_at[namespace] = asked_at + FRESH_SECONDS

        if due := [each for each in namespaces if asked_at >= due_at.get(each, 0)]:
            list(parallel_map(fetch, due))

    def _adopt(self, namespace: str, purges: list[Purge], asked_at: float) -> None:
        """Go by a list that was just read, and keep it on disk, unless a newer one is known."""
        if asked_at + FRESH_SECONDS < self._fresh_until.get(namespace, 0):
            return
        local, store_id = self._local.within(namespace), self._store_id
        if purges != self._list(namespace) or (purges and namespace not in self._fresh_until):
            with suppress(StoreError):
                local.guarded.put(local.name(FOLDER + store_id), encode_purges(purges))
        self._lists[store_id, namespace] = purges
        self._fresh_until[namespace] = self._index_due[namespace] = asked_at + FRESH_SECONDS

    @property
    def _store_id(self) -> str:
        return self._identity.known or self._identity.spelling

    def _list(self, namespace: str) -> list[Purge]:
        """A namespace's purges. Until a shared tier has answered, those that this host saw last."""
        if (self._store_id, namespace) not in self._lists:
            self._lists.setdefault((self._store_id, namespace), self._read_from_disk(namespace))
        return self._lists[self._store_id, namespace]

    def _read_from_disk(self, namespace: str) -> list[Purge]:
        """The list that the local tier has for this store.

        Without one, the lists of all stores together: this may be one of them, spelt anew.
        """
        local, kept = self._local.within(namespace), []
        with suppress(StoreError):
            names = [each.name for each in local.backend.list(local.name(FOLDER))]
            for name in [own] if (own := local.name(FOLDER + self._store_id)) in names else names:
                kept += decode_purges(local.guarded.get(name, MAX_LIST_BYTES) or b"") or []
        return kept
