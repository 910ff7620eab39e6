"""Makes sure that no fault is silent: each is counted, warned of once, and raised if strict."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace

from ._errors import EntryError, Fault, KcacheError, StoreError
from ._journal import Event, Journal, Outcome, log
from ._key import Key
from ._redact import redact
from ._settings import Settings
from ._stores import Store


@dataclass
class Load:
    """The lookups that together restore one piece of work."""

    kind: str
    turned_down: str = ""
    """Why what was found is not used, if so. Its hit then counts as a miss."""
    hits: list[Event] = field(default_factory=list)


_load: ContextVar[Load | None] = ContextVar("load", default=None)


class Reporter:
    def __init__(self, settings: Settings, journal: Journal) -> None:
        self._settings = settings
        self.journal = journal
        self._first_fault: str | None = None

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
            self.journal.record(Event(Outcome.MISS, first.kind, first.key, reason=load.turned_down))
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
        where = redact(store.url).removeprefix("file://")
        setting = "the local tier (KCACHE_DIR) " if store.label == "local" else ""
        self._fault((store.label, fault.reason), f"{setting}{where} failed ({fault}). {fault.mend}")

    def refusal(self, key: Key, tier: str, refusal: EntryError) -> None:
        self.journal.record(Event(Outcome.REFUSAL, key.kind.name, key.digest, tier, refusal.reason))
        message = f"refused a {key.kind.name} entry from {tier} ({refusal}). {refusal.mend}"
        if self._settings.writes:  # it is about to repair the entry, which raising would prevent
            self.journal.warn_once(refusal.reason, message)
        else:
            self._fault(refusal.reason, message)

    def failure(self, action: str, error: Exception) -> None:
        """Something that is neither a store's fault nor a bad entry."""
        log.debug("could not %s", action, exc_info=error)
        reason = error.reason if isinstance(error, EntryError) else Fault.FAILED
        self.journal.record(Event(Outcome.ERROR, tier=action, reason=reason))
        self._fault(action, f"could not {action} ({type(error).__name__}: {error}).")

    def raise_if_strict(self) -> None:
        if self._settings.strict and self._first_fault:
            raise KcacheError(f"{self._first_fault} (Raised because KCACHE_STRICT is set.)")

    def _fault(self, topic: object, message: str) -> None:
        self._first_fault = self._first_fault or message
        outlook = "" if self._settings.strict else " The program goes on."
        self.journal.warn_once(topic, message + outlook)
