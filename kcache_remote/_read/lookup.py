"""The way of a read: the local tier, then the index, then the store."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice

from .._base.errors import EntryError, Refusal, StoreError
from .._format.blobs import BlobRef, unpack
from .._format.key import Key, Policy
from .._format.record import SignedRecord
from .._stores.deadline import start
from .._tiers.tier import Shelf
from .._tiers.tiers import Shelves
from .download_lock import turn_to_download


@dataclass(frozen=True)
class Found:
    signed: SignedRecord
    files: dict[str, bytes]
    record_from: Shelf


@dataclass
class Lookup:
    """One search, and what it met on the way."""

    shelves: Shelves
    key: Key
    accept: Callable[[str], bool]
    is_likely_new: bool = False
    """If so, and the nearer tiers answer that they have no record, the store is not asked."""
    refusals: list[tuple[Shelf, EntryError]] = field(default_factory=list)
    unreadable: list[SignedRecord] = field(default_factory=list)
    """Trusted, with the blobs that they name, which yet do not unpack or were set aside."""
    bytes_read: int = 0
    """From the shared tiers."""
    _farthest: int = 0
    _passed_over: str = ""
    _other_variants: bool = False
    _store_failed: bool = False

    def run(self) -> Found | None:
        tried = set()
        for shelf, signed in self._records():
            if signed.id in tried or not self._may_serve(signed):
                continue
            tried.add(signed.id)
            if not self.accept(signed.record.variant):
                self._other_variants = True
                continue
            if shelf is not self.shelves.local:  # before the blobs, which are then worth a wait
                for each in self.shelves.nearest_first[1:]:
                    each.tier.delays.credit(signed.record.compile_seconds)
            self._farthest = 0
            self._count(shelf, len(signed.data))
            with suppress(_NoBlobError):
                if (files := self._files(shelf, signed)) is not None:
                    # Another signer's record beside a trusted one is no fault.
                    self.refusals = [
                        r for r in self.refusals if r[1].reason is not Refusal.UNKNOWN_SIGNER
                    ]
                    self.shelves.uses.note(signed.record.namespace, self.key)
                    return Found(signed, files, shelf)
        return None

    @property
    def tier(self) -> str:
        """The farthest tier that a hit needed."""
        return self.shelves.nearest_first[self._farthest].label

    @property
    def miss_reason(self) -> str:
        if self.refusals:
            return self.refusals[-1][1].reason
        if self._store_failed:
            return "store-unavailable"
        return self._passed_over or ("other-variants" if self._other_variants else "absent")

    def _may_serve(self, signed: SignedRecord) -> bool:
        if signed.id in self.shelves.unusable:
            self._passed_over = "unusable"
            self.unreadable.append(signed)
            return False
        if self.shelves.purges.covers(signed):
            self._passed_over = "purged"
            self.shelves.forget(signed)
            return False
        return True

    def _records(self) -> Iterator[tuple[Shelf, SignedRecord]]:
        order = self.shelves.nearest_first
        if self.key.kind.policy is Policy.STATE:
            order = [self.shelves.store, self.shelves.local]
        for shelf in order:
            ends_here = self.is_likely_new and shelf is self.shelves.index
            try:
                for held in self._in_each_namespace(shelf):
                    ends_here = False
                    if not isinstance(held, EntryError):
                        yield shelf, held
                    elif not self._is_another_program_s(shelf, held):
                        self.refusals.append((shelf, held))
            except StoreError:
                self._store_failed |= shelf is self.shelves.store
            else:
                if ends_here and self.miss_reason == "absent":
                    self._passed_over = "not-indexed"
                    return

    def _is_another_program_s(self, shelf: Shelf, refusal: EntryError) -> bool:
        """A machine's programs share the local tier, whichever store and keys each one has."""
        return shelf is self.shelves.local and refusal.reason is Refusal.UNKNOWN_SIGNER

    def _in_each_namespace(self, shelf: Shelf) -> Iterator[SignedRecord | EntryError]:
        """In order, but asked for side by side, so that more namespaces cost no more time."""
        own, *others = (shelf.within(each).records(self.key) for each in self.shelves.namespaces)
        if not others or shelf is self.shelves.local:
            yield from chain(own, *others)
            return
        firsts = [start(partial(_first_of, records)) for records in others]
        yield from own
        for first, rest in zip(firsts, others, strict=True):
            yield from chain(first.result(), rest)

    def _files(self, shelf: Shelf, signed: SignedRecord) -> dict[str, bytes] | None:
        record = signed.record
        try:
            files = unpack(map(partial(self._blob, record.namespace), record.blobs), record.files)
        except EntryError as refusal:
            self.refusals.append((shelf, refusal))
            self.unreadable.append(signed)
            return None
        if shelf is not self.shelves.local:
            with suppress(StoreError, EntryError):
                self.shelves.local.within(record.namespace).place(signed)
        return files

    def _blob(self, namespace: str, ref: BlobRef) -> bytes:
        with turn_to_download(self.shelves.local.tier.store, ref):
            return self._nearest_copy(namespace, ref)

    def _nearest_copy(self, namespace: str, ref: BlobRef) -> bytes:
        """The nearest good copy, whichever tier the record came from."""
        for shelf in self.shelves.nearest_first:
            is_store = shelf is self.shelves.store
            if not shelf.takes(ref):
                continue
            try:
                blob = shelf.within(namespace).blob(ref)
            except StoreError:
                self._store_failed |= is_store
            except EntryError as refusal:
                if is_store or refusal.reason is not Refusal.MISSING_BLOB:  # the others evict
                    self.refusals.append((shelf, refusal))
            else:
                self._count(shelf, ref.size)
                if shelf is not self.shelves.local:
                    with suppress(StoreError):
                        self.shelves.local.within(namespace).put_blob(ref, blob)
                return blob
        raise _NoBlobError

    def _count(self, shelf: Shelf, size: int) -> None:
        self._farthest = max(self._farthest, self.shelves.nearest_first.index(shelf))
        if shelf is not self.shelves.local:
            self.bytes_read += size


def _first_of(records: Iterator[SignedRecord | EntryError]) -> list[SignedRecord | EntryError]:
    return list(islice(records, 1))


class _NoBlobError(Exception):
    """No tier has a good copy. The reasons are on the lookup already."""
