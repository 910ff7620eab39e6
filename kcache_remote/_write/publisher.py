"""Sends one upload: the blobs, then the record, then the index's copies."""

import threading
from contextlib import suppress
from dataclasses import replace
from functools import partial

from .._base.errors import EntryError, KcacheError, StoreError
from .._base.forks import PerProcess
from .._events.journal import Event, Journal, Outcome
from .._format.blobs import BlobRef
from .._format.key import Policy
from .._format.record import SignedRecord
from .._stores.guarded import BEST_EFFORT
from .._tiers.tier import Tier
from .._tiers.tiers import Tiers
from .upload import Upload

_CONFIRM_ID_SECONDS = 300.0
_PURGED = (
    "entries that waited for upload were dropped, since a purge covers what this host made "
    "before it had heard of it. They will be compiled again."
)


class OtherStoreError(KcacheError):
    """The address now leads to another store than the one that an upload was queued for."""


class Publisher:
    """Writes uploads to the shared tiers, on whichever thread calls it."""

    def __init__(self, tiers: Tiers, journal: Journal) -> None:
        self._tiers, self._journal = tiers, journal
        self._store_id, self._confirm_at = "", 0.0
        self._confirming = PerProcess(threading.Lock)

    def publish(self, upload: Upload) -> None:
        """Leave the shared tiers with a whole, trusted entry: this one, or a rival that came first.

        Raises `StoreError` if the store failed, `EntryError` if the upload can never succeed, and
        `OtherStoreError` if it is not meant for this store.
        """
        record = upload.signed.record
        if record.namespace != self._tiers.store.namespace:
            return
        if upload.store_id not in (self._confirmed_store_id(), ""):
            raise OtherStoreError
        if self._is_withdrawn(upload.signed):
            if upload.outbox_name and upload.id not in self._tiers.rejected:
                self._journal.warn_once("purged", _PURGED)
            return
        stored = upload if upload.in_store else self._place_in_store(upload)
        if stored.id != upload.id and record.key.kind.policy is Policy.CHOICE:
            self._copy(stored, self._tiers.local)
        if self._tiers.index and record.key.kind.policy is not Policy.STATE:
            self._copy(stored, self._tiers.index)

    def _place_in_store(self, upload: Upload) -> Upload:
        """Write an entry to the store, unless a rival outranks it. Returns the one there."""
        signed, store = upload.signed, self._tiers.store

        def keeps(rival: SignedRecord) -> bool:
            return store.outranks(rival, signed, self._is_withdrawn, by_size=upload.was_hit)

        if rival := store.place(signed, keeps=keeps, blobs=partial(self._blob, upload)):
            # Pass on the store's copy even for the same id: it may have been signed anew since.
            return replace(upload, signed=rival)
        key, size = signed.record.key, len(signed.data) + sum(b.size for b in signed.record.blobs)
        self._journal.record(
            Event(Outcome.WRITE, key.kind.name, key.digest, store.label, size=size)
        )
        return upload

    def _copy(self, stored: Upload, tier: Tier) -> None:
        """Copy what the store has to a nearer tier. A fault is not raised: it costs only speed."""
        signed = stored.signed

        def keeps(rival: SignedRecord) -> bool:
            is_current = rival.data == signed.data or rival.record.supersedes(signed)
            return is_current and tier.is_whole(rival, by_size=stored.was_hit)

        with suppress(StoreError, EntryError):
            tier.place(signed, keeps=keeps, blobs=partial(self._blob, stored))

    def _confirmed_store_id(self) -> str:
        """The store's id. Every few minutes it asks the store again, and registers the index."""
        with self._confirming():
            if self._tiers.clock.monotonic() >= self._confirm_at:
                self._store_id = self._tiers.identity.confirm()
                self._tiers.register_index(BEST_EFFORT)  # it may not write outside its namespace
                self._confirm_at = self._tiers.clock.monotonic() + _CONFIRM_ID_SECONDS
            return self._store_id

    def _is_withdrawn(self, signed: SignedRecord) -> bool:
        """Whether a purge covers the record, or this process has rejected it."""
        return self._tiers.purges.forbids_sending(signed) or signed.id in self._tiers.rejected

    def _blob(self, upload: Upload, ref: BlobRef) -> bytes:
        """Get a blob to send: from memory, the local tier, or else the store."""
        if ref in upload.blobs_in_memory:
            return upload.blobs_in_memory[ref]
        with suppress(StoreError, EntryError):
            return self._tiers.local.blob(ref)
        return self._tiers.store.blob(ref)
