"""What adapters put in the cache and get back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from .key import Key


@dataclass(frozen=True)
class Entry:
    """The files that one piece of work produced, and what is known about them."""

    files: Mapping[str, bytes]
    """By name, up to 2 GiB in all. A name is one path component; for a tree, see `pack_folder`."""
    variant: str = ""
    """Tells apart the entries that share a key, such as by the shapes that each one serves."""
    compile_seconds: float = 0.0
    """What the work took, which a hit is said to save."""
    notes: Mapping[str, str] = field(default_factory=dict, compare=False)
    """Signed text that `Cache.scan` and `kcache inspect` give without fetching the files."""
    links: Sequence[Key] = field(default=(), compare=False)
    """For `put`: the entries that a reader of this one needs next. `get` prefetches them."""
