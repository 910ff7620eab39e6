"""The families of error: wrong settings, uncertain keys, bad content and failed transfers."""

from enum import StrEnum

from .redact import scrub


class KcacheError(Exception):
    """The base of every error that kcache raises."""


class SettingError(KcacheError):
    """A setting cannot be used. The message names the cause and the remedy."""


class StrictError(KcacheError):
    """A fault that would have been a warning without KCACHE_STRICT."""

    def __str__(self) -> str:
        return f"{self.args[0]} (Raised because KCACHE_STRICT is set.)"


class UncertainError(KcacheError):
    """No key can be derived that surely covers the work. The message is the reason to count."""


class Refusal(StrEnum):
    """Why bytes from a store were not accepted."""

    CHANGED = "changed"
    CUT = "cut"
    UNSIGNED = "unsigned"
    SWAPPED = "swapped"
    UNKNOWN_SIGNER = "unknown-signer"
    NEWER_FORMAT = "newer-format"
    MISSING_BLOB = "missing-blob"
    TOO_LARGE = "too-large"
    UNSAFE_NAME = "unsafe-name"
    MALFORMED = "malformed"
    UNUSABLE = "unusable"


class EntryError(KcacheError):
    """An entry's content is not acceptable."""

    def __init__(self, reason: Refusal, detail: str) -> None:
        super().__init__(reason, detail)
        self.reason = reason
        self.detail = detail

    def __str__(self) -> str:
        return f"{self.reason}: {self.detail}"

    @property
    def remedy(self) -> str:
        """What the user can do about it, as a sentence."""
        if self.reason is Refusal.UNKNOWN_SIGNER:
            return "If that key is one of yours, add it to KCACHE_TRUSTED_KEYS."
        if self.reason is Refusal.NEWER_FORMAT:
            return "Upgrade kcache-remote on this host."
        return "The next writer replaces it."


class Fault(StrEnum):
    """Why a store did not do what was asked."""

    UNREACHABLE = "unreachable"
    SLOW = "slow"
    BUSY = "busy"
    BAD_CREDENTIALS = "bad-credentials"
    FORBIDDEN = "forbidden"
    READ_ONLY = "read-only"
    FULL = "full"
    NOT_FOUND = "not-found"
    FAILED = "failed"


_REMEDIES = {
    Fault.UNREACHABLE: "Check the address, and that the server is up.",
    Fault.SLOW: "Check the server's load and the network path to it.",
    Fault.BUSY: "Check the server's load.",
    Fault.BAD_CREDENTIALS: "Check this host's credentials for it.",
    Fault.FORBIDDEN: (
        "Grant this host the right, or set KCACHE_MODE=read-only if it should not write."
    ),
    Fault.READ_ONLY: "Point writers at a writable store, or set KCACHE_MODE=read-only.",
    Fault.FULL: "Free some space or raise its limit.",
    Fault.NOT_FOUND: "Create it, or correct the setting that names it.",
    Fault.FAILED: "Check the server's log.",
}


class StoreError(KcacheError):
    """A transfer failed. Stores raise nothing else."""

    def __init__(self, reason: Fault, detail: str) -> None:
        detail = scrub(detail)
        super().__init__(reason, detail)
        self.reason = reason
        self.detail = detail

    def __str__(self) -> str:
        return f"{self.reason}: {self.detail}"

    @property
    def remedy(self) -> str:
        """What the user can do about it, as a sentence."""
        return _REMEDIES[self.reason]

    @property
    def transient(self) -> bool:
        """Whether the same request may succeed a moment later."""
        return self.reason in (Fault.UNREACHABLE, Fault.BUSY)
