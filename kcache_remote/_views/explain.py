"""Why each of a run's lookups did not hit."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from .._base.errors import EntryError, KcacheError, Refusal, StoreError
from .._events.counts import SHARED_TIERS
from .._events.journal import Event, Outcome
from .._format.details import unpack
from .._format.key import Details, Key, Kind, Policy
from .._format.record import Record
from .nearest import Search

Scan = Callable[[Kind], Iterable[Record]]
"""A kind's trusted records, in the store that the run asked."""

# PyTorch lowers a graph only after it has missed at the level above.
_TRACED, _LOWERED = "aot-autograd", "fx-graph"
_PROBE = "cpu-probe"
_EXPLAINED = (Outcome.MISS, Outcome.BYPASS)
_NOT_FOUND = ("absent", "not-indexed")
_NOT_IN_INDEX = (
    "its entry had been made, but only the index was asked, since an earlier candidate was new. "
    "Either it was still on its way, or the index has lost it and needs `kcache reindex`."
)
_PLAIN_REASONS = {
    "being-verified": "it was a hit, but KCACHE_VERIFY had it compiled afresh to compare",
    "purged": "its entry was purged",
    "unusable": "its entry was found, but could not be loaded",
}


@dataclass
class Explanation:
    outcome: Outcome
    kind: str
    key: str
    function: str
    reason: str
    time: float
    count: int = 0
    """How often it happened, as on several ranks."""
    compile_seconds: float = 0.0
    causes: list[str] = field(default_factory=list)
    follows: str | None = None
    """The key of the graph whose miss made this work necessary. The causes are then that one's."""
    nearest: dict[str, Any] | None = None
    """The entry that it was compared with."""
    stored_since: bool = False


def explain(events: Iterable[Event], scan: Scan, key: str = "") -> list[Explanation]:
    """In the order in which they happened. With `key`, only those whose key begins so."""
    run = _Run(list(events))
    chosen = [each for each in run.explanations if each.key.startswith(key)]
    # A lowered graph differs in all that followed from the cause, and a store holds many kernels.
    # So what followed from a miss is not searched for, unless it is a kernel that was asked about.
    asked = [each for each in chosen if key and each.kind != _LOWERED]
    unclear = {(e.key, e.reason): e for e in (*map(run.root_of, chosen), *asked) if not e.causes}
    for kind in dict.fromkeys(each.kind for each in unclear.values()):
        run.search([each for each in unclear.values() if each.kind == kind], scan)
    for each in chosen:
        if not each.causes:
            root = run.root_of(each)
            each.causes, each.stored_since = root.causes, root.stored_since
            each.follows = root.follows or root.key
    return chosen


class _Run:
    def __init__(self, events: list[Event]) -> None:
        self._outage = _outage([each for each in events if each.outcome is Outcome.ERROR])
        self._refusals = {(e.key, e.reason): e for e in events if e.outcome is Outcome.REFUSAL}
        self._evidence: dict[str, dict[str, Any]] = {}
        self._traced_by: dict[str, Explanation] = {}
        self._compiled_until: dict[str, float] = {}
        self._found: dict[tuple[str, ...], Explanation] = {}
        self._link_graphs([(e, self._note(e)) for e in events if e.outcome in _EXPLAINED])
        self.explanations = sorted(self._found.values(), key=lambda each: each.time)
        self._misses = {e.key: e for e in reversed(self.explanations) if e.outcome is Outcome.MISS}
        self._lowerings = [each for each in self._misses.values() if each.kind == _LOWERED]
        for event in events:
            if event.outcome is Outcome.COMPILE and event.key in self._misses:
                self._misses[event.key].compile_seconds += event.compile_seconds
                self._compiled_until[event.key] = event.time
        for each in self.explanations:
            if not each.function and (graph := self._graph_behind(each)):
                each.function = graph.function

    def _link_graphs(self, noted: list[tuple[Event, Explanation]]) -> None:
        """Events come process by process, so a function's lookups are in their order."""
        traced: dict[str, Explanation] = {}
        named: dict[str, Explanation] = {}
        for event, each in noted:
            if event.kind == _TRACED:
                traced[event.function] = each
                if (lowered := named.pop(event.function, None)) and each.reason == "unusable":
                    each.causes = lowered.causes
            elif event.kind == _LOWERED and _is_only_named(event):
                named[event.function] = each
            elif event.kind == _LOWERED and event.function in traced:
                self._traced_by.setdefault(event.key, traced[event.function])

    def _note(self, event: Event) -> Explanation:
        function = "" if event.key else event.function
        identity = (event.outcome, event.kind, event.key, event.reason, function)
        if identity not in self._found:
            self._found[identity] = Explanation(
                event.outcome, event.kind, event.key, event.function, event.reason, event.time
            )
            self._found[identity].causes = self._evident_causes(event)
            self._evidence[event.key] = unpack(event.evidence) or self._evidence.get(event.key, {})
        each = self._found[identity]
        each.count, each.time = each.count + 1, min(each.time, event.time)
        return each

    def _evident_causes(self, event: Event) -> list[str]:
        """Those that need no look at the store."""
        if event.outcome is Outcome.BYPASS:
            return [f"it could not be cached: {event.reason}"]
        if event.reason == "absent" and event.kind == _LOWERED and _is_only_named(event):
            return ["the store had its AOTAutograd entry, but not the FX graph that this refers to"]
        if event.reason in (*_NOT_FOUND, "other-variants"):
            return []
        if event.reason == "store-unavailable":
            return [self._outage]
        if refusal := self._refusals.get((event.key, event.reason)):
            return [_refused(refusal)]
        return [_PLAIN_REASONS.get(event.reason, event.reason)]

    def root_of(self, each: Explanation) -> Explanation:
        """The miss that this one followed from, or else itself."""
        leader = self._traced_by.get(each.key) or self._graph_behind(each)
        if each.causes or leader is None or leader.outcome is not Outcome.MISS:
            return each
        return self.root_of(leader) if each.reason in (*_NOT_FOUND, leader.reason) else each

    def _graph_behind(self, each: Explanation) -> Explanation | None:
        """By time, since a compile worker does not know which function it builds for."""
        if each.kind in (_TRACED, _LOWERED):
            return None
        for graph in self._lowerings:  # the latest first
            is_during = graph.time <= each.time <= self._compiled_until.get(graph.key, -math.inf)
            if is_during and each.function in ("", graph.function):
                return graph
        return None

    def search(self, misses: list[Explanation], scan: Scan) -> None:
        """One pass over a kind's records serves all its misses."""
        searches = [self._search_for(each) for each in misses]
        try:
            for record in scan(searches[0].key.kind):
                for search in searches:
                    search.consider(record)
        except KcacheError as error:
            mend = f" {error.mend}" if isinstance(error, StoreError) else ""
            for each in misses:
                each.causes = [f"unknown, since the store cannot be searched now ({error}).{mend}"]
            return
        for each, search in zip(misses, searches, strict=True):
            self._conclude(each, search)

    def _search_for(self, each: Explanation) -> Search:
        evidence = self._evidence[each.key]
        kind = Kind(each.kind, Policy(evidence.get("policy", Policy.CONTENT)))
        details: Details = evidence.get("details", {})

        def explains_nothing(record: Record) -> bool:
            """What this run went on to store, and its probes of other instruction sets."""
            own = self._misses.get(record.key.digest)
            if own is None or (own.reason == "not-indexed" and record.created <= own.time):
                return False
            return own.time >= each.time or each.kind == _PROBE

        key = Key(kind, each.key, evidence.get("parts", {}))
        return Search(key, details, each.function, each.time, explains_nothing)

    def _conclude(self, each: Explanation, search: Search) -> None:
        each.stored_since = any(record.created > each.time for record in search.same_key)
        if each.reason == "other-variants":
            each.causes = [search.guards()]
        elif each.reason == "not-indexed" and search.was_already_made:
            each.causes = [_NOT_IN_INDEX]
        elif search.nearest and not search.was_already_made:
            each.nearest = search.describe_nearest()
            each.causes = list(map(str, search.differences))
        elif self.root_of(each) is each:
            each.causes = [search.why_nothing_is_near()]


def _is_only_named(miss: Event) -> bool:
    """Whether its key was read from another entry, and not derived."""
    return bool(miss.evidence) and not (unpack(miss.evidence) or {}).get("parts")


def _outage(errors: list[Event]) -> str:
    """Without the run's other errors, unless the store is one that another package added."""
    errors = [each for each in errors if each.tier in SHARED_TIERS] or errors
    faults = ", ".join(dict.fromkeys(f"{each.tier}: {each.reason}" for each in errors))
    return "the store could not be asked" + (f" ({faults})" if faults else "")


def _refused(refusal: Event) -> str:
    detail = refusal.evidence or refusal.reason
    mend = EntryError(Refusal(refusal.reason), detail).mend
    if refusal.reason == Refusal.UNKNOWN_SIGNER:
        return f"its entry's signer is not trusted: {detail}. {mend}"
    return f"its entry in {refusal.tier} was refused: {detail}. {mend}"
