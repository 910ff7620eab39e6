"""One namespace's records and blobs in one tier. All but `raw` returns what is verified.

    NAMESPACE/records/KIND/AB/DIGEST.SLOT
    NAMESPACE/blobs/AB/SHA256

A key's variants fill its slots from 0 upwards. Readers stop at the first empty slot, so they need
no listing; writers claim one with a conditional write, so they need no lock.
"""

import math
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field, replace
from typing import Self
from urllib.parse import quote

from .._base.errors import EntryError, Refusal
from .._base.threads import side_by_side
from .._format.blobs import MAX_BLOB_BYTES, BlobRef
from .._format.key import Key, Kind
from .._format.record import MAX_RECORD_BYTES, SignedRecord, verify
from .._format.signing import PublicKey
from .._stores.guarded import Tier
from .._stores.store import Listed

SLOTS = 32
_SLOTS_WITH_GAPS = 8  # a removal looks at so many, since an index may have evicted any of them


def record_name(namespace: str, key: Key, slot: int) -> str:
    folder = quote(namespace, safe="")
    return f"{folder}/records/{key.kind.name}/{key.digest[:2]}/{key.digest}.{slot}"


def blob_name(namespace: str, ref: BlobRef) -> str:
    return f"{quote(namespace, safe='')}/blobs/{ref.sha256[:2]}/{ref.sha256}"


@dataclass(frozen=True)
class Shelf:
    tier: Tier
    namespace: str
    trusted: Collection[PublicKey]
    largest_blob: int = MAX_BLOB_BYTES
    verified_ahead: dict[bytes, SignedRecord] = field(default_factory=dict)
    """By their exact bytes. Each spares one read its check of the signature."""

    @property
    def label(self) -> str:
        return self.tier.store.label

    def within(self, namespace: str) -> Self:
        """The same tier's shelf for another namespace."""
        return self if namespace == self.namespace else replace(self, namespace=namespace)

    def name(self, path: str) -> str:
        return f"{quote(self.namespace, safe='')}/{path}"

    def records(self, key: Key) -> Iterator[SignedRecord | EntryError]:
        """What each of the key's slots holds, read only as it is asked for."""
        for slot in range(SLOTS):
            if (held := self._read(key, slot)) is None:
                return
            yield held

    def scan(self, kind: Kind) -> Iterator[SignedRecord]:
        def read(listed: Listed) -> SignedRecord | EntryError | None:
            match = re.search(r"([0-9a-f]{64})\.(\d\d?)$", listed.name)
            return match and self._read(Key(kind, match[1]), int(match[2]))

        self.tier.store.connect(writable=False)
        listing = self.tier.store.list(self.name(f"records/{kind.name}/"))
        yield from (held for held in side_by_side(read, listing) if isinstance(held, SignedRecord))

    def takes(self, ref: BlobRef) -> bool:
        return ref.size <= self.largest_blob

    def blob(self, ref: BlobRef) -> bytes:
        blob = self.tier.get(blob_name(self.namespace, ref), ref.size + 1, ref.size)
        if blob is None:
            raise EntryError(Refusal.MISSING_BLOB, f"blob {ref.sha256[:12]} is not there")
        ref.check(blob)
        return blob

    def put_blob(self, ref: BlobRef, blob: bytes) -> None:
        self.tier.put(blob_name(self.namespace, ref), blob)

    def has_blobs(self, signed: SignedRecord) -> bool:
        """Whether each is there at its size. Unlike `is_whole`, it downloads none."""
        refs = filter(self.takes, signed.record.blobs)
        return all(self.tier.size(blob_name(self.namespace, r), r.size + 1) == r.size for r in refs)

    def is_whole(self, signed: SignedRecord) -> bool:
        try:
            for ref in filter(self.takes, signed.record.blobs):
                self.blob(ref)
        except EntryError:
            return False
        return True

    def place(
        self,
        signed: SignedRecord,
        *,
        keeps: Callable[[SignedRecord], bool] = lambda rival: False,
        blobs: Callable[[BlobRef], bytes] | None = None,
    ) -> SignedRecord | None:
        """File a record, after its `blobs`, unless this `keeps` a rival for the same variant.

        Returns the rival that stays, or None if the record was written. With no slot free, the
        newest variant gives way: programs ask in the order in which they wrote, so to drop the
        oldest would have each miss push out the next one that is needed.
        """
        record = signed.record
        unsent = [ref for ref in record.blobs if blobs and self.takes(ref)]

        def write(slot: int, *, replace: bool = True) -> bool:
            while blobs and unsent:
                self.put_blob(unsent[-1], blobs(unsent.pop()))
            name = record_name(self.namespace, record.key, slot)
            return self.tier.put(name, signed.data, replace=replace)

        ages: dict[int, float] = {}
        for slot in range(SLOTS):
            held = self._read(record.key, slot)
            if held is None:
                if write(slot, replace=False):
                    return None
                held = self._read(record.key, slot)  # another writer was quicker
            if isinstance(held, EntryError) and held.reason is Refusal.NEWER_FORMAT:
                continue
            if isinstance(held, EntryError) and held.reason is Refusal.UNKNOWN_SIGNER:
                ages[slot] = math.inf  # other hosts may trust it, so it stays while there is room
                continue
            if isinstance(held, SignedRecord):
                if held.record.variant != record.variant:
                    ages[slot] = held.record.created
                    continue
                if keeps(held):
                    return held
            write(slot)
            return None
        if not ages:
            raise EntryError(Refusal.NEWER_FORMAT, "newer records fill every slot")
        write(max(ages, key=ages.__getitem__))
        return None

    def remove(self, key: Key, doomed: Callable[[bytes], bool]) -> None:
        """Take records out, and move the rest down, so that none is behind an empty slot."""
        held = [self.raw(key, slot) for slot in range(_SLOTS_WITH_GAPS)]
        while held[-1] is not None and len(held) < SLOTS:
            held.append(self.raw(key, len(held)))
        kept = [data for data in held if data is not None and not doomed(data)]
        for slot, data in enumerate(kept):
            if data != held[slot]:
                self.tier.put(record_name(self.namespace, key, slot), data)
        for slot in reversed(range(len(kept), len(held))):
            if held[slot] is not None:
                self.tier.delete(record_name(self.namespace, key, slot))

    def raw(self, key: Key, slot: int) -> bytes | None:
        """A slot's bytes, unchecked."""
        return self.tier.get(record_name(self.namespace, key, slot), MAX_RECORD_BYTES + 1)

    def _read(self, key: Key, slot: int) -> SignedRecord | EntryError | None:
        data = self.raw(key, slot)
        return None if data is None else self.judge(key, data)

    def judge(self, key: Key, data: bytes) -> SignedRecord | EntryError:
        try:
            signed = self.verified_ahead.pop(data, None) or verify(data, self.trusted)
        except EntryError as refusal:
            return refusal
        record = signed.record  # by name, since a listing does not tell a kind's policy
        if record_name(record.namespace, record.key, 0) != record_name(self.namespace, key, 0):
            return EntryError(Refusal.SWAPPED, "the record was signed for another key or namespace")
        return signed
