"""Compares the index that a command was given with those that its store is known to have."""

import time
from dataclasses import dataclass
from typing import Self

from .._errors import KcacheError
from .._indexes import KnownIndex, Witness, known_indexes, register
from .._shelves import Shelves

FORGET = "If it is out of use, run `kcache reindex --forget-other-indexes`."
# Another index's reports may be this old, as a share of the time for which an entry must be unused.
_STALE_SHARE, _LEAST_STALE_SECONDS = 0.1, 600


@dataclass(frozen=True)
class Indexes:
    shelves: Shelves
    given: list[KnownIndex]
    """One for each address under which hosts reach it."""
    others: list[KnownIndex]
    witness: Witness | None

    @classmethod
    def of(cls, shelves: Shelves) -> Self:
        index, known = shelves.index and shelves.index.tier, known_indexes(shelves.store.tier)
        witness = Witness.read(index) if index else None
        address, token = index and index.store.spelling, witness and witness.token
        given = [each for each in known if each.address == address or each.token == token]
        return cls(shelves, given, [each for each in known if each not in given], witness)

    def reports_whole_since(self, *, dry_run: bool) -> float:
        """Any entry may have been used until then. Raises if the store's index was not given."""
        if self.others and not self.given:
            raise KcacheError(
                f"hosts report their use to the index at {self.others[0].address}, so without it "
                f"gc would remove entries in use. Set KCACHE_REDIS_URL to that index. {FORGET}"
            )
        if self.shelves.index is None:
            return 0.0
        if dry_run:
            return self.witness.since if self.witness else time.time() * bool(self.given)
        witness = register(self.shelves.store.tier, self.shelves.index.tier)
        return witness.since if witness else time.time()

    def note_collected(self, now: float) -> None:
        """Record that the given index's reports are in the store now."""
        for each in type(self).of(self.shelves).given:
            each.collected[self.shelves.store.namespace] = now
            each.write(self.shelves.store.tier)

    def uncollected(self, now: float, unused_seconds: float) -> list[str]:
        """The addresses of the other indexes whose reports the store lacks."""
        oldest = now - max(unused_seconds * _STALE_SHARE, _LEAST_STALE_SECONDS)
        namespace = self.shelves.store.namespace
        return [each.address for each in self.others if each.collected.get(namespace, 0) < oldest]

    def forget_others(self) -> None:
        for each in self.others:
            self.shelves.store.tier.delete(each.name)
