"""One namespace's records and blobs in one tier. What it returns is verified, unless it says so."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Self

from .._base.errors import EntryError, Refusal
from .._base.threads import parallel_map
from .._config.trust import TrustedKeys
from .._format.blobs import BlobRef
from .._format.key import Key, Kind
from .._format.names import SLOTS, blob_name, name_in, parse_record_name, record_name
from .._format.record import MAX_RECORD_BYTES, SignedRecord
from .._stores.guarded import BACKGROUND, GuardedStore, Priority
from .._stores.store import Listed, Store
from .index import LARGEST_BLOB_BYTES

SlotContent = SignedRecord | EntryError
"""What a slot holds: a verified record, or the reason for refusing its bytes."""

_SLOTS_WITH_GAPS = 8  # a removal looks at so many, since an index may have evicted any of them


class Role(IntEnum):
    """A tier's place in the order of a lookup."""

    LOCAL = 0
    INDEX = 1
    STORE = 2


@dataclass(frozen=True)
class Tier:
    """Reads and files entries in one store. Its methods raise that store's `StoreError`."""

    role: Role
    guarded: GuardedStore
    namespace: str
    trusted: TrustedKeys

    @property
    def backend(self) -> Store:
        """The store itself, without retries, deadlines or reports of its faults."""
        return self.guarded.backend

    @property
    def label(self) -> str:
        """What statistics call this tier, such as "local" or "s3"."""
        return self.backend.label

    def within(self, namespace: str) -> Self:
        """The same tier, for another namespace."""
        return self if namespace == self.namespace else replace(self, namespace=namespace)

    def name(self, path: str) -> str:
        """The name in the store of a path inside this namespace."""
        return name_in(self.namespace, path)

    def records(
        self, key: Key, priority: Priority = BACKGROUND, start: int = 0
    ) -> Iterator[SlotContent]:
        """Yield what each of the key's slots holds. A slot is read only when it is asked for."""
        for slot in range(start, SLOTS):
            if (held := self._read(key, slot, priority)) is None:
                return
            yield held

    def scan(self, kind: Kind) -> Iterator[SignedRecord]:
        """Yield every trusted record of a kind, from a listing."""

        def read(listed: Listed) -> SlotContent | None:
            place = parse_record_name(listed.name)
            return place and self._read(*place)

        self.backend.connect(writable=False)
        listing = self.backend.list(self.name(f"records/{kind.name}/"))
        yield from (held for held in parallel_map(read, listing) if isinstance(held, SignedRecord))

    def raw(self, key: Key, slot: int, priority: Priority = BACKGROUND) -> bytes | None:
        """A slot's bytes, not verified. None if it is empty."""
        return self._get(record_name(self.namespace, key, slot), MAX_RECORD_BYTES + 1, priority)

    def verify(self, key: Key, data: bytes) -> SlotContent:
        """Check that a slot's bytes are a trusted record for this key and namespace."""
        try:
            signed = self.trusted.verify(data)
        except EntryError as refusal:
            return refusal
        record = signed.record  # by name, since a listing does not tell a kind's policy
        if record_name(record.namespace, record.key, 0) != record_name(self.namespace, key, 0):
            return EntryError(Refusal.SWAPPED, "the record was signed for another key or namespace")
        return signed

    def takes(self, ref: BlobRef) -> bool:
        """Whether the blob belongs in this tier. An index takes only small ones."""
        return self.role is not Role.INDEX or ref.size <= LARGEST_BLOB_BYTES

    def blob(self, ref: BlobRef, priority: Priority = BACKGROUND) -> bytes:
        """Read a blob. Raises `EntryError` if it is absent, or does not match its digest."""
        blob = self._get(blob_name(self.namespace, ref), ref.size + 1, priority, ref.size)
        if blob is None:
            raise EntryError(Refusal.MISSING_BLOB, f"blob {ref.sha256[:12]} is not there")
        ref.check(blob)
        return blob

    def put_blob(self, ref: BlobRef, blob: bytes) -> None:
        """Write a blob under its digest."""
        self.guarded.put(blob_name(self.namespace, ref), blob)

    def is_whole(self, signed: SignedRecord, *, by_size: bool = False) -> bool:
        """Whether this tier has a good copy of each of the record's blobs that it takes.

        With `by_size` it only compares their sizes, which needs no download.
        """
        refs = list(filter(self.takes, signed.record.blobs))
        if by_size:
            sizes = (self.guarded.size(blob_name(self.namespace, r), r.size + 1) for r in refs)
            return all(size == ref.size for size, ref in zip(sizes, refs, strict=True))
        try:
            for ref in refs:
                self.blob(ref)
        except EntryError:
            return False
        return True

    def outranks(
        self,
        rival: SignedRecord,
        newcomer: SignedRecord,
        is_withdrawn: Callable[[SignedRecord], bool],
        *,
        by_size: bool = False,
    ) -> bool:
        """Whether a stored record keeps its slot against a newcomer for the same variant.

        The first stays, but only if a reader would accept it. So a writer repairs what it finds.
        """
        if newcomer.record.supersedes(rival) or is_withdrawn(rival):
            return False
        return self.is_whole(rival, by_size=by_size)

    def place(
        self,
        signed: SignedRecord,
        *,
        keeps: Callable[[SignedRecord], bool] = lambda rival: False,
        blobs: Callable[[BlobRef], bytes] | None = None,
    ) -> SignedRecord | None:
        """Write a record's `blobs`, and then the record into one of its key's slots.

        If a record of the same variant is there and `keeps(rival)` is true, nothing is written and
        that rival is returned. Otherwise the result is None. With no slot free, the
        newest variant gives way: programs ask in the order in which they wrote, so to drop the
        oldest would have each miss push out the next one that is needed.
        """
        record = signed.record
        unsent = [ref for ref in record.blobs if blobs and self.takes(ref)]

        def write(slot: int, *, replace: bool = True) -> bool:
            while blobs and unsent:
                self.put_blob(unsent[-1], blobs(unsent.pop()))
            name = record_name(self.namespace, record.key, slot)
            return self.guarded.put(name, signed.data, replace=replace)

        created_at: dict[int, float] = {}
        for slot in range(SLOTS):
            held = self._read(record.key, slot)
            if held is None:
                if write(slot, replace=False):
                    return None
                held = self._read(record.key, slot)  # another writer was quicker
            if isinstance(held, EntryError) and held.reason is Refusal.NEWER_FORMAT:
                continue
            if isinstance(held, EntryError) and held.reason is Refusal.UNKNOWN_SIGNER:
                created_at[slot] = (
                    math.inf
                )  # other hosts may trust it, so it stays while there is room
                continue
            if isinstance(held, SignedRecord):
                if held.record.variant != record.variant:
                    created_at[slot] = held.record.created
                    continue
                if keeps(held):
                    return held
            write(slot)
            return None
        if not created_at:
            raise EntryError(Refusal.NEWER_FORMAT, "newer records fill every slot")
        write(max(created_at, key=created_at.__getitem__))
        return None

    def raw_slots(self, key: Key) -> list[bytes | None]:
        """The bytes of the key's slots, not verified, and also of those behind a gap."""
        held = [self.raw(key, slot) for slot in range(_SLOTS_WITH_GAPS)]
        while held[-1] is not None and len(held) < SLOTS:
            held.append(self.raw(key, len(held)))
        return held

    def remove(self, key: Key, is_unwanted: Callable[[bytes], bool]) -> None:
        """Take some of a key's records out, and move the rest down so that none is behind a gap."""
        held = self.raw_slots(key)
        kept = [data for data in held if data is not None and not is_unwanted(data)]
        for slot, data in enumerate(kept):
            if data != held[slot]:
                self.guarded.put(record_name(self.namespace, key, slot), data)
        for slot in reversed(range(len(kept), len(held))):
            if held[slot] is not None:
                self.guarded.delete(record_name(self.namespace, key, slot))

    def _read(self, key: Key, slot: int, priority: Priority = BACKGROUND) -> SlotContent | None:
        data = self.raw(key, slot, priority)
        return None if data is None else self.verify(key, data)

    def _get(self, name: str, limit: int, priority: Priority, size: int = 0) -> bytes | None:
        """Read bytes by name. A deadline costs a thread, which the local disk is not worth."""
        priority = BACKGROUND if self.role is Role.LOCAL else priority
        return self.guarded.get(name, limit, priority, expected_size=size)
