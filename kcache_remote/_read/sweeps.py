"""Sweeps: runs of lookups for entries that are made together, such as one tuning's candidates.

Once one candidate has proved new, the others most likely are too, so the index's answer is taken
for them and the store is spared a request each.
"""

from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass, field

from .._base.context import scoped
from .._format.key import Key, Kind


@dataclass
class _Sweep:
    kind: Kind
    absent: set[Key] = field(default_factory=set)
    has_built_one: bool = False


class Sweeps:
    """Decides when a lookup need not ask the store for what the index lacks."""

    def __init__(self) -> None:
        self._current: ContextVar[_Sweep | None] = ContextVar("sweep", default=None)
        self._index_has_gaps = False

    def begin(self, kind: Kind) -> AbstractContextManager[None]:
        """Treat this kind's lookups inside the block as one sweep."""
        return scoped(self._current, _Sweep(kind))

    def trusts_index(self, key: Key) -> bool:
        """Whether the index's answer is final for this key."""
        sweep = self._sweep_of(key)
        return sweep is not None and sweep.has_built_one and not self._index_has_gaps

    def note_absent(self, key: Key) -> None:
        """Note that no tier had a key. That alone proves nothing: it may be impossible to build."""
        if sweep := self._sweep_of(key):
            sweep.absent.add(key)

    def note_built(self, key: Key) -> None:
        """Note that a key's entry was built here. If it was absent, it has proved new."""
        if (sweep := self._sweep_of(key)) and key in sweep.absent:
            sweep.has_built_one = True

    def note_gap_in_index(self) -> None:
        """Note that the store had an entry that the index lacked. No sweep trusts it again."""
        self._index_has_gaps = True

    def _sweep_of(self, key: Key) -> _Sweep | None:
        sweep = self._current.get()
        return sweep if sweep and sweep.kind == key.kind else None
