"""Reads linked entries ahead, in batches, so that round trips do not grow with their number.

What is read waits in memory, as the bytes that the tier gave. A lookup takes them from there and
judges them as it would any other, so a wrong link can cost a download and nothing more. Only the
check of a signature that has held already is not repeated.
"""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field, replace

from .._base.errors import EntryError, StoreError
from .._base.forks import PerProcess
from .._format import links as _links
from .._format.blobs import BlobRef
from .._format.key import Key
from .._format.record import MAX_RECORD_BYTES, Record, verify
from .._stores.deadline import STEP_BYTES, start
from .._stores.guarded import Tier
from .._tiers.tier import Shelf, blob_name, record_name
from .._tiers.tiers import Shelves
from .download_lock import turn_to_download

_MEMORY_BYTES = 64 << 20
_DEEPEST = 4  # a training graph, its halves, their tuning results, and the winners
_MAX_HINT_BYTES = 16 << 10
_OVERTAKE_AFTER_SECONDS = 1.0
_MOST_TURNS = 32  # each holds a file open, and the program needs its descriptors
_KEPT_SECONDS = 60.0

Answer = Future[bytes | None]
_in_background: ContextVar[bool] = ContextVar("in_background", default=False)


@dataclass
class _TierReadAhead(Tier):
    answers: PerProcess[dict[str, Answer]] = field(default_factory=lambda: PerProcess(dict))
    """Each serves one read, which waits for it if it is on its way."""

    def get(self, name: str, limit: int, expected_size: int = 0) -> bytes | None:
        if answer := self.answers().pop(name, None):
            return answer.result()
        return super().get(name, limit, expected_size)

    def read_ahead(self, limits: Mapping[str, int]) -> dict[str, bytes]:
        """What the tier has of these. A fault is reported, and leaves each read to find it."""
        if not limits:
            return {}
        if _in_background.get():
            # Before any read can wait on it, and without the deadline that the program's own
            # reads have: beside a busy thread, a library's import crawls.
            with suppress(StoreError):
                self.store.connect(writable=self.writable)
        answers = {name: Answer() for name in limits}
        self.answers().update(answers)
        try:
            found = self.get_many(limits)
        except BaseException as fault:
            self.forget(limits)
            for answer in answers.values():
                answer.set_exception(fault)
            if isinstance(fault, StoreError):
                return {}
            raise
        for name, answer in answers.items():
            answer.set_result(found[name])
        return {name: data for name, data in found.items() if data is not None}

    def forget(self, names: Iterable[str]) -> None:
        for name in names:
            self.answers().pop(name, None)


@dataclass
class _LocalTier(Tier):
    _hidden: set[str] = field(default_factory=set)
    _written: set[str] = field(default_factory=set)

    def put_ahead(self, name: str, blob: bytes) -> None:
        """Spares its lookup the writing, and the machine's other processes the download.

        That lookup still reads it from the tier that sent it, and so counts the download.
        """
        self._hidden.add(name)
        with suppress(StoreError):
            super().put(name, blob)
            self._written.add(name)

    def get(self, name: str, limit: int, expected_size: int = 0) -> bytes | None:
        return None if _take(self._hidden, name) else super().get(name, limit, expected_size)

    def put(self, name: str, data: bytes, *, replace: bool = True) -> bool:
        return _take(self._written, name) or super().put(name, data, replace=replace)

    def forget(self) -> None:
        self._hidden.clear()
        self._written.clear()


def _take(names: set[str], name: str) -> bool:
    was_there = name in names
    names.discard(name)
    return was_there


class Prefetcher:
    def __init__(self, shelves: Shelves) -> None:
        self._tiers: list[tuple[Shelf, _TierReadAhead]] = []
        self._local = _LocalTier(**vars(shelves.local.tier))
        self.shelves = replace(
            shelves,
            local=replace(shelves.local, tier=self._local),
            index=shelves.index and self._reading_ahead(shelves.index),
            store=self._reading_ahead(shelves.store),
        )
        """The same tiers, for lookups."""
        self._followed: PerProcess[dict[Key, threading.Event]] = PerProcess(dict)
        """For each key, whether the thread that took it up is done."""
        self._forgetting: threading.Timer | None = None

    def follow(self, links: str) -> None:
        """Fetch these entries and those that they link to: one batch a tier for each step."""
        if not (keys := _links.decode(links)):
            return
        for other in set(filter(None, map(self._followed().get, keys))):
            other.wait(_OVERTAKE_AFTER_SECONDS)  # or else this thread would fetch them one by one
            other.set()
        done = threading.Event()
        try:
            self._fetch(keys, done)
        finally:
            done.set()
            self._forget_later()

    @contextmanager
    def anticipating(
        self, name: str, needed: list[Key], *, writes: bool
    ) -> Iterator[Callable[[], bool]]:
        """Follow the hint of this name in the background, and leave what was `needed` as the next.

        Hints are in the index alone, where they expire. Without one, this only connects.
        """
        index, path = self.shelves.index, self.shelves.store.name(f"hints/{name}")
        hint: str | None = None

        def prepare() -> None:
            nonlocal hint
            _in_background.set(True)
            nearest = (index or self.shelves.store).tier
            nearest.store.connect(writable=nearest.writable)
            self.shelves.purges.refresh()
            if index:
                hint = (index.tier.get(path, _MAX_HINT_BYTES) or b"").decode(errors="replace")
                self.follow(hint)

        start(prepare)  # the lookups meet any fault of it again, and report it
        try:
            yield lambda: hint == ""
        finally:
            self._forget()
        if index and writes and needed and (links := _links.encode(needed)) != hint:
            with suppress(StoreError):
                index.tier.put(path, links.encode()[:_MAX_HINT_BYTES])

    def _forget(self) -> None:
        """Free what was fetched and not asked for."""
        self._followed().clear()
        self._local.forget()
        for shelf, tier in self._tiers:
            tier.answers().clear()
            shelf.verified_ahead.clear()

    def _forget_later(self) -> None:
        if self._forgetting:
            self._forgetting.cancel()
        self._forgetting = threading.Timer(_KEPT_SECONDS, self._forget)
        self._forgetting.daemon = True
        with suppress(RuntimeError):  # no more threads
            self._forgetting.start()

    def _reading_ahead(self, shelf: Shelf) -> Shelf:
        self._tiers.append((shelf, tier := _TierReadAhead(**vars(shelf.tier))))
        return replace(shelf, tier=tier)

    def _fetch(self, keys: list[Key], done: threading.Event) -> None:
        blobs: dict[str, BlobRef] = {}
        for _ in range(_DEEPEST):
            records = self._fetch_records(self._take_up(keys, done))
            blobs |= {blob_name(r.namespace, ref): ref for r in records for ref in r.blobs}
            keys = [key for r in records for key in _links.decode(r.notes.get(_links.NOTE, ""))]
        self._fetch_blobs(blobs)

    def _take_up(self, keys: Iterable[Key], done: threading.Event) -> list[Key]:
        """Those that no thread has followed, and that the local tier lacks."""
        followed = self._followed()
        new = [key for key in dict.fromkeys(keys) if key not in followed]
        followed.update(dict.fromkeys(new, done))
        return [key for key in new if not any(map(self._is_local, self._names(key)))]

    def _names(self, key: Key) -> list[str]:
        return [record_name(namespace, key, 0) for namespace in self.shelves.namespaces]

    def _fetch_records(self, keys: list[Key]) -> list[Record]:
        records = []
        for shelf, tier in self._tiers:
            names = [name for key in keys for name in self._names(key)]
            found = tier.read_ahead(dict.fromkeys(names, MAX_RECORD_BYTES + 1))
            keys = [key for key in keys if not found.keys() & self._names(key)]
            for data in found.values():
                with suppress(EntryError):
                    shelf.verified_ahead[data] = signed = verify(data, shelf.trusted)
                    records.append(signed.record)
        for _, tier in self._tiers:  # another host may be making these right now
            tier.forget(name for key in keys for name in self._names(key))
        return records

    def _fetch_blobs(self, blobs: Mapping[str, BlobRef]) -> None:
        wanted, room = {}, _MEMORY_BYTES
        for name, ref in sorted(blobs.items(), key=lambda blob: (blob[1].size, blob[0])):
            if (room := room - ref.size) >= 0:
                wanted[name] = ref
        small = []
        with ExitStack() as turns:  # in one order everywhere, so no two processes deadlock
            largest = list(wanted)[-_MOST_TURNS:]
            for name, ref in list(wanted.items()):
                if name in largest:
                    turns.enter_context(turn_to_download(self._local.store, ref))
                if self._is_local(name):
                    del wanted[name]
            for shelf, tier in self._tiers:
                limits = {name: ref.size + 1 for name, ref in wanted.items() if shelf.takes(ref)}
                for name, blob in tier.read_ahead(limits).items():
                    if wanted.pop(name).size > STEP_BYTES:
                        self._keep(tier, name, blobs[name], blob)
                    else:
                        small.append((tier, name, blobs[name], blob))
        for fetched in small:  # only now, since other processes wait for the large ones
            self._keep(*fetched)

    def _keep(self, tier: _TierReadAhead, name: str, ref: BlobRef, blob: bytes) -> None:
        """Unless a lookup has taken it already, and so keeps it itself."""
        if name in tier.answers() and BlobRef.of(blob) == ref:
            self._local.put_ahead(name, blob)

    def _is_local(self, name: str) -> bool:
        with suppress(StoreError):
            return self._local.store.get(name, 1) is not None
        return False
