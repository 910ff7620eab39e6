"""What adapters put in the cache and get back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from .key import Key


@dataclass(frozen=True)
class Entry:
    files: Mapping[str, bytes]
    """By name. Each name is a single path component."""
    variant: str = ""
    """Tells apart the entries that share a key, such as by their shape guards."""
    compile_seconds: float = 0.0
    notes: Mapping[str, str] = field(default_factory=dict, compare=False)
    """Signed text that `Cache.scan` gives without fetching the files."""
    links: Sequence[Key] = field(default=(), compare=False)
    """For `put`: the entries that a reader of this one needs next. `get` fetches them at once."""
