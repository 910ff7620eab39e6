"""State that an adapter keeps for each cache, so that none outlives a second `enable()`."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Generic, TypeVar
from weakref import WeakKeyDictionary

if TYPE_CHECKING:
    from .._cache import Cache

T = TypeVar("T")


class PerCache(Generic[T]):
    """A value that is made for each cache at its first call. Use it in place of a global:

    _timings: PerCache[dict[str, float]] = PerCache(dict)
    _timings(call.cache)[name] = seconds
    """

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        self._values: WeakKeyDictionary[Cache, T] = WeakKeyDictionary()

    def __call__(self, cache: Cache) -> T:
        if cache not in self._values:
            self._values.setdefault(cache, self._make())
        return self._values[cache]
