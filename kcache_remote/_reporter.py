"""Makes sure that no fault is silent: each is counted, warned of once, and raised if strict."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from ._errors import EntryError, Fault, KcacheError, StoreError
from ._journal import Event, Journal, Outcome, log
from ._key import Key
from ._redact import redact
from ._settings import Settings
from ._stores import Store


@dataclass
class Load:
    """The lookups that together restore one piece of work."""

    used: bool = True
    """Set to False if the compiler turned down what was found."""
    hits: list[Event] = field(default_factory=list)


_load: ContextVar[Load | None] = ContextVar("load", default=None)


class Reporter:
    def __init__(self, settings: Settings, journal: Journal) -> None:
        self._settings = settings
        self.journal = journal
        self._first_fault: str | None = None

    def hit(self, event: Event) -> None:
        if (load := _load.get()) is None:
            self.journal.record(event)
        else:
            load.hits.append(event)

    @contextmanager
    def loading(self) -> Iterator[Load]:
        load, started = Load(), time.monotonic()
        token = _load.set(load)
        try:
            yield load
        except BaseException:
            load.used = False
            raise
        finally:
            _load.reset(token)
            for first in load.hits[:1]:
                if not load.used:
                    load.hits.pop(0)
                    self.journal.record(
                        Event(Outcome.MISS, first.kind, first.key, reason="unusable")
                    )
                elif first.saved_seconds:
                    # The first entry's compile time includes that of the entries it refers to.
                    first.saved_seconds = max(0, first.saved_seconds - (time.monotonic() - started))
                    for inner in load.hits[1:]:
                        inner.saved_seconds = 0
            for event in load.hits:
                self.hit(event)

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
