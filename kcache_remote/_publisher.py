"""The way of a write: the blobs, then the record, then the index."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from ._blobs import BlobRef
from ._errors import EntryError, StoreError
from ._journal import Event, Journal, Outcome
from ._key import Policy
from ._record import SignedRecord
from ._shelf import Shelf
from ._shelves import Shelves


@dataclass(frozen=True)
class Upload:
    signed: SignedRecord
    held_blobs: Mapping[BlobRef, bytes] = field(default_factory=dict)
    """Those that the local tier could not keep."""
    in_store: bool = False
    """It was just read from the store, so only the index can lack it."""
    from_outbox: bool = False
    """Another process made it, and any may be sending it too."""


@dataclass(frozen=True)
class Publisher:
    shelves: Shelves
    journal: Journal

    def publish(self, upload: Upload) -> None:
        """Leave the shared tiers with a whole, trusted entry: this one, or a rival that came first.

        Raises `StoreError` if the store failed, and `EntryError` if the upload can never succeed.
        """
        signed, store = upload.signed, self.shelves.store
        record = signed.record
        if record.namespace != store.namespace or self._is_withdrawn(signed):
            return
        blob = partial(self._blob, upload)
        if not upload.in_store:
            rival = store.place(signed, keeps=partial(self._outranks, signed), blobs=blob)
            if rival is None:
                size = len(signed.data) + sum(ref.size for ref in record.blobs)
                key = record.key
                self.journal.record(
                    Event(Outcome.WRITE, key.kind.name, key.digest, store.label, size=size)
                )
            elif rival.id == signed.id:  # perhaps signed anew, with a key that will outlast ours
                upload = Upload(rival, upload.held_blobs)
            else:
                upload = Upload(rival)
                if record.key.kind.policy is Policy.CHOICE:
                    self._copy(upload, self.shelves.local)
        if self.shelves.index and record.key.kind.policy is not Policy.STATE:
            self._copy(upload, self.shelves.index)

    def _is_withdrawn(self, signed: SignedRecord) -> bool:
        shelves = self.shelves
        is_purged = shelves.purges.forbids_sending(signed, shelves.store, shelves.index)
        return is_purged or signed.id in shelves.unusable

    def _outranks(self, signed: SignedRecord, rival: SignedRecord) -> bool:
        """A rival stays only if a reader would accept it, so every writer repairs what it finds."""
        if signed.record.supersedes(rival) or self._is_withdrawn(rival):
            return False
        return self.shelves.store.is_whole(rival)

    def _copy(self, upload: Upload, shelf: Shelf) -> None:
        """The store has the entry, so a copy that fails costs only speed."""
        signed = upload.signed

        def keeps(rival: SignedRecord) -> bool:
            is_current = rival.data == signed.data or rival.record.supersedes(signed)
            return is_current and shelf.is_whole(rival)

        with suppress(StoreError, EntryError):
            shelf.place(signed, keeps=keeps, blobs=partial(self._blob, upload))

    def _blob(self, upload: Upload, ref: BlobRef) -> bytes:
        if ref in upload.held_blobs:
            return upload.held_blobs[ref]
        with suppress(StoreError, EntryError):
            return self.shelves.local.blob(ref)
        return self.shelves.store.blob(ref)
