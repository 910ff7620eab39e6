"""Turns an entry into a signed record and its blobs, ready to be sent."""

import platform
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

from .._base.errors import EntryError, StoreError
from .._config.settings import Settings
from .._format.blobs import BlobRef, check_listing, pack
from .._format.entry import Entry
from .._format.key import Key, Policy
from .._format.links import LINKS_NOTE, encode_links
from .._format.purge_list import AFTER_NOTE
from .._format.record import ANY_OLDER, Record, SignedRecord, sign
from .._tiers.tiers import Tiers
from .upload import Upload


@dataclass(frozen=True)
class Packer:
    """Compresses and signs entries, and keeps them in the local tier if there is room."""

    settings: Settings
    tiers: Tiers
    notes_for_explain: Callable[[Key], Mapping[str, str]]

    def pack_fresh(self, key: Key, entry: Entry, earlier: SignedRecord | None) -> Upload:
        """Pack what was just compiled, to replace the `earlier` record. State replaces all."""
        if key.kind.policy is Policy.STATE:
            return self._pack(key, entry, replaces=ANY_OLDER)
        if earlier is None:
            return self._pack(key, entry)
        # An entry that was read and changed comes with its first writer's name.
        carried = "host", earlier.record.notes.get("host")
        entry = replace(entry, notes={n: t for n, t in entry.notes.items() if (n, t) != carried})
        return self._pack(key, entry, replaces=earlier.id, ancestors=earlier.record.lineage)

    def pack_found(self, key: Key, variant: str, read: Callable[[], Entry]) -> Upload | None:
        """Pack what the compiler's own disk cache had, or reuse the local tier's copy of it.

        None if a purge may cover it, since its age is not known.
        """
        if signed := self._local_copy(key, variant):
            return Upload(signed, was_hit=True)
        return None if self.tiers.purges.may_cover(key) else self._pack(key, read(), is_fresh=False)

    def _local_copy(self, key: Key, variant: str) -> SignedRecord | None:
        """The local tier's record for this variant, if all its blobs are there too."""
        with suppress(StoreError):
            for held in self.tiers.local.records(key):
                if isinstance(held, SignedRecord) and held.record.variant == variant:
                    return held if self.tiers.local.is_whole(held) else None
        return None

    def _pack(
        self,
        key: Key,
        entry: Entry,
        *,
        replaces: str = "",
        ancestors: tuple[str, ...] = (),
        is_fresh: bool = True,
    ) -> Upload:
        """Compress and sign an entry. Only fresh work is marked as coming after known purges."""
        assert self.settings.signing_key is not None
        sizes = {name: len(content) for name, content in entry.files.items()}
        check_listing(sizes)
        refs, blobs_in_memory = self._compress(entry.files, sum(sizes.values()))
        notes = {"host": platform.node(), **self.notes_for_explain(key), **entry.notes}
        notes.pop(AFTER_NOTE, None)
        if entry.links:
            notes[LINKS_NOTE] = encode_links(entry.links)
        record = Record(
            namespace=self.settings.namespace,
            key=key,
            variant=entry.variant,
            files=tuple(sizes.items()),
            blobs=refs,
            compile_seconds=entry.compile_seconds,
            created=self.tiers.clock.now(),
            replaces=replaces,
            notes=notes,
            ancestors=ancestors,
        )
        if is_fresh and (names := self.tiers.purges.names_before(record)):
            record = replace(record, notes=notes | {AFTER_NOTE: names})
        signed = sign(record, self.settings.signing_key)
        if not blobs_in_memory:
            with suppress(StoreError, EntryError):
                self.tiers.local.place(signed)
        return Upload(signed, blobs_in_memory)

    def _compress(
        self, files: Mapping[str, bytes], size: int
    ) -> tuple[tuple[BlobRef, ...], dict[BlobRef, bytes]]:
        """Write the files' blobs to the local tier. Returns them all, and those it did not take."""
        refs, blobs_in_memory = [], {}
        for blob in pack(files):
            refs.append(ref := BlobRef.of(blob))
            blobs_in_memory[ref] = blob
            if size < self.settings.dir_size // 2:
                with suppress(StoreError):
                    self.tiers.local.put_blob(ref, blob)
                    del blobs_in_memory[ref]
        return tuple(refs), blobs_in_memory
