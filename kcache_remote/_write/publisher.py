"""The way of a write: the blobs, then the record, then the index."""

import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from .._base.errors import EntryError, KcacheError, StoreError
from .._base.forks import PerProcess
from .._events.journal import Event, Journal, Outcome
from .._format.blobs import BlobRef
from .._format.key import Policy
from .._format.record import SignedRecord
from .._tiers.known_indexes import register
from .._tiers.tier import Shelf
from .._tiers.tiers import Shelves

_CHECK_SECONDS = 300.0
_PURGED = (
    "entries that waited for upload were dropped, since a purge covers what this host made "
    "before it had heard of it. They will be compiled again."
)


@dataclass(frozen=True)
class Upload:
    signed: SignedRecord
    held_blobs: Mapping[BlobRef, bytes] = field(default_factory=dict)
    """Those that the local tier could not keep."""
    in_store: bool = False
    """It was just read from the store, so only the index can lack it."""
    from_outbox: bool = False
    """Another process made it, and any may be sending it too."""
    is_kept: bool = False
    """It was a hit on this host, so the store most likely has it and nothing is downloaded."""
    place: str = ""
    """Its name in the outbox."""
    store_id: str = ""
    """Of the store that it was queued for, if another program did that."""


class OtherStoreError(KcacheError):
    """The address now leads to another store than the one that an upload was queued for."""


@dataclass
class Publisher:
    shelves: Shelves
    journal: Journal
    _store_id: str = ""
    _next_check: float = 0.0
    _checking: PerProcess[threading.Lock] = field(
        default_factory=lambda: PerProcess(threading.Lock)
    )

    def publish(self, upload: Upload) -> None:
        """Leave the shared tiers with a whole, trusted entry: this one, or a rival that came first.

        Raises `StoreError` if the store failed, and `EntryError` if the upload can never succeed.
        """
        signed, store = upload.signed, self.shelves.store
        record = signed.record
        if record.namespace != store.namespace:
            return
        if upload.store_id not in (self._checked_id(), ""):
            raise OtherStoreError
        if self._is_withdrawn(signed):
            if upload.place and signed.id not in self.shelves.unusable:
                self.journal.warn_once("purged", _PURGED)
            return
        blob = partial(self._blob, upload)
        if not upload.in_store:
            rival = store.place(signed, keeps=partial(self._outranks, upload), blobs=blob)
            if rival is None:
                size = len(signed.data) + sum(ref.size for ref in record.blobs)
                key = record.key
                self.journal.record(
                    Event(Outcome.WRITE, key.kind.name, key.digest, store.label, size=size)
                )
            elif rival.id == signed.id:  # perhaps signed anew, with a key that will outlast ours
                upload = Upload(rival, upload.held_blobs, is_kept=upload.is_kept)
            else:
                upload = Upload(rival, is_kept=upload.is_kept)
                if record.key.kind.policy is Policy.CHOICE:
                    self._copy(upload, self.shelves.local)
        if self.shelves.index and record.key.kind.policy is not Policy.STATE:
            self._copy(upload, self.shelves.index)

    def _checked_id(self) -> str:
        """Also introduces the store and the index to each other."""
        with self._checking():
            if time.monotonic() >= self._next_check:
                self._store_id = self.shelves.identity.confirm()
                if index := self.shelves.index:
                    with suppress(StoreError):  # its rights may end at its namespace
                        register(self.shelves.store.tier.apart(), index.tier)
                    with suppress(StoreError):
                        self.shelves.identity.announce()
                self._next_check = time.monotonic() + _CHECK_SECONDS
            return self._store_id

    def _is_withdrawn(self, signed: SignedRecord) -> bool:
        shelves = self.shelves
        is_purged = shelves.purges.forbids_sending(signed, shelves.store, shelves.index)
        return is_purged or signed.id in shelves.unusable

    def _outranks(self, upload: Upload, rival: SignedRecord) -> bool:
        """A rival stays only if a reader would accept it, so every writer repairs what it finds."""
        if upload.signed.record.supersedes(rival) or self._is_withdrawn(rival):
            return False
        return _is_whole(self.shelves.store, rival, upload)

    def _copy(self, upload: Upload, shelf: Shelf) -> None:
        """The store has the entry, so a copy that fails costs only speed."""
        signed = upload.signed

        def keeps(rival: SignedRecord) -> bool:
            is_current = rival.data == signed.data or rival.record.supersedes(signed)
            return is_current and _is_whole(shelf, rival, upload)

        with suppress(StoreError, EntryError):
            shelf.place(signed, keeps=keeps, blobs=partial(self._blob, upload))

    def _blob(self, upload: Upload, ref: BlobRef) -> bytes:
        if ref in upload.held_blobs:
            return upload.held_blobs[ref]
        with suppress(StoreError, EntryError):
            return self.shelves.local.blob(ref)
        return self.shelves.store.blob(ref)


def _is_whole(shelf: Shelf, rival: SignedRecord, upload: Upload) -> bool:
    return shelf.has_blobs(rival) if upload.is_kept else shelf.is_whole(rival)
