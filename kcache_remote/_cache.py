"""The cache that adapters use. Unless it is strict, none of its faults reaches the caller."""

import hashlib
import os
import random
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Self

from ._base.errors import EntryError, Refusal, StoreError
from ._base.forks import PerProcess
from ._config.settings import Settings
from ._events.events import Load, Reporter
from ._events.journal import RUN_VARIABLE, Event, Journal, Outcome, new_run
from ._format import links
from ._format.entry import Entry
from ._format.key import Key, Kind, Policy
from ._format.record import SignedRecord
from ._read.lookup import Lookup
from ._read.prefetch import Prefetcher
from ._read.sweeps import Sweeps
from ._single_flight import Flights
from ._tiers.tiers import Shelves
from ._write.courier import Courier
from ._write.outbox import Outbox
from ._write.packer import Packer
from ._write.publisher import OtherStoreError, Publisher, Upload
from ._write.queue import EXIT_SECONDS, Uploader


class Cache:
    def __init__(self, settings: Settings, run: str) -> None:
        self.settings = settings
        self._journal = Journal(settings.dir, run)
        self._reporter = Reporter(settings, self._journal)
        self._shelves = Shelves.open(settings, self._reporter.store_fault)
        shared = [shelf.tier for shelf in (self._shelves.index, self._shelves.store) if shelf]
        for tier in shared:
            tier.share_outages(settings.dir / "runs" / run)
        self._prefetcher = Prefetcher(self._shelves.hurried())
        self._hurried = self._prefetcher.shelves
        self._packer = Packer(
            settings, self._shelves.local, self._shelves.purges, self._reporter.notes
        )
        self._publisher = Publisher(self._shelves, self._journal)
        self._outbox = Outbox(self._shelves, run)
        self._courier = Courier(settings.variables, run)
        self._uploader = PerProcess(
            lambda: Uploader(self._publish, shared, self._outbox, self._courier, self._journal)
        )
        self._flights = Flights(settings, self._hurried, self._uploader, self._journal)
        self._sweeps = Sweeps()
        self._known: dict[tuple[Key, str], SignedRecord] = {}

    @classmethod
    def from_environment(cls, environment: Mapping[str, str] = os.environ) -> Self:
        """A cache of its own, which hooks into no compiler. Raises `SettingError`."""
        return cls(Settings.read(environment), environment.get(RUN_VARIABLE) or new_run())

    def key(self, kind: Kind, parts: Mapping[str, str]) -> Key:
        """`Key.of`, with the user's extra text as one more part. Records get its digest alone."""
        if not (extra := self.settings.extra_key):
            return Key.of(kind, parts)
        shown = {**parts, "extra": hashlib.sha256(os.fsencode(extra)).hexdigest()}
        return Key(kind, Key.of(kind, {**parts, "extra": extra}).digest, shown)

    def get(
        self, key: Key, *, accept: Callable[[str], bool] = lambda variant: True
    ) -> Entry | None:
        """The first trusted entry whose variant is accepted."""
        links.collect(key)
        with self.contained("look up an entry"):
            return self._get(Lookup(self._hurried, key, accept, self._sweeps.is_likely_new(key)))
        return None

    def put(self, key: Key, entry: Entry) -> None:
        """Share fresh work. It replaces a stored entry only if this process had that one."""
        self._reporter.compiled(key, entry.compile_seconds)
        self._sweeps.note_made(key)
        if self.settings.writes:
            with self.contained("store an entry"):
                earlier = self._known.get((key, entry.variant))
                self._send(self._packer.sign(key, entry, earlier))

    def offer(self, key: Key, read: Callable[[], Entry], *, variant: str = "") -> None:
        """Count a hit in the compiler's own disk cache, and share it if the store lacks it."""
        links.collect(key)
        self._reporter.hit(Event(Outcome.HIT, key.kind.name, key.digest, "compiler"))
        self._shelves.uses.note(self.settings.namespace, key)
        if self.settings.writes and (key, variant) not in self._known:
            with self.contained("store an entry"):
                if kept := self._packer.kept(key, variant):
                    self._send(Upload(kept, is_kept=True))
                elif not self._shelves.purges.may_cover(key):
                    self._send(self._packer.sign_found(key, read()))

    def set_aside(self, key: Key, cause: Exception | str, *, variant: str = "") -> None:
        """Report an entry that does not work. This process misses it, and its `put` replaces it."""
        with self.contained("set an entry aside"):
            signed = self._known.get((key, variant))
            if signed is None and (found := Lookup(self._hurried, key, variant.__eq__).run()):
                signed = self._known[key, variant] = found.signed
            if signed:
                self._shelves.set_aside(signed)
                detail = str(cause).partition("\n")[0]
                self._reporter.refusal(key, "the cache", EntryError(Refusal.UNUSABLE, detail))

    def collecting(self, kinds: Collection[Kind]) -> AbstractContextManager[list[Key]]:
        """The keys of these kinds that this thread looks up or offers inside, for `Entry.links`."""
        return links.collecting(kinds)

    @contextmanager
    def anticipating(self, work: str, kinds: Collection[Kind]) -> Iterator[Callable[[], bool]]:
        """Fetch in the background the entries of these kinds that like work asked for last time.

        Gives a function that tells whether the index has by now answered that it knows none.
        """
        name, writes = Key.of(Kind("hint"), {"work": work}).digest, self.settings.writes
        with (
            self.collecting(kinds) as needed,
            self._prefetcher.anticipating(name, needed, writes=writes) as seems_new,
        ):
            yield seems_new

    def sweeping(self, kind: Kind) -> AbstractContextManager[None]:
        """Enclose lookups of entries that are made together. Once one was absent and is `put`, the
        index's word that it lacks another is final, unless this cache has found a gap in it."""
        return self._sweeps.scope(kind)

    def preload(self, *, own_uploads_only: bool = False) -> None:
        """Import the store's libraries now, so that the processes forked from this one need not.

        With `own_uploads_only`, this process and those send nothing that others left unsent.
        """
        self._outbox.is_left_to_others = own_uploads_only
        with self.contained("import the store's libraries"):
            self._shelves.store.tier.store.import_libraries()

    def scan(self, kind: Kind) -> Iterator[tuple[Key, Mapping[str, str]]]:
        """The key and notes of each trusted entry of a kind in the store. Raises `StoreError`."""
        for signed in self._shelves.store.scan(kind):
            yield signed.record.key, signed.record.notes

    def single_flight(self, kind: Kind) -> AbstractContextManager[None]:
        """Inside, a miss of this kind waits for the host that makes the entry, or becomes that
        host. Enclose the `get`, the compile and the `put`, and nothing that waits for others."""
        return self._flights.scope(kind)

    def quiet(self) -> AbstractContextManager[None]:
        """Hold back uploads, whose threads would compete with the code that is being timed."""
        return self._uploader().paused() if self.settings.writes else nullcontext()

    def bypass(self, kind: Kind, reason: str) -> None:
        """Count work that could not be cached."""
        self._reporter.bypass(kind.name, reason)

    def compiling(self, function: str) -> AbstractContextManager[None]:
        """Put the misses and bypasses inside down to the user's function, "NAME (FILE:LINE)"."""
        return self._reporter.compiling(function)

    def retried(self, action: str, error: BaseException) -> None:
        """Count and warn of a compiler's passing fault. It is not the cache's, so never raised."""
        self._reporter.retried(action, error)

    def wants_verifying(self) -> bool:
        """Whether this hit is one of the share that should be compiled afresh and compared."""
        return random.SystemRandom().random() < self.settings.verify

    def verified(self, key: Key, difference: str) -> None:
        """Report how a hit differs from a fresh compile. No difference is an empty text."""
        self._reporter.verified(key, difference)

    def loading(self, kind: Kind) -> AbstractContextManager[Load]:
        """Count a hit of this kind, and those that follow inside, as one saving net of its load."""
        return self._reporter.loading(kind.name)

    @contextmanager
    def contained(self, action: str) -> Iterator[None]:
        """Turn an exception into a counted fault. If strict, raise the process's first fault."""
        self.raise_if_strict()
        try:
            yield
        except Exception as error:
            self._reporter.failure(action, error)
        self.raise_if_strict()

    def raise_if_strict(self) -> None:
        """For adapters to call where the compiler will not swallow the error."""
        self._reporter.raise_if_strict()

    def flush(self, seconds: float = EXIT_SECONDS) -> bool:
        """Send what waits, as happens at exit. False if a fault or the time limit left some."""
        return not self.settings.writes or self._uploader().drain(seconds)

    @property
    def has_unsent_work(self) -> bool:
        """Whether any process of this run has left something in the outbox."""
        return any(self._outbox.of_this_run())

    def _get(self, lookup: Lookup) -> Entry | None:
        key = lookup.key
        if self.settings.writes:
            self._uploader()  # whatever its workers leave unsent, this process sends at exit
        if (found := lookup.run()) is None:
            for _ in self._flights.second_looks(key):
                lookup = Lookup(self._hurried, key, lookup.accept)
                if found := lookup.run():
                    break
        for shelf, refusal in {each[1].reason: each for each in lookup.refusals}.values():
            self._reporter.refusal(key, shelf.label, refusal)
        for signed in lookup.unreadable:
            self._known[key, signed.record.variant] = signed
        if found is None:
            self._reporter.miss(key, lookup.miss_reason)
            self._expect_work()  # its workers may make entries, and leave them to this process
            if lookup.miss_reason == "absent":
                self._sweeps.note_absent(key)
            return None
        record = found.signed.record
        self._reporter.hit(
            Event(
                Outcome.HIT,
                key.kind.name,
                key.digest,
                lookup.tier,
                size=lookup.bytes_read,
                saved_seconds=record.compile_seconds,
            )
        )
        self._known[key, record.variant] = found.signed
        from_store = found.record_from is self._hurried.store
        if from_store and key.kind.policy is not Policy.STATE:  # which no index holds
            self._sweeps.note_gap_in_index()
        if self.settings.writes and (
            found.record_from is not self._hurried.index or lookup.refusals
        ):
            upload = Upload(found.signed, in_store=from_store, is_kept=not lookup.refusals)
            self._uploader().submit(upload)
        self._prefetcher.follow(record.notes.get(links.NOTE, ""))
        return Entry(found.files, record.variant, record.compile_seconds, record.notes)

    def _send(self, upload: Upload) -> None:
        record = upload.signed.record
        self._known[record.key, record.variant] = upload.signed
        if not upload.held_blobs:
            upload = self._outbox.add(upload)
            self._expect_work()
        self._uploader().submit(upload, last=self._flights.made(record.key, upload.signed.id))
        if self.settings.strict:  # a failed upload must reach the caller
            self.flush()

    def _expect_work(self) -> None:
        """A strict cache waits for each upload, so it has nothing to leave."""
        if self.settings.writes and not (self.settings.strict or self._outbox.is_left_to_others):
            self._courier.stand_by()

    def _publish(self, upload: Upload) -> None:
        try:
            self._publisher.publish(upload)
        except (StoreError, EntryError, OtherStoreError):
            raise
        except Exception as error:
            self._reporter.failure("upload an entry", error)
