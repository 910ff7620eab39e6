"""Turns an entry into a signed record and its blobs, ready to be sent."""

import platform
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass

from . import _links
from ._blobs import BlobRef, check_listing, pack
from ._entry import Entry
from ._errors import EntryError, StoreError
from ._key import Key, Policy
from ._publisher import Upload
from ._purges import FRESH_SECONDS
from ._record import ANY_OLDER, Record, SignedRecord, sign
from ._settings import Settings
from ._shelf import Shelf


@dataclass(frozen=True)
class Packer:
    settings: Settings
    local: Shelf
    explain: Callable[[Key], Mapping[str, str]]
    """Gives the notes that `kcache explain` compares."""

    def kept(self, key: Key, variant: str) -> SignedRecord | None:
        """The local tier's whole copy, which saves packing the files again."""
        with suppress(StoreError):
            for held in self.local.records(key):
                if isinstance(held, SignedRecord) and held.record.variant == variant:
                    return held if self.local.is_whole(held) else None
        return None

    def sign(self, key: Key, entry: Entry, earlier: SignedRecord | None) -> Upload:
        """Fresh work, to replace the `earlier` record. New state replaces any older."""
        if key.kind.policy is Policy.STATE:
            return self._sign(key, entry, replaces=ANY_OLDER)
        if earlier:
            return self._sign(key, entry, replaces=earlier.id, ancestors=earlier.record.lineage)
        return self._sign(key, entry)

    def sign_found(self, key: Key, entry: Entry) -> Upload:
        """Older work, dated before any purge that this process has not heard of yet."""
        return self._sign(key, entry, age=FRESH_SECONDS)

    def _sign(
        self,
        key: Key,
        entry: Entry,
        *,
        replaces: str = "",
        ancestors: tuple[str, ...] = (),
        age: float = 0.0,
    ) -> Upload:
        """Pack and sign an entry, and keep it in the local tier if there is room."""
        assert self.settings.signing_key is not None
        sizes = {name: len(content) for name, content in entry.files.items()}
        check_listing(sizes)
        fits = sum(sizes.values()) < self.settings.dir_size // 2
        refs, held_blobs = [], {}
        for blob in pack(entry.files):
            refs.append(ref := BlobRef.of(blob))
            held_blobs[ref] = blob
            if fits:
                with suppress(StoreError):
                    self.local.put_blob(ref, blob)
                    del held_blobs[ref]
        notes = {"host": platform.node(), **self.explain(key), **entry.notes}
        if entry.links:
            notes[_links.NOTE] = _links.encode(entry.links)
        record = Record(
            namespace=self.settings.namespace,
            key=key,
            variant=entry.variant,
            files=tuple(sizes.items()),
            blobs=tuple(refs),
            compile_seconds=entry.compile_seconds,
            created=time.time() - age,
            replaces=replaces,
            notes=notes,
            ancestors=ancestors,
        )
        signed = sign(record, self.settings.signing_key)
        if not held_blobs:
            with suppress(StoreError, EntryError):
                self.local.place(signed)
        return Upload(signed, held_blobs)
