"""Records a cache's hits, misses and bypasses, each with the user's function that it was for."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace

from .._base.chance import CHANCE
from .._base.clock import Clock
from .._base.context import scoped
from .._base.errors import UncertainError
from .._config.settings import Settings
from .._format.details import DETAILS_NOTE, FUNCTION_NOTE, name_of, pack, to_note
from .._format.key import Key, Kind
from .._format.wording import LINKING_FIELDS, Details
from .faults import Faults
from .journal import Event, Journal, MissReason, Outcome, variant_mark
from .run_settings import remember
from .savings import is_new_to_compiler, note_had


@dataclass
class Load:
    """The lookups that together restore one piece of work. See `Events.loading`."""

    kind: str
    miss_reason: MissReason | None = None
    """Set it if what was found is not used after all. Its hit then counts as a miss."""
    is_repeated: bool = False
    """Set it if the same lookup follows, which is then the one that counts."""
    hits: list[Event] = field(default_factory=list, repr=False)


@dataclass
class Bypass:
    """What `Events.bypass_on_error` counted."""

    reason: str = ""
    """Empty if the block ended without an error."""


_load: ContextVar[Load | None] = ContextVar("load", default=None)
_function: ContextVar[str] = ContextVar("function", default="")
_bypasses: ContextVar[list[Event] | None] = ContextVar("bypasses", default=None)
"""Those in the innermost `compiling` block."""


class Events:
    """Feeds `kcache stats` and `kcache explain`. It is `Cache.events`.

    Adapters use the methods down to `verified`. The core calls the rest.
    """

    def __init__(self, settings: Settings, journal: Journal, faults: Faults, clock: Clock) -> None:
        self._settings, self._journal, self._faults, self._clock = settings, journal, faults, clock
        self._functions: dict[str, str] = {}
        """By missed key. A training graph is stored only after its compile has returned."""
        self._uncompiled: set[str] = set()
        """The missed keys whose compile time is not counted yet."""
        self._has_missed = False

    @contextmanager
    def compiling(self, function: str) -> Iterator[None]:
        """Put the misses and bypasses inside the block down to a user's function or file.

        Write it as "NAME" or "NAME (FILE:LINE)". An empty text changes nothing. The block's time is
        the cost of the first bypass in it.
        """
        if not function:
            yield
            return
        started, bypasses = self._clock.monotonic(), list[Event]()
        with scoped(_function, str(function)), scoped(_bypasses, bypasses):
            yield
        if bypasses:
            cost = replace(bypasses[0], outcome=Outcome.COMPILE_UNCACHED, time=0.0)
            self._journal.record(replace(cost, compile_seconds=self._clock.monotonic() - started))

    def bypass(self, kind: Kind, reason: str) -> None:
        """Count work that cannot be cached. Equal reasons count together, so keep paths out."""
        event = Event(Outcome.BYPASS, kind.name, reason=str(reason), function=_function.get())
        self._journal.record(event)
        if (bypasses := _bypasses.get()) is not None:
            bypasses.append(event)

    def excuse(self, key: Key) -> None:
        """Say that a missed key is not meant to have an entry, so that no gate fails for it."""
        self._journal.record(_about(key, Outcome.EXCUSED))

    @contextmanager
    def bypass_on_error(
        self, kind: Kind, action: str, reason: str = "its key could not be completed"
    ) -> Iterator[Bypass]:
        """Count a bypass if the block, which derives a key, raises. The code after it goes on.

        An `UncertainError` gives the reason. Any other error is also a fault of `action`, as with
        `Faults.catch`, and is counted under `reason`.
        """
        bypass = Bypass(reason)
        with self._faults.catch(action):
            try:
                yield bypass
                bypass.reason = ""
            except UncertainError as doubt:
                bypass.reason = str(doubt) or reason
        if bypass.reason:
            self.bypass(kind, bypass.reason)

    @contextmanager
    def loading(self, kind: Kind) -> Iterator[Load]:
        """Hold back the hits inside the block, from the first of this kind on, until it ends.

        They count as one saving, less the time that the block took. If it raises, the first
        counts as a miss.
        """
        load, started = Load(kind.name), self._clock.monotonic()
        try:
            with scoped(_load, load):
                yield load
        except BaseException:
            load.miss_reason, load.is_repeated = MissReason.UNUSABLE, False
            raise
        finally:
            if load.hits:
                self._count_load(load, self._clock.monotonic() - started)

    def wants_verifying(self) -> bool:
        """Draw whether a hit is among the share that KCACHE_VERIFY has compiled afresh."""
        return CHANCE.random() < self._settings.verify

    def verified(self, key: Key, difference: str) -> None:
        """Count a hit that was compared with a fresh compile. A `difference` is a fault."""
        reason = "different" if difference else "same"
        self._journal.record(Event(Outcome.VERIFICATION, key.kind.name, key.digest, reason=reason))
        if difference:
            path = self._journal.append(f"{key.digest[:16]}.diff", difference)
            message = f"a cached {key.kind.name} entry differs from a fresh compile: see {path}."
            self._faults.warn(key, f"{message} If it is stale, change KCACHE_EXTRA_KEY.")

    def hit(
        self, key: Key, tier: str, size: int = 0, saved_seconds: float = 0.0, variant: str = ""
    ) -> None:
        """Count a hit, for which `size` bytes came from the shared tiers.

        It saves nothing if the compiler's own disk cache would have served it.
        """
        if saved_seconds and is_new_to_compiler(key, variant):
            note_had(key, variant)
        else:
            saved_seconds = 0.0
        event = _about(key, Outcome.HIT, variant)
        self._count_hit(replace(event, tier=tier, size=size, saved_seconds=saved_seconds))

    def miss(self, key: Key, reason: str) -> None:
        """Count a miss, and keep what `kcache explain` needs to compare its key with others."""
        if not self._has_missed:
            self._has_missed = True
            remember(self._settings, self._journal)
        evidence = {
            "policy": key.kind.policy,
            "links": {name: getattr(key.kind.wording, name) for name in LINKING_FIELDS},
            "parts": dict(key.parts),
            "details": self._details(key),
        }
        self._count_miss(replace(_about(key, Outcome.MISS), reason=reason, evidence=pack(evidence)))

    def compiled(self, key: Key, seconds: float, variant: str = "") -> None:
        """Record a build and what its miss cost, whether or not this host shares the result."""
        self._journal.record(_about(key, Outcome.BUILT, variant))
        note_had(key, variant)
        if key.digest in self._uncompiled and seconds:
            self._uncompiled.discard(key.digest)
            function = self._functions[key.digest]
            event = Event(Outcome.COMPILE, key.kind.name, key.digest, function=function)
            self._journal.record(replace(event, compile_seconds=seconds))

    def notes(self, key: Key) -> dict[str, str]:
        """The notes that a record carries, so that other hosts can explain their misses by it."""
        details = self._details(key)
        notes = {
            FUNCTION_NOTE: name_of(self._functions.get(key.digest, _function.get())),
            DETAILS_NOTE: to_note(details, key.kind.wording) if details else "",
        }
        return {name: text for name, text in notes.items() if text}

    def _details(self, key: Key) -> Details:
        """Ask the adapter for a key's details. Empty if it has none, or fails."""
        try:
            return key.details() if key.details else {}
        except Exception as error:
            self._faults.failure("describe a key", error)
            return {}

    def _count_hit(self, event: Event) -> None:
        """Record a hit, or hand it to the `loading` block that it belongs to."""
        if (load := _load.get()) and (load.hits or event.kind == load.kind):
            load.hits.append(event)
        else:
            self._journal.record(event)

    def _count_miss(self, miss: Event) -> None:
        self._functions[miss.key] = miss.function = _function.get()
        self._uncompiled.add(miss.key)
        self._journal.record(miss)

    def _count_load(self, load: Load, seconds: float) -> None:
        """Record the hits that a `loading` block of that many seconds has held back."""
        first, *inner = load.hits
        is_used = not (load.miss_reason or load.is_repeated)
        if is_used:
            self._count_hit(replace(first, saved_seconds=max(0, first.saved_seconds - seconds)))
        elif load.miss_reason and not load.is_repeated:
            miss = Event(Outcome.MISS, first.kind, first.key, policy=first.policy)
            self._count_miss(replace(miss, reason=load.miss_reason, variant=first.variant))
        # The first entry's compile time includes that of the entries it refers to.
        is_included = is_used and first.saved_seconds
        for event in inner:
            self._count_hit(replace(event, saved_seconds=0) if is_included else event)


def _about(key: Key, outcome: Outcome, variant: str = "") -> Event:
    """An event that names an entry."""
    kind, mark = key.kind, variant_mark(variant)
    return Event(outcome, kind.name, key.digest, policy=kind.policy, variant=mark)
