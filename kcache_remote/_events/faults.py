"""Makes sure that no fault is silent: each is counted, warned of once, and raised if strict."""

import logging
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from .._base.errors import EntryError, Fault, StoreError, StrictError
from .._base.redact import scrub
from .._config.settings import Settings
from .._format.key import Key
from .._stores.remedies import remedy_for
from .._stores.store import Store
from .journal import Event, Journal, Outcome, log


class Faults:
    """Handles what goes wrong in a cache, or in an adapter. It is `Cache.faults`.

    Adapters use `catch`, `raise_if_strict` and `retried`. The core calls the rest.
    """

    def __init__(self, settings: Settings, journal: Journal) -> None:
        self._settings, self._journal = settings, journal
        self._first_message: str | None = None

    @contextmanager
    def catch(self, action: str) -> Iterator[None]:
        """Turn an exception inside the block into a counted fault, and go on after the block.

        `action` completes the warning "could not ...", as in "load a kernel". Under KCACHE_STRICT
        the process's first fault is raised instead, as a `KcacheError`.
        """
        self.raise_if_strict()
        try:
            yield
        except StrictError:
            raise
        except Exception as error:
            self.failure(action, error)
        self.raise_if_strict()

    def raise_if_strict(self) -> None:
        """Under KCACHE_STRICT, raise the process's first fault, if there was one.

        Call it where the compiler will not swallow the error.
        """
        if self._settings.strict and self._first_message:
            raise StrictError(self._first_message)

    def retried(self, action: str, error: BaseException) -> None:
        """Count and warn of a compiler's failed attempt. Never raised: the next attempt decides."""
        self._journal.record(Event(Outcome.ERROR, tier=action, reason="retried"))
        cause = f"{type(error).__name__}: {''.join(str(error).splitlines()[:1])}"
        message = f"could not {action} ({scrub(cause)}), and is trying again."
        self._journal.warn_once(("retried", action), message)

    def store_fault(self, store: Store, fault: StoreError) -> None:
        """Count and warn of a failed request to a store."""
        self._journal.record(Event(Outcome.ERROR, tier=store.label, reason=fault.reason))
        setting = "the local tier (KCACHE_DIR) " if store.label == "local" else ""
        message = f"{setting}{store.address} failed ({fault}). {remedy_for(store, fault)}"
        if self._settings.writes and store.url == self._settings.url:
            message += " What cannot be sent waits for the next writer with this KCACHE_DIR."
        self.warn((store.label, fault.reason), message)

    def refusal(self, key: Key, tier: str, refusal: EntryError) -> None:
        """Count and warn of an entry that failed a check."""
        kind, detail = key.kind.name, refusal.detail
        self._journal.record(
            Event(Outcome.REFUSAL, kind, key.digest, tier, refusal.reason, evidence=detail)
        )
        message = f"refused a {kind} entry from {tier} ({refusal}). {refusal.remedy}"
        if self._settings.writes:  # it is about to replace the entry, which raising would prevent
            self._journal.warn_once(refusal.reason, message)
        else:
            self.warn(refusal.reason, message)

    def failure(self, action: str, error: Exception) -> None:
        """Count and warn of an error that is neither a store's fault nor a refusal."""
        if log.isEnabledFor(logging.DEBUG):
            log.debug("could not %s: %s", action, scrub("".join(traceback.format_exception(error))))
        reason = error.reason if isinstance(error, EntryError) else Fault.FAILED
        self._journal.record(Event(Outcome.ERROR, tier=action, reason=reason))
        self.warn(action, f"could not {action} ({type(error).__name__}: {scrub(str(error))}).")

    def warn(self, topic: object, message: str) -> None:
        """Log one warning for each topic, and keep the first message for `raise_if_strict`."""
        self._first_message = self._first_message or message
        outlook = "" if self._settings.strict else " The program goes on."
        self._journal.warn_once(topic, message + outlook)
