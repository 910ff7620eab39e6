"""One lookup of one key: in the local tier, then the index, then the store."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice

from .._base.errors import EntryError, Refusal, StoreError
from .._base.threads import parallel_map
from .._events.journal import MissReason
from .._format.blobs import BlobRef, unpack
from .._format.entry import Entry
from .._format.key import Key, Policy
from .._format.names import blob_name, record_name
from .._format.record import SignedRecord
from .._stores.guarded import FOREGROUND
from .._tiers.tier import Role, SlotContent, Tier
from .._tiers.tiers import Tiers
from .download_lock import turn_to_download
from .outcome import Hit, Miss, Refused
from .prefetched import Download, Prefetched


@dataclass
class Lookup:
    """Searches the tiers once. It records no hit or miss; `Lookups.report` does."""

    tiers: Tiers
    prefetched: Prefetched
    key: Key
    accept: Callable[[str], bool]
    """Whether a variant suits the caller."""
    trusts_index: bool = False
    """If so, the store is not asked when the nearer tiers answer that they have no record."""
    _refusals: list[Refused] = field(default_factory=list)
    _unusable: list[SignedRecord] = field(default_factory=list)
    _reasons: list[MissReason] = field(default_factory=list)
    """Why each record or tier on the way gave no hit, apart from refusals."""
    _sources: list[tuple[Tier, int]] = field(default_factory=list)
    """The tier and size of the record and each blob of the entry that is being fetched."""

    def run(self) -> Hit | Miss:
        """Return the first entry that is trusted, accepted, whole, and not purged or rejected."""
        tried = set()
        for tier, signed in self._records():
            if signed.id in tried or self._is_withdrawn(signed):
                continue
            tried.add(signed.id)
            if not self.accept(signed.record.variant):
                self._reasons.append(MissReason.OTHER_VARIANTS)
            elif hit := self._fetch(tier, signed):
                return hit
        return Miss(self._miss_reason(), tuple(self._refusals), tuple(self._unusable))

    def _records(self) -> Iterator[tuple[Tier, SignedRecord]]:
        """Yield the key's trusted records, nearest first. A tier is asked only when needed."""
        order = self.tiers.nearest_first
        if self.key.kind.policy is Policy.STATE:
            order = [self.tiers.store, self.tiers.local]
        for tier in order:
            is_empty = True
            try:
                for held in self._in_each_namespace(tier):
                    is_empty = False
                    if isinstance(held, SignedRecord):
                        yield tier, held
                    # A machine's programs share the local tier, whichever keys each one trusts.
                    elif tier.role is not Role.LOCAL or held.reason is not Refusal.UNKNOWN_SIGNER:
                        self._refusals.append(Refused(tier, held))
            except StoreError:
                self._note_fault(tier)
                continue
            is_final = self.trusts_index and tier.role is Role.INDEX and is_empty
            if is_final and self._miss_reason() is MissReason.ABSENT:
                self._reasons.append(MissReason.NOT_INDEXED)
                return

    def _in_each_namespace(self, tier: Tier) -> Iterator[SlotContent]:
        """Yield what a tier holds for the key, namespace by namespace.

        A shared tier's are asked for side by side, so that more namespaces cost no more time.
        """
        slots = [self._slots(tier.within(namespace)) for namespace in self.tiers.namespaces]
        if len(slots) > 1 and tier.role is not Role.LOCAL:
            firsts = parallel_map(lambda each: list(islice(each, 1)), slots)
            return chain.from_iterable(map(chain, firsts, slots))
        return chain.from_iterable(slots)

    def _slots(self, tier: Tier) -> Iterator[SlotContent]:
        """Yield what the key's slots hold in one namespace, the first from the buffer if it can."""
        name = record_name(tier.namespace, self.key, 0)
        first = self.prefetched.first_slots.take((tier.role, name))
        if first is None:
            yield from tier.records(self.key, FOREGROUND)
        elif first:
            yield from chain(first, tier.records(self.key, FOREGROUND, start=1))

    def _is_withdrawn(self, signed: SignedRecord) -> bool:
        """Whether this process has rejected the record, or a purge covers it. Notes which."""
        if signed.id in self.tiers.rejected:
            self._reasons.append(MissReason.UNUSABLE)
            self._unusable.append(signed)
            return True
        if self.tiers.purges.covers(signed):
            self._reasons.append(MissReason.PURGED)
            self.tiers.remove_local_copy(signed)
            return True
        return False

    def _fetch(self, tier: Tier, signed: SignedRecord) -> Hit | None:
        """Fetch and unpack a record's blobs, and keep it in the local tier. None if that fails."""
        record, self._sources = signed.record, [(tier, len(signed.data))]
        if tier.role is not Role.LOCAL:  # now, so that the blobs get a longer deadline
            for each in self.tiers.shared:
                each.guarded.delays.credit(record.compile_seconds)
        try:
            files = unpack(map(partial(self._blob, record.namespace), record.blobs), record.files)
        except _NoBlobError:
            return None
        except EntryError as refusal:
            self._refusals.append(Refused(tier, refusal))
            self._unusable.append(signed)
            return None
        if tier.role is not Role.LOCAL:
            with suppress(StoreError, EntryError):
                self.tiers.local.within(record.namespace).place(signed)
        return Hit(
            signed,
            Entry(files, record.variant, record.compile_seconds, record.notes),
            record_from=tier.role,
            farthest=max((source for source, _ in self._sources), key=lambda each: each.role),
            bytes_read=sum(size for each, size in self._sources if each.role is not Role.LOCAL),
            # Another signer's record beside a trusted one is no fault.
            refusals=tuple(r for r in self._refusals if r.error.reason != Refusal.UNKNOWN_SIGNER),
            unusable=tuple(self._unusable),
        )

    def _blob(self, namespace: str, ref: BlobRef) -> bytes:
        """Get a blob from the buffer or else the nearest tier, and keep it in the local one."""
        with turn_to_download(self.tiers.local, ref):
            ahead = self.prefetched.blobs.take(blob_name(namespace, ref))
            download = ahead or self._nearest_copy(namespace, ref)
            if download.tier.role is not Role.LOCAL:
                download.keep_in(self.tiers.local)
        self._sources.append((download.tier, ref.size))
        return download.blob

    def _nearest_copy(self, namespace: str, ref: BlobRef) -> Download:
        """Read the nearest good copy of a blob, whichever tier its record came from."""
        for tier in (each.within(namespace) for each in self.tiers.nearest_first):
            try:
                if tier.takes(ref):
                    return Download(tier, ref, tier.blob(ref, FOREGROUND))
            except StoreError:
                self._note_fault(tier)
            except EntryError as refusal:
                was_evicted = tier.role is not Role.STORE and refusal.reason is Refusal.MISSING_BLOB
                if not was_evicted:
                    self._refusals.append(Refused(tier, refusal))
        raise _NoBlobError

    def _note_fault(self, tier: Tier) -> None:
        """Note a tier that failed. Only the store can cause a miss, since it has all entries."""
        if tier.role is Role.STORE:
            self._reasons.append(MissReason.STORE_UNAVAILABLE)

    def _miss_reason(self) -> MissReason | Refusal:
        """The most telling of the reasons so far: a refusal, an outage, then a withdrawn record."""
        if self._refusals:
            return self._refusals[-1].error.reason
        if MissReason.STORE_UNAVAILABLE in self._reasons:
            return MissReason.STORE_UNAVAILABLE
        telling = [each for each in self._reasons if each is not MissReason.OTHER_VARIANTS]
        return (telling or self._reasons or [MissReason.ABSENT])[-1]


class _NoBlobError(Exception):
    """No tier has a good copy of a blob. The lookup has noted why."""
