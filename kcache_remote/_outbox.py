"""Records that wait for upload, kept in the local tier so that they outlive an outage or a kill."""

import hashlib
from collections.abc import Iterator
from contextlib import suppress

from ._errors import EntryError, StoreError
from ._record import MAX_RECORD_BYTES, SignedRecord, verify
from ._shelves import Shelves


class Outbox:
    """One for each store and namespace: what was meant for one is never sent to another."""

    def __init__(self, shelves: Shelves) -> None:
        self._local = shelves.local
        destination = f"{shelves.store.tier.store.url} {shelves.store.namespace}"
        self._folder = f".outbox/{hashlib.sha256(destination.encode()).hexdigest()[:16]}/"
        self.is_left_to_others = False
        """If so, this process sees nothing waiting, and so sends only what it made."""

    def add(self, signed: SignedRecord) -> None:
        with suppress(StoreError):
            self._local.tier.put(self._folder + signed.id, signed.data)

    def remove(self, signed: SignedRecord) -> None:
        with suppress(StoreError):
            self._local.tier.store.delete(self._folder + signed.id)

    def seems_sent(self, signed: SignedRecord) -> bool:
        """It has left, and its blobs have not. Trimming can do that too, so a maker never asks."""
        with suppress(StoreError):
            is_gone = self._local.tier.store.get(self._folder + signed.id, 1) is None
            return is_gone and self._local.is_whole(signed)
        return False

    def __iter__(self) -> Iterator[SignedRecord]:
        if self.is_left_to_others:
            return
        with suppress(StoreError):
            for listed in self._local.tier.store.list(self._folder):
                data = self._local.tier.get(listed.name, MAX_RECORD_BYTES + 1)
                with suppress(EntryError):  # another writer's, or damaged: trimming removes it
                    signed = verify(data or b"", self._local.trusted)
                    if signed.record.namespace == self._local.namespace:
                        yield signed
