"""Removing what was used longest ago, while writers carry on.

A writer sends its blobs before its record, and stores have no conditional delete. So a blob that
no record needs is spared while it is young, and one that is deleted is held on disk until a second
look at the records shows that no writer claimed it meanwhile.
"""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path

from zstandard import FRAME_HEADER

from .._base.clock import SYSTEM_CLOCK
from .._base.errors import KcacheError
from .._base.threads import parallel_map
from .._format.blobs import MAX_BLOB_BYTES
from .._format.names import is_blob_name
from .._stores.folder import FolderStore
from .._stores.store import Listed
from .._tiers import identity, last_use, purges
from .._tiers.tiers import Tiers
from .census import Census, Ranked, sha_of
from .indexes import FORGET, Indexes
from .inventory import Track, inventory, listing, read_records
from .purge import publish_list
from .uses import by_time, reports_of_use

RENEW_AFTER_DAYS = 30
"""What is kept is written again at this age, since a bucket's expiry counts from the last write."""
GRACE_SECONDS = 3600
"""How long an unneeded blob is spared: far longer than an upload takes, and than clocks differ."""
_SETTLE_SECONDS = 2.0
_HELD_BYTES, _HELD_BLOBS = 2 << 30, 20_000
_ORPHANS = "orphans"


@dataclass(frozen=True)
class Limits:
    """How long a key may go unused, and how many bytes a namespace may hold."""

    unused_seconds: float
    max_bytes: int | None = None


@dataclass
class Totals:
    """What a run of gc kept, removed and renewed, and how many reports of use it read."""

    kept_keys: int = 0
    kept_bytes: int = 0
    removed_keys: int = 0
    removed_blobs: int = 0
    freed_bytes: int = 0
    renewed: int = 0
    use_reports: int = 0


@dataclass
class Collector:
    """One run of gc on one namespace."""

    tiers: Tiers
    limits: Limits
    dry_run: bool = False
    now: float = field(default_factory=SYSTEM_CLOCK.now)
    sleep: Callable[[float], None] = SYSTEM_CLOCK.sleep
    track: Track = lambda items, title: items
    tally: Totals = field(default_factory=Totals)
    unknown_until: float = 0.0
    """The index has lost its reports of use from before this time."""

    def run(self) -> Iterator[tuple[Ranked, str]]:
        """Remove keys and unneeded blobs, then merge the reports of use and renew what is kept.

        Yields each removed key, and why. Raises `KcacheError`, and removes nothing, if it lacks the
        reports of use of a known index.
        """
        store = self.tiers.store
        indexes = Indexes.of(self.tiers)
        self.unknown_until = indexes.reports_whole_since(dry_run=self.dry_run)
        with closing(Census()) as census:
            for blob in self.track(self._blobs(), "Listing blobs"):
                census.add_blob(blob)
            for stored in self.track(inventory(store), "Reading records"):
                if not stored.is_foreign:
                    census.add_record(stored)
            reports = self._read_uses(census)
            if unread := indexes.uncollected(self.now, self.limits.unused_seconds):
                if not self.dry_run:
                    self._merge_reports(census, reports)
                    indexes.note_collected(self.now)
                raise KcacheError(
                    f"hosts also report their use to the index at {unread[0]}, so gc removed "
                    f"nothing. Run it with KCACHE_REDIS_URL set to that index too. {FORGET}"
                )
            removals = parallel_map(self._remove, self._choose_removals(census))
            yield from self.track(removals, "Removing records")
            self._remove_blobs(census)
            if not self.dry_run:
                self._merge_reports(census, reports)
                indexes.note_collected(self.now)
                publish_list(self.tiers)
            self._renew(census)

    def _blobs(self) -> Iterator[Listed]:
        blobs = listing(self.tiers.store, "blobs/")
        return (blob for blob in blobs if is_blob_name(blob.name))

    def _read_uses(self, census: Census) -> set[str]:
        """Add every report of use to the census. Returns the names of those in the store itself."""
        in_store = set()
        for name, uses in self.track(reports_of_use(self.tiers), "Reading use"):
            census.add_uses((mark, min(when, int(self.now))) for mark, when in uses)
            self.tally.use_reports += 1
            in_store.add(name)
        return in_store - {""}

    def _choose_removals(self, census: Census) -> Iterator[tuple[Ranked, str, list[str]]]:
        """Drop the keys that are purged, unused or over the size limit from the census.

        Yields each with its reason and its records' names. All keys are added to the totals.
        """
        room = float("inf") if self.limits.max_bytes is None else self.limits.max_bytes
        for ranked in census.ranking():
            room -= ranked.size
            if ranked.is_purged:
                reason = "purged"
            elif max(ranked.last_used, self.unknown_until) < self.now - self.limits.unused_seconds:
                reason = "unused"
            elif room < 0:
                reason = "size"
            else:
                self.tally.kept_keys += 1
                self.tally.kept_bytes += ranked.size
                continue
            records = census.remove(ranked)
            self.tally.removed_keys += 1
            self.tally.freed_bytes += sum(record.size for record in records)
            yield ranked, reason, [record.name for record in records]

    def _remove(self, removal: tuple[Ranked, str, list[str]]) -> tuple[Ranked, str]:
        """Delete a key's records from the index and the store. Returns the key and the reason."""
        ranked, reason, names = removal
        if not self.dry_run:
            if index := self.tiers.index:
                index.remove(ranked.key, lambda data: True)
            for name in names:
                self.tiers.store.guarded.delete(name)
        return ranked, reason

    def _remove_blobs(self, census: Census) -> None:
        """Delete the blobs that no record needs, batch by batch. A dry run only counts them."""
        unneeded = iter(self.track(self._unneeded_blobs(census), "Removing blobs"))
        if self.dry_run:
            return self._count_removed(unneeded)
        for first in unneeded:
            with tempfile.TemporaryDirectory(prefix="kcache-gc-") as held:
                self._delete_batch(census, _batch(first, unneeded), Path(held))
        return None

    def _unneeded_blobs(self, census: Census) -> Iterator[Listed]:
        """Yield the unneeded blobs that a removed record freed, or that are past the grace time.

        It lists them anew, so that the dates are current. Where the store has no dates, a blob's
        age counts from the run that first found it unneeded.
        """
        store, name = self.tiers.store, self.tiers.store.name(_ORPHANS)
        seen = dict(
            last_use.parse_report(store.guarded.get(name, last_use.MAX_REPORT_BYTES) or b"")
        )
        young: list[tuple[str, int]] = []
        for blob in self._blobs():
            if census.is_needed(sha_of(blob)):
                continue
            mark = last_use.mark_of(sha_of(blob))
            written = blob.modified or seen.get(mark, self.now)
            if census.was_freed(blob):
                yield blob
            elif written < self.now - GRACE_SECONDS:
                if self._is_ours(blob):
                    yield blob
            elif blob.modified is None and len(young) < last_use.MARKS_IN_A_REPORT:
                young.append((mark, int(written)))
        if (young or seen) and not self.dry_run:
            store.guarded.put(name, last_use.encode_report(by_time(young)))

    def _is_ours(self, blob: Listed) -> bool:
        """Whether a blob begins as kcache's do. Other programs name files by their digests too."""
        return self.tiers.store.guarded.get(blob.name, len(FRAME_HEADER)) == FRAME_HEADER

    def _delete_batch(self, census: Census, blobs: Iterable[Listed], held: Path) -> None:
        """Delete blobs, with copies in `held`, and put back those that a new record needs."""
        store, index = self.tiers.store, self.tiers.index

        def take(blob: Listed) -> Listed:
            if (data := store.guarded.get(blob.name, MAX_BLOB_BYTES)) is not None:
                (held / sha_of(blob)).write_bytes(data)
            for tier in filter(None, (store, index)):
                tier.guarded.delete(blob.name)
            return blob

        taken = list(parallel_map(take, blobs))
        self.sleep(_SETTLE_SECONDS)
        changed = (each for each in listing(store, "records/") if not census.is_known(each))
        for stored in read_records(store, changed):
            census.add_record(stored)
        for blob in taken:
            if not census.is_needed(sha_of(blob)):
                self._count_removed([blob])
            elif (copy := held / sha_of(blob)).exists():
                store.guarded.put(blob.name, copy.read_bytes(), replace=False)

    def _count_removed(self, removed: Iterable[Listed]) -> None:
        for blob in removed:
            self.tally.removed_blobs += 1
            self.tally.freed_bytes += blob.size

    def _merge_reports(self, census: Census, merged: set[str]) -> None:
        """Write the remaining keys' uses to the store, where they outlast Redis.

        Then delete the `merged` reports that they came from.
        """
        store, uses = self.tiers.store, census.uses()
        while some := list(islice(uses, last_use.MARKS_IN_A_REPORT)):
            merged.discard(last_use.write_report(store, by_time(some)))
        for _ in parallel_map(store.guarded.delete, merged):
            pass

    def _renew(self, census: Census) -> None:
        """Write old blobs, records, purges and the store's own files again, lest they expire."""
        store, limit = self.tiers.store, self.now - RENEW_AFTER_DAYS * 24 * 3600
        if isinstance(store.backend, FolderStore):  # nothing expires there
            return

        def renew(name: str) -> None:
            data = None if self.dry_run else store.guarded.get(name, MAX_BLOB_BYTES + 1)
            if data is not None and len(data) <= MAX_BLOB_BYTES:  # never write back a cut copy
                store.guarded.put(name, data)

        rules = chain(listing(store, purges.FOLDER), store.backend.list(identity.FOLDER))
        old_rules = (each.name for each in rules if each.modified and each.modified < limit)
        for names in (old_rules, census.written_before(limit)):
            self.tally.renewed += sum(1 for _ in self.track(parallel_map(renew, names), "Renewing"))


def _batch(first: Listed, rest: Iterator[Listed]) -> Iterator[Listed]:
    """Yield `first`, then as many of the `rest` as may be held on disk at once."""
    yield first
    size = first.size
    for blob in islice(rest, _HELD_BLOBS):
        yield blob
        if (size := size + blob.size) > _HELD_BYTES:
            return
