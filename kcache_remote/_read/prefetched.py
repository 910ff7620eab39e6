"""The buffer of what was fetched ahead. The prefetcher fills it, and a lookup asks it first.

It holds only what has passed the checks of any read, or the refusal. So a wrong link can cost a
download and nothing more.
"""

import threading
from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from .._base.errors import StoreError
from .._format.blobs import BlobRef
from .._tiers.tier import Role, SlotContent, Tier

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


@dataclass(frozen=True)
class Download:
    """A checked blob, and the shared tier that it came from."""

    tier: Tier
    ref: BlobRef
    blob: bytes
    _is_kept: threading.Lock = field(default_factory=threading.Lock)

    def keep_in(self, local: Tier) -> None:
        """Write it to the local tier, unless the prefetcher or a lookup has done so already."""
        if self._is_kept.acquire(blocking=False):
            with suppress(StoreError):
                local.within(self.tier.namespace).put_blob(self.ref, self.blob)


class Pending(Generic[K, V]):
    """Answers by name, which have arrived or are on their way. Each serves one read."""

    def __init__(self) -> None:
        self._answers: dict[K, Future[V | None]] = {}

    def __len__(self) -> int:
        return len(self._answers)

    def take(self, name: K) -> V | None:
        """Remove and return an answer, once it has arrived. None if it was not fetched."""
        answer = self._answers.pop(name, None)
        return answer.result() if answer else None

    @contextmanager
    def expecting(self, names: Iterable[K]) -> Iterator[Callable[[K, V], None]]:
        """Have `take` wait for these names, and yield the function that delivers each answer.

        Those that have none when the block ends count as not fetched.
        """
        answers = {name: Future[V | None]() for name in names}
        self._answers.update(answers)
        try:
            yield lambda name, value: answers[name].set_result(value)
        finally:
            for name, answer in answers.items():
                if not answer.done():
                    self._answers.pop(name, None)
                    answer.set_result(None)

    def discard(self, names: Iterable[K] | None = None) -> None:
        """Drop these answers, or all."""
        for name in list(self._answers) if names is None else names:
            self._answers.pop(name, None)


@dataclass(frozen=True)
class Prefetched:
    """One process's buffer."""

    first_slots: Pending[tuple[Role, str], list[SlotContent]] = field(default_factory=Pending)
    """By tier and name, what a key's slot 0 holds. The list is empty if the slot is."""
    blobs: Pending[str, Download] = field(default_factory=Pending)
