"""The read side of a cache: it runs each lookup, and then does what follows from its outcome."""

from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

from .._base.background import Background
from .._base.context import scoped
from .._events.events import Events
from .._events.faults import Faults
from .._events.journal import MissReason
from .._format.key import Key, Kind, Policy
from .._format.links import LINKS_NOTE
from .._tiers.last_use import UseReporter
from .._tiers.tier import Role
from .._tiers.tiers import Tiers
from .lookup import Lookup
from .outcome import Hit, Miss
from .prefetch import Prefetcher
from .sweeps import Sweeps

_collectors: ContextVar[tuple[tuple[Collection[Kind], list[Key]], ...]] = ContextVar(
    "collectors", default=()
)


class Lookups:
    """Finds entries, with as few round trips as it can. It is `Cache.lookups`.

    Adapters use `collecting`, `prefetching` and `sweep`, which only save time. The core calls
    the rest.
    """

    def __init__(
        self, tiers: Tiers, events: Events, faults: Faults, background: Callable[[], Background]
    ) -> None:
        self._tiers, self._events, self._faults = tiers, events, faults
        self._prefetcher = Prefetcher(tiers, background)
        self._uses = UseReporter(tiers, background)
        self._sweeps = Sweeps()

    @contextmanager
    def collecting(self, kinds: Collection[Kind]) -> Iterator[list[Key]]:
        """List the keys of these kinds that are looked up or shared inside, for `Entry.links`."""
        keys: list[Key] = []
        with scoped(_collectors, (*_collectors.get(), (kinds, keys))):
            yield keys

    @contextmanager
    def prefetching(self, work: str, kinds: Collection[Kind]) -> Iterator[Callable[[], bool]]:
        """Fetch on another thread the entries of these kinds that the same `work` used last time.

        `work` is any text that is known before the keys are. Yields a function that tells whether
        the index has by now answered that it has never seen that work.
        """
        name = Key.of(Kind("hint"), {"work": work}).digest
        with self.collecting(kinds) as needed, self._prefetcher.hinted(name, needed) as seems_new:
            yield seems_new

    def sweep(self, kind: Kind) -> AbstractContextManager[None]:
        """Enclose the lookups of entries that are made together, such as a tuning's candidates.

        Once one of them was absent and has been `put`, the store is no longer asked for those
        that the index lacks.
        """
        return self._sweeps.begin(kind)

    def run(self, key: Key, accept: Callable[[str], bool]) -> Hit | Miss:
        """Search the tiers for a key, once."""
        buffer, trusts_index = self._prefetcher.buffer(), self._sweeps.trusts_index(key)
        return Lookup(self._tiers, buffer, key, accept, trusts_index).run()

    def report(self, key: Key, outcome: Hit | Miss) -> None:
        """Count a get's final outcome and its refusals, and mark a hit as used."""
        _collect(key)
        for tier, error in {each.error.reason: each for each in outcome.refusals}.values():
            self._faults.refusal(key, tier.label, error)
        if isinstance(outcome, Miss):
            self._events.miss(key, outcome.reason)
            if outcome.reason is MissReason.ABSENT:
                self._sweeps.note_absent(key)
            return
        record, farthest = outcome.signed.record, outcome.farthest.label
        self._events.hit(key, farthest, outcome.bytes_read, record.compile_seconds, record.variant)
        self._uses.note(record.namespace, key)
        if outcome.record_from is Role.STORE and key.kind.policy is not Policy.STATE:
            self._sweeps.note_gap_in_index()  # it lacked the entry; only state is never there

    def report_compiler_hit(self, key: Key, variant: str) -> None:
        """Count a hit in the compiler's own disk cache, and mark the key as used."""
        _collect(key)
        self._events.hit(key, "compiler", variant=variant)
        self._uses.note(self._tiers.store.namespace, key)

    def report_built(self, key: Key, seconds: float, variant: str) -> None:
        """Count what it took to build an entry that had missed."""
        self._events.compiled(key, seconds, variant)
        self._sweeps.note_built(key)

    def follow_links(self, hit: Hit) -> None:
        """Fetch the entries that a hit links to into the buffer, for the lookups that come next."""
        self._prefetcher.follow(hit.entry.notes.get(LINKS_NOTE, ""))


def _collect(key: Key) -> None:
    """Add a key to each open `collecting` list that takes its kind."""
    for kinds, keys in _collectors.get():
        if key.kind in kinds:
            keys.append(key)
