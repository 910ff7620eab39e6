"""Fetches linked entries ahead, in batches, so that round trips do not grow with their number."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from .._base.background import Background
from .._base.errors import StoreError
from .._base.forks import PerProcess
from .._base.threads import is_helper_thread, start
from .._format.blobs import BlobRef
from .._format.key import Key
from .._format.links import LINKS_NOTE, decode_links, encode_links
from .._format.names import blob_name, record_name
from .._format.record import MAX_RECORD_BYTES, Record, SignedRecord
from .._stores.deadline import STEP_BYTES
from .._stores.guarded import FOREGROUND
from .._tiers.tier import Tier
from .._tiers.tiers import Tiers
from .download_lock import turn_to_download
from .prefetched import Download, Prefetched

_MEMORY_BYTES = 64 << 20
_DEEPEST = 4  # a training graph, its halves, their tuning results, and the winners
_MAX_HINT_BYTES = 16 << 10
_OVERTAKE_AFTER_SECONDS = 1.0
_MOST_TURNS = 32  # each holds a file open, and the program needs its descriptors
_KEPT_SECONDS = 60.0


class Prefetcher:
    """Fills the `Prefetched` buffer. After a fault, each lookup makes its own reads."""

    def __init__(self, tiers: Tiers, background: Callable[[], Background]) -> None:
        self.buffer = PerProcess(Prefetched)
        self._tiers, self._background = tiers, background
        self._followed: PerProcess[dict[Key, threading.Event]] = PerProcess(dict)
        """For each key that was fetched ahead, whether the thread that fetches it is done."""

    def follow(self, links: str) -> None:
        """Fetch these entries and those that they link to: one batch a tier for each step."""
        if not (keys := decode_links(links)):
            return
        for other in set(filter(None, map(self._followed().get, keys))):
            other.wait(_OVERTAKE_AFTER_SECONDS)  # or else this thread would fetch them one by one
            other.set()
        done, records = threading.Event(), list[Record]()
        try:
            for _ in range(_DEEPEST):
                records += (found := self._fetch_records(self._claim(keys, done)))
                keys = [key for r in found for key in decode_links(r.notes.get(LINKS_NOTE, ""))]
            self._fetch_blobs(records)
        finally:
            done.set()
            self._background().schedule(self._empty_buffer, _KEPT_SECONDS, postpone=True)

    @contextmanager
    def hinted(self, name: str, needed: list[Key]) -> Iterator[Callable[[], bool]]:
        """Follow the hint of this name on another thread, and store `needed` as the next hint.

        Yields a function that tells whether the index has by now answered that it has no hint.
        Hints are in the index alone, where they expire. Without an index, this only connects.
        """
        index, path = self._tiers.index, self._tiers.store.name(f"hints/{name}")
        hint: str | None = None

        def follow_hint() -> None:
            nonlocal hint
            _connect(self._tiers.shared[0])
            self._tiers.purges.refresh()
            if index:
                stored = index.guarded.get(path, _MAX_HINT_BYTES, FOREGROUND)
                hint = (stored or b"").decode(errors="replace")
                self.follow(hint)

        start(follow_hint)  # the lookups meet any fault of it again, and report it
        try:
            yield lambda: hint == ""
        finally:
            self._empty_buffer()
        if index and index.guarded.writable and needed and (links := encode_links(needed)) != hint:
            with suppress(StoreError):
                index.guarded.put(path, links.encode()[:_MAX_HINT_BYTES], FOREGROUND)

    def _empty_buffer(self) -> None:
        """Free what was fetched and not asked for."""
        self._followed().clear()
        self.buffer().first_slots.discard()
        self.buffer().blobs.discard()

    def _claim(self, keys: Iterable[Key], done: threading.Event) -> list[Key]:
        """Mark keys as this thread's to fetch. Returns those that were new and are not local."""
        followed = self._followed()
        new = [key for key in dict.fromkeys(keys) if key not in followed]
        followed.update(dict.fromkeys(new, done))
        return [key for key in new if not any(map(self._is_local, self._first_slots([key])))]

    def _first_slots(self, keys: Iterable[Key]) -> dict[str, tuple[Key, str]]:
        """By the name of slot 0, each key with each namespace that is read."""
        return {record_name(n, key, 0): (key, n) for key in keys for n in self._tiers.namespaces}

    def _fetch_records(self, keys: list[Key]) -> list[Record]:
        """Put the keys' first slots in the buffer, from the nearest shared tier that has each."""
        buffer, records = self.buffer().first_slots, []
        for tier in self._tiers.shared:
            if not (slots := self._first_slots(keys)):
                break
            found: set[Key] = set()
            _connect_if_on_the_side(tier)
            with buffer.expecting((tier.role, name) for name in slots) as deliver:
                for name, data in _get_many(tier, dict.fromkeys(slots, MAX_RECORD_BYTES + 1)):
                    key, namespace = slots[name]
                    held = [] if data is None else [tier.within(namespace).verify(key, data)]
                    deliver((tier.role, name), held)
                    found.update(key for _ in held)
                    records += [each.record for each in held if isinstance(each, SignedRecord)]
            keys = [key for key in keys if key not in found]
        # Another host may be making the rest right now, so their lookups must ask again.
        buffer.discard(
            (t.role, name) for t in self._tiers.shared for name in self._first_slots(keys)
        )
        return records

    def _fetch_blobs(self, records: list[Record]) -> None:
        """Put the records' blobs in the buffer and the local tier, the smallest first."""
        blobs = {blob_name(r.namespace, b): (r.namespace, b) for r in records for b in r.blobs}
        wanted, room = {}, _MEMORY_BYTES
        for name in sorted(blobs, key=lambda name: (blobs[name][1].size, name)):
            if (room := room - blobs[name][1].size) >= 0:
                wanted[name] = blobs[name]
        small = []
        with ExitStack() as turns:  # in one order everywhere, so no two processes deadlock
            for _, ref in list(wanted.values())[-_MOST_TURNS:]:
                turns.enter_context(turn_to_download(self._tiers.local, ref))
            wanted = {name: blob for name, blob in wanted.items() if not self._is_local(name)}
            for tier in self._tiers.shared:
                for download in self._download(tier, wanted):
                    del wanted[blob_name(download.tier.namespace, download.ref)]
                    if download.ref.size > STEP_BYTES:
                        download.keep_in(self._tiers.local)
                    else:
                        small.append(download)
        for download in small:  # only now, since other processes wait for the large ones
            download.keep_in(self._tiers.local)

    def _download(self, tier: Tier, wanted: dict[str, tuple[str, BlobRef]]) -> list[Download]:
        """Put in the buffer those of the blobs that a tier has good copies of, and return them."""
        limits = {name: ref.size + 1 for name, (_, ref) in wanted.items() if tier.takes(ref)}
        if not limits:
            return []
        downloads = []
        _connect_if_on_the_side(tier)
        with self.buffer().blobs.expecting(limits) as deliver:
            for name, blob in _get_many(tier, limits):
                namespace, ref = wanted[name]
                if blob is not None and BlobRef.of(blob) == ref:
                    downloads.append(Download(tier.within(namespace), ref, blob))
                    deliver(name, downloads[-1])
        return downloads

    def _is_local(self, name: str) -> bool:
        with suppress(StoreError):
            return self._tiers.local.backend.get(name, 1) is not None
        return False


def _get_many(tier: Tier, limits: dict[str, int]) -> Iterable[tuple[str, bytes | None]]:
    """Read each name up to its limit, as one batch. Nothing if the tier fails."""
    with suppress(StoreError):
        return tier.guarded.get_many(limits, FOREGROUND).items()
    return ()


def _connect(tier: Tier) -> None:
    """Load a tier's library and credentials with no deadline. Raises `StoreError`."""
    tier.backend.connect(writable=tier.guarded.writable)


def _connect_if_on_the_side(tier: Tier) -> None:
    """On the thread of a hint, connect before any lookup can wait for the batch.

    Beside a busy thread a library's import crawls, and would use up a deadline.
    """
    if is_helper_thread():
        with suppress(StoreError):
            _connect(tier)
