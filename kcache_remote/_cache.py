"""The cache that adapters use. It joins the read side, the write side and single flight."""

import errno
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Self, TypeVar

from ._base.background import Background
from ._base.clock import SYSTEM_CLOCK, Clock
from ._base.errors import EntryError, KcacheError, Refusal
from ._base.forks import PerProcess
from ._config.settings import Settings
from ._events.events import Events
from ._events.faults import Faults
from ._events.journal import RUN_VARIABLE, Journal, new_run
from ._events.reports import Reports
from ._format.entry import Entry
from ._format.key import Key, Kind, checked_parts, with_extra
from ._format.record import SignedRecord
from ._format.wording import Details
from ._read.lookups import Lookups
from ._read.outcome import Hit, Miss
from ._single_flight import Flights
from ._tiers.tier import Role
from ._tiers.tiers import Tiers
from ._write.exit_deadline import EXIT_SECONDS
from ._write.packer import Packer
from ._write.upload import Upload
from ._write.uploads import Uploads

T = TypeVar("T")
Parts = Mapping[str, str]

# Each of the three tiers may hold a different entry that fails to load.
_MOST_LOADS = 3
# An error in loading that has one of these is the host's, and says nothing of the entry.
_HOST_ERRNOS = (errno.EACCES, errno.EDQUOT, errno.EMFILE, errno.ENOMEM, errno.ENOSPC, errno.EROFS)


def _any_variant(variant: str) -> bool:
    return True


class Cache:
    """A signed cache that a fleet shares. `memoize` is all that most adapters need of it.

    It is safe to use from any thread, and on both sides of a fork. Unless KCACHE_STRICT is set, no
    fault of the cache or its stores is raised: it is counted and warned of, and a get misses.
    """

    def __init__(self, settings: Settings, run: str, clock: Clock = SYSTEM_CLOCK) -> None:
        """Events are filed under the name `run`. Making a cache reaches no server."""
        self.settings, self.clock = settings, clock
        background = PerProcess(lambda: Background(clock))
        journal = Journal(settings.events_dir, run, clock, lambda: self.reports.note_event())
        self.faults = Faults(settings, journal)
        self.events = Events(settings, journal, self.faults, clock)
        self._tiers = Tiers(settings, self.faults.store_fault, clock, outage_folder=journal.folder)
        self.lookups = Lookups(self._tiers, self.events, self.faults, background)
        self.uploads = Uploads(settings, self._tiers, journal, self.faults, background)
        self._packer = Packer(settings, self._tiers, self.events.notes)
        self._flights = Flights(settings, self._tiers, self.uploads, journal, background)
        self.reports: Reports = Reports(settings, journal, self._tiers.redis, background)
        self._last_seen: dict[tuple[Key, str], SignedRecord] = {}
        """By key and variant, the record that this process got or made last."""

    @classmethod
    def from_environment(
        cls, environment: Mapping[str, str] = os.environ, clock: Clock = SYSTEM_CLOCK
    ) -> Self:
        """Open a cache from the KCACHE_ variables, with no hooks. Raises `SettingError`."""
        return cls(Settings.read(environment), environment.get(RUN_VARIABLE) or new_run(), clock)

    def memoize(
        self,
        kind: Kind,
        *,
        key: Parts | Callable[[], Parts | None],
        build: Callable[[], T],
        save: Callable[[T], Entry | None],
        load: Callable[[Entry], T],
        name: str = "",
        single_flight: bool = True,
        accept: Callable[[str], bool] = _any_variant,
        details: Callable[[], Details] | None = None,
    ) -> T:
        """Return `load(entry)` if the fleet has the work, or else `build()`, and share that.

            cache.memoize(
                LIBRARY,
                key=lambda: compiler.key_parts(source, flags),
                build=lambda: run_compiler(source, flags, output),
                save=lambda path: Entry({"library.so": path.read_bytes()}),
                load=lambda entry: write(output, entry.files["library.so"]),
            )

        Only an error of `build` reaches the caller. `build` runs at most once, and is timed.

        Args:
            key: The named parts of the key, or a function that gives them. If a part is empty or
                the function raises, the work is built and counted as a bypass; `UncertainError`
                gives the reason. If it returns None, the work is built and not counted. It is
                called again after a build, which is not shared if its inputs changed meanwhile.
            save: Turns what was built into an entry, or gives None not to share it. It is called
                only on hosts that write.
            load: Turns an entry into what `build` would have returned. If it raises, the entry is
                rejected, and a fresh build replaces it.
            name: What statistics and `kcache explain` call the work, such as a file's name.
            single_flight: Whether the hosts that miss together wait for one of them. Turn it off
                if `build` is very quick, or needs other hosts to build at the same time.
            accept: Whether an entry's variant suits this host, if `save` gives entries one.
            details: Spells out the key for `kcache explain`.
        """
        with self.events.compiling(name):
            if (whole_key := self._derive_key(kind, key)) is None:
                return build()
            whole_key = replace(whole_key, details=details)
            with self.single_flight(kind) if single_flight else nullcontext():
                if loaded := self.load(whole_key, lambda entry: [load(entry)], accept=accept):
                    return loaded[0]
                started = self.clock.monotonic()
                built = build()
                seconds = self.clock.monotonic() - started
                with self.faults.catch(f"store a {kind.name} entry"):
                    if entry := save(built) if self.settings.writes else Entry({}):
                        entry = replace(entry, compile_seconds=entry.compile_seconds or seconds)
                        if self._derive_key(kind, key) == whole_key:
                            self.put(whole_key, entry)
                return built

    def key(self, kind: Kind, parts: Parts) -> Key:
        """Make the key of these named parts, in any order, with KCACHE_EXTRA_KEY as one more."""
        return with_extra(Key.of(kind, parts), self.settings.extra_key)

    def get(self, key: Key, *, accept: Callable[[str], bool] = _any_variant) -> Entry | None:
        """Return the first trusted entry whose variant is accepted, or None.

        Its signature and every byte of its files have been checked. It is then in the local tier.
        """
        with self.faults.catch("look up an entry"):
            key = with_extra(key, self.settings.extra_key)
            outcome = self.lookups.run(key, accept)
            if isinstance(outcome, Miss):
                for _ in self._flights.waits(key):
                    if isinstance(outcome := self.lookups.run(key, accept), Hit):
                        break
            self.lookups.report(key, outcome)
            self._remember(key, outcome)
            if self.settings.writes:
                self._prepare_to_write(outcome)
            if isinstance(outcome, Hit):
                self.lookups.follow_links(outcome)
                return outcome.entry
        return None

    def load(
        self, key: Key, load: Callable[[Entry], T], *, accept: Callable[[str], bool] = _any_variant
    ) -> T | None:
        """Return `load(entry)` for the key's entry, or None if there is none that loads.

        It is the first half of `memoize`, for a build that cannot be one call. An entry for which
        `load` raises is rejected, unless the error is the host's, such as a full disk.
        """
        with self.faults.catch(f"load a {key.kind.name} entry"):
            for attempt in range(1, _MOST_LOADS + 1):
                with self.events.loading(key.kind) as loading:
                    if (entry := self.get(key, accept=accept)) is None:
                        break
                    try:
                        return load(entry)
                    except Exception as error:
                        if _is_host_error(error) or attempt == _MOST_LOADS:
                            raise
                        self.reject(key, error, variant=entry.variant)
                        loading.is_repeated = True
        return None

    def put(self, key: Key, entry: Entry) -> None:
        """Sign fresh work and queue its upload. It waits on disk, or in memory if it does not fit.

        The store keeps the first entry for a key and variant. This one replaces it only if that
        is damaged, or is the one that this process got. A host that only reads stores nothing.
        """
        key = with_extra(key, self.settings.extra_key)
        self.lookups.report_built(key, entry.compile_seconds, entry.variant)
        if self.settings.writes:
            with self.faults.catch("store an entry"):
                links = [with_extra(each, self.settings.extra_key) for each in entry.links]
                earlier = self._last_seen.get((key, entry.variant))
                self._send(self._packer.pack_fresh(key, replace(entry, links=links), earlier))

    def share(self, key: Key, read: Callable[[], Entry], *, variant: str = "") -> None:
        """Count a hit in the compiler's own disk cache, and share it if the store lacks it.

        `read` makes the entry. It is called only if the local tier has no copy.
        """
        key = with_extra(key, self.settings.extra_key)
        self.lookups.report_compiler_hit(key, variant)
        if self.settings.writes and (key, variant) not in self._last_seen:
            with self.faults.catch("store an entry"):
                if upload := self._packer.pack_found(key, variant, read):
                    self._send(upload)

    def reject(self, key: Key, cause: Exception | str, *, variant: str = "") -> None:
        """Report an entry that does not work. This process misses it, and its `put` replaces it."""
        with self.faults.catch("reject an entry"):
            key = with_extra(key, self.settings.extra_key)
            if (key, variant) not in self._last_seen:
                self._remember(key, self.lookups.run(key, variant.__eq__))
            if signed := self._last_seen.get((key, variant)):
                self._tiers.reject(signed)
                detail = str(cause).partition("\n")[0]
                self.faults.refusal(key, "the cache", EntryError(Refusal.UNUSABLE, detail))

    def single_flight(self, kind: Kind) -> AbstractContextManager[None]:
        """Have a miss of this kind inside the block wait for another host that compiles the entry.

        If there is none, this host takes the lease, and others wait for it. Enclose the `get`, the
        compile and the `put`, and nothing that waits for other hosts. It needs a Redis.
        """
        return self._flights.begin(kind)

    def scan(self, kind: Kind) -> Iterator[tuple[Key, Mapping[str, str]]]:
        """Yield the key and notes of a kind's trusted entries in the store. Raises `StoreError`."""
        for signed in self._tiers.store.scan(kind):
            yield replace(signed.record.key, parts={}), signed.record.notes

    def flush(self, seconds: float = EXIT_SECONDS) -> bool:
        """Wait for the uploads, as an exit does. False if a fault or the time limit left some."""
        return self.uploads.flush(seconds)

    def _derive_key(self, kind: Kind, key: Parts | Callable[[], Parts | None]) -> Key | None:
        """Make the key for `memoize`. None if it has none, which an error counts as a bypass."""
        with self.events.bypass_on_error(kind, f"derive the key of a {kind.name} entry"):
            if (parts := key() if callable(key) else key) is not None:
                return self.key(kind, checked_parts(parts))
        return None

    def _remember(self, key: Key, outcome: Hit | Miss) -> None:
        """Keep the records that a lookup met, which this process's `put` is to replace."""
        for signed in (*outcome.unusable, *([outcome.signed] if isinstance(outcome, Hit) else [])):
            self._last_seen[key, signed.record.variant] = signed

    def _prepare_to_write(self, outcome: Hit | Miss) -> None:
        """On a miss, start the courier. On a hit, queue it for shared tiers that may lack it."""
        queue = self.uploads.queue()  # what its workers leave unsent, this process sends at exit
        if isinstance(outcome, Miss):
            self.uploads.expect_entries()
        elif outcome.record_from is not Role.INDEX or outcome.refusals:
            in_store = outcome.record_from is Role.STORE
            queue.submit(Upload(outcome.signed, in_store=in_store, was_hit=not outcome.refusals))

    def _send(self, upload: Upload) -> None:
        """Hand a packed entry to the uploads. If hosts wait for it, it follows earlier uploads."""
        record = upload.signed.record
        self._last_seen[record.key, record.variant] = upload.signed
        self.uploads.send(upload, after_earlier=self._flights.note_upload(record.key, upload.id))


def _is_host_error(error: Exception) -> bool:
    """Whether an error in loading comes from the host or the cache, and not from the entry."""
    is_full_or_forbidden = isinstance(error, OSError) and error.errno in _HOST_ERRNOS
    return is_full_or_forbidden or isinstance(error, KcacheError | MemoryError)
