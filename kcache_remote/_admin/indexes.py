"""Compares the index that a command was given with those that its store is known to have."""

import time
from dataclasses import dataclass, replace
from typing import Self

from .._base.errors import KcacheError
from .._tiers.known_indexes import KnownIndex, Witness, known_indexes, register
from .._tiers.tiers import Shelves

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
        address = index and index.store.spelling

        def is_given(each: KnownIndex) -> bool:
            if witness and each.token:
                return each.token == witness.token
            return each.address == address and not each.twin

        given = list(filter(is_given, known))
        return cls(shelves, given, [each for each in known if each not in given], witness)

    def reports_whole_since(self, *, dry_run: bool) -> float:
        """Any entry may have been used until then. Raises if the store's index was not given."""
        if self.others and not (self.given or self.witness):
            raise KcacheError(
                f"hosts report their use to the index at {self.others[0].address}, so without it "
                f"gc would remove entries in use. Set KCACHE_REDIS_URL to that index. {FORGET}"
            )
        since = max((each.since for each in (*self.given, *self.others)), default=0.0)
        if (index := self.shelves.index) is None:
            return since
        if dry_run:
            return max(
                since, self.witness.since if self.witness else time.time() * bool(self.given)
            )
        store = self.shelves.store.tier
        if witness := register(store, index.tier.apart()):
            return max(since, witness.since)
        for each in type(self).of(self.shelves).given:  # it is full, and takes no reports either
            replace(each, since=time.time()).write(store)
        return time.time()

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
