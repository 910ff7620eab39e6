"""Runs of lookups for entries that are made together, such as the candidates of one tuning."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from ._key import Key, Kind


@dataclass
class _Sweep:
    kind: Kind
    is_new: bool = False


_current: ContextVar[_Sweep | None] = ContextVar("sweep", default=None)


@contextmanager
def sweeping(kind: Kind) -> Iterator[None]:
    token = _current.set(_Sweep(kind))
    try:
        yield
    finally:
        _current.reset(token)


def note_absent(key: Key) -> None:
    if (sweep := _current.get()) and sweep.kind == key.kind:
        sweep.is_new = True


def is_likely_new(key: Key) -> bool:
    """Whether the store has lacked an earlier entry of this thread's sweep."""
    sweep = _current.get()
    return sweep is not None and sweep.kind == key.kind and sweep.is_new
