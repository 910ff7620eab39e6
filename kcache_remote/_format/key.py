"""Keys, which entries are filed under, and the kinds that they belong to."""

import hashlib
import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Self

from .._base.errors import UncertainError
from .wording import Details, Wording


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
    """A family of entries, such as one compiler's binaries. Statistics are kept by its name."""

    name: str
    policy: Policy = Policy.CONTENT
    wording: Wording = field(default=Wording(), compare=False, repr=False)
    """What `kcache explain` says of its misses, once an `Adapter` lists the kind."""
    disk_cache: str = field(default="", compare=False, repr=False)
    """The variable that names the folder in which the compiler itself keeps such work.

    A gate points it at an empty folder, and work that the folder has had before saves no time.
    """

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[a-z][a-z0-9-]*", self.name):
            raise ValueError(f"kind {self.name!r} must be lower-case letters, digits and hyphens")


@dataclass(frozen=True)
class Key:
    """The digest of all that a piece of work depends on. Make one with `Cache.key`."""

    kind: Kind
    digest: str
    parts: Mapping[str, str] = field(default_factory=dict, compare=False)
    """The named texts behind the digest. Empty for a key that another entry refers to."""
    details: Callable[[], Details] | None = field(default=None, compare=False, repr=False)
    """Spells out the parts for `kcache explain`. Called for a miss or a write, never for a hit."""

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[0-9a-f]{64}", self.digest):
            raise ValueError(f"{self.digest!r} is not a SHA-256 digest; make keys with Cache.key")

    @classmethod
    def of(cls, kind: Kind, parts: Mapping[str, str]) -> Self:
        """Make the key of these named parts, in any order, where no `Cache` is at hand.

        A cache adds KCACHE_EXTRA_KEY when it is given the key, as `Cache.key` would have.
        """
        text = json.dumps([kind.name, dict(parts)], sort_keys=True, separators=(",", ":"))
        return cls(kind, digest(text), dict(parts))


def with_extra(key: Key, extra: str) -> Key:
    """Add the text of KCACHE_EXTRA_KEY to a key from `Key.of`. Its parts get only a digest of it.

    A key that has it already, or that is a bare digest, is returned as it is.
    """
    if not extra or key != Key.of(key.kind, key.parts):
        return key
    parts = {"own extra" if name == "extra" else name: part for name, part in key.parts.items()}
    whole = Key.of(key.kind, parts | {"extra": extra})
    return Key(key.kind, whole.digest, parts | {"extra": digest(extra)}, key.details)


def digest(content: str | bytes) -> str:
    """The SHA-256 of a text or of bytes, in hex: for a key part that is long or may be secret."""
    data = content.encode(errors="surrogateescape") if isinstance(content, str) else content
    return hashlib.sha256(data).hexdigest()


def checked_parts(parts: Mapping[str, str]) -> Mapping[str, str]:
    """Return the parts of a key, or raise `UncertainError` if there are none or one is empty.

    An empty part would let different work share the key.
    """
    if not parts:
        raise UncertainError("its key has no parts")
    for name, part in parts.items():
        if not isinstance(part, str):
            raise UncertainError(f"the part `{name}` of its key is not a text")
        if not part.strip():
            raise UncertainError(f"the part `{name}` of its key is empty")
    return parts
