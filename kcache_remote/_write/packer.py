"""Turns an entry into a signed record and its blobs, ready to be sent."""

import platform
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

from .._base.errors import EntryError, StoreError
from .._config.settings import Settings
from .._format import links
from .._format.blobs import BlobRef, check_listing, pack
from .._format.entry import Entry
from .._format.key import Key, Policy
from .._format.record import ANY_OLDER, Record, SignedRecord, sign
from .._tiers.purges import AFTER_NOTE, Purges
from .._tiers.tier import Shelf
from .publisher import Upload


@dataclass(frozen=True)
class Packer:
    settings: Settings
    local: Shelf
    purges: Purges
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
            # A mended entry comes with the notes of the one that was read.
            carried = "host", earlier.record.notes.get("host")
            notes = {n: t for n, t in entry.notes.items() if (n, t) != carried}
            entry = replace(entry, notes=notes)
            return self._sign(key, entry, replaces=earlier.id, ancestors=earlier.record.lineage)
        return self._sign(key, entry)

    def sign_found(self, key: Key, entry: Entry) -> Upload:
        """Older work, which any purge of the last day covers."""
        return self._sign(key, entry, is_fresh=False)

    def _sign(
        self,
        key: Key,
        entry: Entry,
        *,
        replaces: str = "",
        ancestors: tuple[str, ...] = (),
        is_fresh: bool = True,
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
        notes.pop(AFTER_NOTE, None)
        if entry.links:
            notes[links.NOTE] = links.encode(entry.links)
        record = Record(
            namespace=self.settings.namespace,
            key=key,
            variant=entry.variant,
            files=tuple(sizes.items()),
            blobs=tuple(refs),
            compile_seconds=entry.compile_seconds,
            created=time.time(),
            replaces=replaces,
            notes=notes,
            ancestors=ancestors,
        )
        if is_fresh and (names := self.purges.before(record)):
            record = replace(record, notes=notes | {AFTER_NOTE: names})
        signed = sign(record, self.settings.signing_key)
        if not held_blobs:
            with suppress(StoreError, EntryError):
                self.local.place(signed)
        return Upload(signed, held_blobs)
