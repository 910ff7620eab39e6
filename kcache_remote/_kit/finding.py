"""One line of what `kcache doctor` prints."""

from enum import StrEnum
from typing import NamedTuple, Self


class State(StrEnum):
    """How a check came out."""

    OK = "ok"
    NOTE = "note"
    FAIL = "FAIL"


class Finding(NamedTuple):
    """The result of one check. Make it with `ok`, `note` or `fail`."""

    state: State
    subject: str
    detail: str

    @classmethod
    def ok(cls, subject: str, detail: str) -> Self:
        """Report that something is as it should be."""
        return cls(State.OK, subject, detail)

    @classmethod
    def note(cls, subject: str, detail: str) -> Self:
        """Report something that is worth knowing, and no failure."""
        return cls(State.NOTE, subject, detail)

    @classmethod
    def fail(cls, subject: str, detail: str) -> Self:
        """Report a failure, so that the command exits with 1. The detail names the remedy."""
        return cls(State.FAIL, subject, detail)
