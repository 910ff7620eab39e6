"""Records that wait for upload, kept in the local tier so that they outlive an outage or a kill.

    .outbox/DESTINATION/RUN/RECORD-ID

The destination is a digest of the namespace and the store's id, or its spelling while the id is not
known. So what was meant for one store is never sent to another.
"""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from .._base.errors import EntryError, StoreError
from .._format.record import MAX_RECORD_BYTES, verify
from .._stores.local import LocalStore
from .._tiers.tiers import Shelves
from .publisher import Upload


class Outbox:
    def __init__(self, shelves: Shelves, run: str) -> None:
        self._local, self._identity, self._run = shelves.local, shelves.identity, run
        self._url = shelves.store.tier.store.url
        self.is_left_to_others = False
        """If so, this process sees nothing waiting, and so sends only what it made."""

    def add(self, upload: Upload) -> Upload:
        """Returns it with its place here."""
        folder = self._folder(self._identity.known or self._identity.spelling)
        name = f"{folder}{self._run}/{upload.signed.id}"
        with suppress(StoreError):
            self._local.tier.put(name, upload.signed.data)
        return replace(upload, place=name)

    def remove(self, upload: Upload) -> None:
        if upload.place:
            with suppress(StoreError):
                self._local.tier.store.delete(upload.place)

    def seems_sent(self, upload: Upload) -> bool:
        """Whether it is out of the outbox and still whole on disk, which trimming can cause too."""
        with suppress(StoreError):
            is_gone = self._local.tier.store.size(upload.place, 1) is None
            return is_gone and self._local.has_blobs(upload.signed)
        return False

    def of_this_run(self) -> Iterator[Upload]:
        """What this program's processes have left."""
        for store in filter(None, (self._identity.known, self._identity.spelling)):
            yield from self._read(f"{self._folder(store)}{self._run}/")

    def backlog(self) -> Iterator[Upload]:
        """What other programs have left, read only as it is asked for. May ask the store its id."""
        self._remove_empty_folders()
        if not any(self._names(".outbox/")):
            return
        if store_id := self._identity.find(hurried=False):
            yield from self._read(self._folder(store_id), store_id, skipped=self._run)
        # Release 0.1.0 named the destination by its URL.
        for store in (self._identity.spelling, self._url):
            yield from self._read(self._folder(store), skipped=self._run)

    def _remove_empty_folders(self) -> None:
        """Each run would otherwise leave one."""
        local = self._local.tier.store
        assert isinstance(local, LocalStore)
        for folder in (local.root / ".outbox").glob("*/*/"):
            if folder.name != self._run:
                with suppress(OSError):
                    folder.rmdir()

    def _folder(self, store: str) -> str:
        destination = f"{store} {self._local.namespace}"
        return f".outbox/{hashlib.sha256(destination.encode()).hexdigest()[:16]}/"

    def _names(self, folder: str) -> Iterator[str]:
        if not self.is_left_to_others:
            with suppress(StoreError):
                yield from (listed.name for listed in self._local.tier.store.list(folder))

    def _read(self, folder: str, store_id: str = "", skipped: str = "") -> Iterator[Upload]:
        for name in self._names(folder):
            if name.split("/")[2] != skipped:
                with suppress(EntryError, StoreError):  # another writer's, or damaged
                    data = self._local.tier.get(name, MAX_RECORD_BYTES + 1)
                    signed = verify(data or b"", self._local.trusted)
                    if signed.record.namespace == self._local.namespace:
                        yield Upload(signed, from_outbox=True, place=name, store_id=store_id)
