"""Runs of lookups for entries that are made together, such as the candidates of one tuning."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from .._format.key import Key, Kind


@dataclass
class _Sweep:
    kind: Kind
    absent: set[Key] = field(default_factory=set)
    has_made_one: bool = False


class Sweeps:
    """Judges when the store need not be asked for what the index lacks."""

    def __init__(self) -> None:
        self._current: ContextVar[_Sweep | None] = ContextVar("sweep", default=None)
        self._index_has_gaps = False

    @contextmanager
    def scope(self, kind: Kind) -> Iterator[None]:
        token = self._current.set(_Sweep(kind))
        try:
            yield
        finally:
            self._current.reset(token)

    def is_likely_new(self, key: Key) -> bool:
        sweep = self._sweep_of(key)
        return sweep is not None and sweep.has_made_one and not self._index_has_gaps

    def note_absent(self, key: Key) -> None:
        if sweep := self._sweep_of(key):
            sweep.absent.add(key)

    def note_made(self, key: Key) -> None:
        """Absence alone says nothing: what cannot be built is absent from every sweep."""
        if (sweep := self._sweep_of(key)) and key in sweep.absent:
            sweep.has_made_one = True

    def note_gap_in_index(self) -> None:
        self._index_has_gaps = True

    def _sweep_of(self, key: Key) -> _Sweep | None:
        sweep = self._current.get()
        return sweep if sweep and sweep.kind == key.kind else None
