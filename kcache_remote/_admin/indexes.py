"""Compares the index that a command was given with those that its store is known to have."""

from dataclasses import dataclass, replace
from typing import Self

from .._base.errors import KcacheError
from .._stores.guarded import BEST_EFFORT
from .._tiers.index import Index
from .._tiers.known_indexes import KnownIndex, KnownIndexes, Witness, read_witness
from .._tiers.tiers import Tiers

FORGET = "If it is out of use, run `kcache reindex --forget-other-indexes`."
# Another index's reports may be this old, as a share of the time for which an entry must be unused.
_STALE_SHARE, _LEAST_STALE_SECONDS = 0.1, 600


@dataclass(frozen=True)
class Indexes:
    """A store's known indexes: the one that the command was given, and the others."""

    tiers: Tiers
    given: list[KnownIndex]
    """The given index, once for each address under which hosts reach it."""
    others: list[KnownIndex]
    witness: Witness | None

    @classmethod
    def of(cls, tiers: Tiers) -> Self:
        """Read the store's list of indexes, and find the given one in it."""
        index, known = tiers.index, KnownIndexes(tiers.store.guarded).read_all()
        witness = read_witness(index.guarded) if index else None
        address = index and index.backend.spelling

        def is_given(each: KnownIndex) -> bool:
            if witness and each.token:
                return each.token == witness.token
            return each.address == address and not each.twin

        given = list(filter(is_given, known))
        return cls(tiers, given, [each for each in known if each not in given], witness)

    def reports_whole_since(self, *, dry_run: bool) -> float:
        """The time since which no report of use was lost. Any entry may have been used before it.

        Raises `KcacheError` if the store has an index and the command was not given it.
        """
        if self.others and not (self.given or self.witness):
            raise KcacheError(
                f"hosts report their use to the index at {self.others[0].address}, so without it "
                f"gc would remove entries in use. Set KCACHE_REDIS_URL to that index. {FORGET}"
            )
        since = max((each.since for each in (*self.given, *self.others)), default=0.0)
        index, now = self.tiers.redis, self.tiers.clock.now()
        if not isinstance(index, Index):
            return since
        if dry_run:
            return max(since, self.witness.since if self.witness else now * bool(self.given))
        known = KnownIndexes(self.tiers.store.guarded)
        if witness := known.register(index, BEST_EFFORT):
            return max(since, witness.since)
        for each in self.of(self.tiers).given:  # it is full, and takes no reports either
            known.write(replace(each, since=now))
        return now

    def note_collected(self, now: float) -> None:
        """Record that the given index's reports are in the store now."""
        for each in self.of(self.tiers).given:
            each.collected[self.tiers.store.namespace] = now
            KnownIndexes(self.tiers.store.guarded).write(each)

    def uncollected(self, now: float, unused_seconds: float) -> list[str]:
        """The addresses of the other indexes whose reports the store lacks."""
        oldest = now - max(unused_seconds * _STALE_SHARE, _LEAST_STALE_SECONDS)
        namespace = self.tiers.store.namespace
        return [each.address for each in self.others if each.collected.get(namespace, 0) < oldest]

    def forget_others(self) -> None:
        """Remove the other indexes from the store's list."""
        for each in self.others:
            self.tiers.store.guarded.delete(each.name)
