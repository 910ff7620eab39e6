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
from .._format.record import MAX_RECORD_BYTES
from .._stores.guarded import BACKGROUND
from .._stores.local import LocalStore
from .._tiers.tiers import Tiers
from .upload import Upload


class Outbox:
    """The uploads that wait on this host's disk. A fault of that disk makes it seem empty."""

    def __init__(self, tiers: Tiers, run: str) -> None:
        self._local, self._identity, self._run = tiers.local, tiers.identity, run
        self._url = tiers.store.backend.url
        self.is_left_to_others = False
        """If so, this process sees nothing waiting, and so sends only what it made."""

    def add(self, upload: Upload) -> Upload:
        """Write an upload's record to the outbox, and return the upload with its name there."""
        folder = self._folder(self._identity.known or self._identity.spelling)
        name = f"{folder}{self._run}/{upload.id}"
        with suppress(StoreError):
            self._local.guarded.put(name, upload.signed.data)
        return replace(upload, outbox_name=name)

    def remove(self, upload: Upload) -> None:
        """Take an upload out of the outbox, if it is in it."""
        if upload.outbox_name:
            with suppress(StoreError):
                self._local.backend.delete(upload.outbox_name)

    def seems_sent(self, upload: Upload) -> bool:
        """Whether another process seems to have sent it: it left the outbox, and is whole on disk.

        Trimming can cause that too, so the process that made an entry never asks.
        """
        with suppress(StoreError):
            is_gone = self._local.backend.size(upload.outbox_name, 1) is None
            return is_gone and self._local.is_whole(upload.signed, by_size=True)
        return False

    def of_this_run(self) -> Iterator[Upload]:
        """Yield what this program's processes have left unsent."""
        for store in filter(None, (self._identity.known, self._identity.spelling)):
            yield from self._read(f"{self._folder(store)}{self._run}/")

    def backlog(self) -> Iterator[Upload]:
        """Yield what other programs have left unsent for this store. May ask the store its id."""
        self._remove_empty_folders()
        if not any(self._names(".outbox/")):
            return
        if store_id := self._identity.find(BACKGROUND):
            yield from self._read(self._folder(store_id), store_id, skipped=self._run)
        # Uploads that release 0.1.0 queued name their destination by its URL.
        for store in (self._identity.spelling, self._url):
            yield from self._read(self._folder(store), skipped=self._run)

    def _remove_empty_folders(self) -> None:
        """Remove the folders of other runs that have nothing left to send."""
        assert isinstance(self._local.backend, LocalStore)
        for folder in (self._local.backend.root / ".outbox").glob("*/*/"):
            if folder.name != self._run:
                with suppress(OSError):
                    folder.rmdir()

    def _folder(self, store: str) -> str:
        """The outbox's folder for a store and this host's namespace."""
        destination = f"{store} {self._local.namespace}"
        return f".outbox/{hashlib.sha256(destination.encode()).hexdigest()[:16]}/"

    def _names(self, folder: str) -> Iterator[str]:
        if not self.is_left_to_others:
            with suppress(StoreError):
                yield from (listed.name for listed in self._local.backend.list(folder))

    def _read(self, folder: str, store_id: str = "", skipped: str = "") -> Iterator[Upload]:
        """Yield the trusted records below a folder as uploads, except the run `skipped`."""
        for name in self._names(folder):
            if name.split("/")[2] != skipped:
                with suppress(EntryError, StoreError):  # another writer's, or damaged
                    data = self._local.guarded.get(name, MAX_RECORD_BYTES + 1)
                    signed = self._local.trusted.verify(data or b"")
                    if signed.record.namespace == self._local.namespace:
                        yield Upload(signed, from_outbox=True, outbox_name=name, store_id=store_id)
