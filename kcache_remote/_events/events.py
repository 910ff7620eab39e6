"""Makes sure that no fault is silent: each is counted, warned of once, and raised if strict."""

import logging
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace

from .._base.errors import EntryError, Fault, KcacheError, StoreError
from .._base.redact import scrub
from .._config.settings import Settings
from .._format.details import DETAILS_NOTE, FUNCTION_NOTE, pack, to_note
from .._format.key import Details, Key
from .._stores.store import Store
from .fleet_sender import StatsSender, fleet_of
from .journal import Event, Journal, Outcome, log
from .run_settings import remember


@dataclass
class Load:
    """The lookups that together restore one piece of work."""

    kind: str
    turned_down: str = ""
    """Why what was found is not used, if so. Its hit then counts as a miss."""
    hits: list[Event] = field(default_factory=list)


_load: ContextVar[Load | None] = ContextVar("load", default=None)
_function: ContextVar[str] = ContextVar("function", default="")


class Reporter:
    def __init__(self, settings: Settings, journal: Journal) -> None:
        self._settings = settings
        self.journal = journal
        self._first_fault: str | None = None
        self._functions: dict[str, str] = {}
        """By missed key. A training graph is stored only after its compile has returned."""
        self._uncompiled: set[str] = set()
        self._has_missed = False
        if fleet := fleet_of(settings):
            journal.after_each_event = StatsSender(fleet, journal.folder).notice

    @contextmanager
    def compiling(self, function: str) -> Iterator[None]:
        token = _function.set(function)
        try:
            yield
        finally:
            _function.reset(token)

    def miss(self, key: Key, reason: str) -> None:
        if not self._has_missed:
            self._has_missed = True
            remember(self._settings, self.journal)
        evidence = {
            "policy": key.kind.policy,
            "parts": dict(key.parts),
            "details": self._details(key),
        }
        self._miss(key.kind.name, key.digest, reason, pack(evidence))

    def _miss(self, kind: str, key: str, reason: str, evidence: str = "") -> None:
        self._functions[key] = function = _function.get()
        self._uncompiled.add(key)
        self.journal.record(
            Event(Outcome.MISS, kind, key, reason=reason, function=function, evidence=evidence)
        )

    def bypass(self, kind: str, reason: str) -> None:
        self.journal.record(Event(Outcome.BYPASS, kind, reason=reason, function=_function.get()))

    def compiled(self, key: Key, seconds: float) -> None:
        """Count what a miss cost, whether or not this host shares the result."""
        if key.digest in self._uncompiled and seconds:
            self._uncompiled.discard(key.digest)
            function = self._functions[key.digest]
            event = Event(Outcome.COMPILE, key.kind.name, key.digest, function=function)
            self.journal.record(replace(event, compile_seconds=seconds))

    def notes(self, key: Key) -> dict[str, str]:
        """What a record carries so that other hosts can explain their misses by it."""
        details = self._details(key)
        notes = {
            FUNCTION_NOTE: self._functions.get(key.digest, _function.get()).partition(" (")[0],
            DETAILS_NOTE: to_note(details) if details else "",
        }
        return {name: text for name, text in notes.items() if text}

    def _details(self, key: Key) -> Details:
        try:
            return key.details() if key.details else {}
        except Exception as error:
            self.failure("describe a key", error)
            return {}

    def hit(self, event: Event) -> None:
        if (load := _load.get()) and (load.hits or event.kind == load.kind):
            load.hits.append(event)
        else:
            self.journal.record(event)

    @contextmanager
    def loading(self, kind: str) -> Iterator[Load]:
        load, started = Load(kind), time.monotonic()
        token = _load.set(load)
        try:
            yield load
        except BaseException:
            load.turned_down = "unusable"
            raise
        finally:
            _load.reset(token)
            if load.hits:
                self._settle(load, time.monotonic() - started)

    def _settle(self, load: Load, seconds: float) -> None:
        first, *inner = load.hits
        if load.turned_down:
            self._miss(first.kind, first.key, load.turned_down)
        else:
            self.hit(replace(first, saved_seconds=max(0, first.saved_seconds - seconds)))
        # The first entry's compile time includes that of the entries it refers to.
        is_counted = first.saved_seconds and not load.turned_down
        for event in inner:
            self.hit(replace(event, saved_seconds=0) if is_counted else event)

    def verified(self, key: Key, difference: str) -> None:
        reason = "different" if difference else "same"
        self.journal.record(Event(Outcome.VERIFICATION, key.kind.name, key.digest, reason=reason))
        if difference:
            path = self.journal.append(f"{key.digest[:16]}.diff", difference)
            message = f"a cached {key.kind.name} entry differs from a fresh compile: see {path}."
            self._fault(key, f"{message} If it is stale, change KCACHE_EXTRA_KEY.")

    def store_fault(self, store: Store, fault: StoreError) -> None:
        self.journal.record(Event(Outcome.ERROR, tier=store.label, reason=fault.reason))
        where = store.address
        setting = "the local tier (KCACHE_DIR) " if store.label == "local" else ""
        message = f"{setting}{where} failed ({fault}). {fault.mend}"
        if self._settings.writes and store.url == self._settings.url:
            message += " What cannot be sent waits for the next writer with this KCACHE_DIR."
        self._fault((store.label, fault.reason), message)

    def refusal(self, key: Key, tier: str, refusal: EntryError) -> None:
        event = Event(Outcome.REFUSAL, key.kind.name, key.digest, tier, refusal.reason)
        self.journal.record(replace(event, evidence=refusal.detail))
        message = f"refused a {key.kind.name} entry from {tier} ({refusal}). {refusal.mend}"
        if self._settings.writes:  # it is about to repair the entry, which raising would prevent
            self.journal.warn_once(refusal.reason, message)
        else:
            self._fault(refusal.reason, message)

    def failure(self, action: str, error: Exception) -> None:
        """Something that is neither a store's fault nor a bad entry."""
        if log.isEnabledFor(logging.DEBUG):
            log.debug("could not %s: %s", action, scrub("".join(traceback.format_exception(error))))
        reason = error.reason if isinstance(error, EntryError) else Fault.FAILED
        self.journal.record(Event(Outcome.ERROR, tier=action, reason=reason))
        self._fault(action, f"could not {action} ({type(error).__name__}: {scrub(str(error))}).")

    def retried(self, action: str, error: BaseException) -> None:
        """Not a fault even if strict: the next attempt decides."""
        self.journal.record(Event(Outcome.ERROR, tier=action, reason="retried"))
        cause = f"{type(error).__name__}: {''.join(str(error).splitlines()[:1])}"
        message = f"could not {action} ({scrub(cause)}), and is trying again."
        self.journal.warn_once(("retried", action), message)

    def raise_if_strict(self) -> None:
        if self._settings.strict and self._first_fault:
            raise KcacheError(f"{self._first_fault} (Raised because KCACHE_STRICT is set.)")

    def _fault(self, topic: object, message: str) -> None:
        self._first_fault = self._first_fault or message
        outlook = "" if self._settings.strict else " The program goes on."
        self.journal.warn_once(topic, message + outlook)
