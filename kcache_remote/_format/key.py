"""What an entry is filed under."""

import hashlib
import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Self

Details = Mapping[str, Mapping[str, str]]


class Policy(StrEnum):
    """What happens when two writers make an entry for one key and variant."""

    CONTENT = "content"
    """Either would do. The first stays."""
    CHOICE = "choice"
    """The first stays and the other writer adopts it, so that a fleet computes the same numbers."""
    STATE = "state"
    """The last wins, and readers ask the shared store before their local tier."""


@dataclass(frozen=True)
class Kind:
    """A family of entries, such as Triton kernels."""

    name: str
    policy: Policy = Policy.CONTENT

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[a-z][a-z0-9-]*", self.name):
            raise ValueError(f"kind {self.name!r} must be lower-case letters, digits and hyphens")


@dataclass(frozen=True)
class Key:
    """The digest of a piece of work. `parts`, where known, say what went into it."""

    kind: Kind
    digest: str
    parts: Mapping[str, str] = field(default_factory=dict, compare=False)
    details: Callable[[], Details] | None = field(default=None, compare=False, repr=False)
    """The parts spelt out for `kcache explain`. Called for a miss or a write, never for a hit."""

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[0-9a-f]{64}", self.digest):
            raise ValueError(f"{self.digest!r} is not a SHA-256 digest; make keys with Key.of")

    @classmethod
    def of(cls, kind: Kind, parts: Mapping[str, str]) -> Self:
        """The key of these named parts, in whatever order they are given."""
        text = json.dumps([kind.name, dict(parts)], sort_keys=True, separators=(",", ":"))
        return cls(kind, hashlib.sha256(text.encode()).hexdigest(), dict(parts))
