"""Why each of a run's lookups did not hit."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from .._base.errors import EntryError, KcacheError, Refusal, StoreError
from .._events.counts import SHARED_TIERS
from .._events.journal import Event, MissReason, Outcome
from .._format.details import unpack
from .._format.key import Key, Kind, Policy
from .._format.record import Record
from .._format.wording import Details, Wording
from .nearest import Search

Scan = Callable[[Kind], Iterable[Record]]
"""A kind's trusted records, in the store that the run asked."""

_EXPLAINED = (Outcome.MISS, Outcome.BYPASS)
_NOT_FOUND = (MissReason.ABSENT, MissReason.NOT_INDEXED)
_NOT_IN_INDEX = (
    "its entry had been made, but only the index was asked, since an earlier candidate was new. "
    "Either it was still on its way, or the index has lost it and needs `kcache reindex`."
)
_PLAIN_REASONS: dict[str, str] = {
    MissReason.BEING_VERIFIED: "it was a hit, but KCACHE_VERIFY had it compiled afresh to compare",
    MissReason.PURGED: "its entry was purged",
    MissReason.UNUSABLE: "its entry was found, but could not be loaded",
}


@dataclass
class Explanation:
    """One missed key, or one function's bypass, with its causes. `--json` prints these fields."""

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
    """The key whose miss made this work necessary. The causes are then that one's."""
    nearest: dict[str, Any] | None = None
    """The entry that it was compared with."""
    stored_since: bool = False


def explain_run(
    events: Iterable[Event], scan: Scan, wordings: Mapping[str, Wording], key: str = ""
) -> list[Explanation]:
    """Explain a run's misses and bypasses, in their order. With `key`, those whose key begins so.

    `wordings` has the adapters' words, by the name of each kind.
    """
    run = _Run(list(events), wordings)
    chosen = [each for each in run.explanations if each.key.startswith(key)]
    # What followed from another miss is not searched for, since a store holds many such entries.
    # One that was asked about is, unless it is a later stage, which differs in all that followed.
    asked = [each for each in chosen if key and not run.wording(each.kind).follows]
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
    """One run's misses and bypasses, and which of them followed from which."""

    def __init__(self, events: list[Event], wordings: Mapping[str, Wording]) -> None:
        self._wordings = wordings
        self._outage = _outage([each for each in events if each.outcome is Outcome.ERROR])
        self._refusals = {(e.key, e.reason): e for e in events if e.outcome is Outcome.REFUSAL}
        self._evidence: dict[str, dict[str, Any]] = {}
        self._earlier_stage: dict[str, Explanation] = {}
        self._compiled_until: dict[str, float] = {}
        self._found: dict[tuple[str, ...], Explanation] = {}
        self._link_stages([(e, self._note(e)) for e in events if e.outcome in _EXPLAINED])
        self.explanations = sorted(self._found.values(), key=lambda each: each.time)
        self._misses = {e.key: e for e in reversed(self.explanations) if e.outcome is Outcome.MISS}
        self._outer = [e for e in self._misses.values() if self.wording(e.kind).encloses_others]
        for event in events:
            if event.outcome is Outcome.COMPILE and event.key in self._misses:
                self._misses[event.key].compile_seconds += event.compile_seconds
                self._compiled_until[event.key] = event.time
        for each in self.explanations:
            if not each.function and (outer := self._compile_around(each)):
                each.function = outer.function

    def wording(self, kind: str) -> Wording:
        """The adapter's words for a kind, or plain ones if no installed adapter has it."""
        return self._wordings.get(kind) or Wording()

    def _link_stages(self, noted: list[tuple[Event, Explanation]]) -> None:
        """Tie each miss of a kind that `follows` another to that one's, for the same function.

        Events come process by process, so a function's lookups are in their order.
        """
        latest: dict[tuple[str, str], Explanation] = {}
        broken_links: dict[tuple[str, str], Explanation] = {}
        for event, each in noted:
            latest[event.kind, event.function] = each
            linked = broken_links.pop((event.kind, event.function), None)
            if linked and each.reason == MissReason.UNUSABLE:
                each.causes = linked.causes
            earlier = self.wording(event.kind).follows, event.function
            if earlier[0] and _is_only_named(event):
                broken_links[earlier] = each
            elif earlier in latest:
                self._earlier_stage.setdefault(event.key, latest[earlier])

    def _note(self, event: Event) -> Explanation:
        """Count an event in the explanation that it shares with its repeats, and return that."""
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
        """The causes of an event that need no look at the store. Empty if it needs one."""
        if event.outcome is Outcome.BYPASS:
            return [f"it could not be cached: {event.reason}"]
        broken_link = self.wording(event.kind).when_link_is_broken
        if event.reason == MissReason.ABSENT and broken_link and _is_only_named(event):
            return [broken_link]
        if event.reason in (*_NOT_FOUND, MissReason.OTHER_VARIANTS):
            return []
        if event.reason == MissReason.STORE_UNAVAILABLE:
            return [self._outage]
        if refusal := self._refusals.get((event.key, event.reason)):
            return [_refused(refusal)]
        return [_PLAIN_REASONS.get(event.reason, event.reason)]

    def root_of(self, each: Explanation) -> Explanation:
        """The miss that this one followed from, or else itself."""
        leader = self._earlier_stage.get(each.key) or self._compile_around(each)
        if each.causes or leader is None or leader.outcome is not Outcome.MISS:
            return each
        return self.root_of(leader) if each.reason in (*_NOT_FOUND, leader.reason) else each

    def _compile_around(self, each: Explanation) -> Explanation | None:
        """The miss whose compile this lookup was a part of, such as a kernel's graph, or None.

        It goes by time, since a compile worker does not know which function it builds for.
        """
        for outer in self._outer:  # the latest first
            is_a_stage = each.kind in (outer.kind, self.wording(outer.kind).follows)
            is_during = outer.time <= each.time <= self._compiled_until.get(outer.key, -math.inf)
            if is_during and not is_a_stage and each.function in ("", outer.function):
                return outer
        return None

    def search(self, misses: list[Explanation], scan: Scan) -> None:
        """Find the causes of misses of one kind, in one pass over its records in the store."""
        searches = [self._search_for(each) for each in misses]
        try:
            for record in scan(searches[0].key.kind):
                for search in searches:
                    search.consider(record)
        except KcacheError as error:
            remedy = f" {error.remedy}" if isinstance(error, StoreError) else ""
            for each in misses:
                each.causes = [
                    f"unknown, since the store cannot be searched now ({error}).{remedy}"
                ]
            return
        for each, search in zip(misses, searches, strict=True):
            self._conclude(each, search)

    def _search_for(self, each: Explanation) -> Search:
        """Set up the search for a miss, from what the run recorded of its key."""
        evidence, wording = self._evidence[each.key], self.wording(each.kind)
        kind = Kind(each.kind, Policy(evidence.get("policy", Policy.CONTENT)), wording)
        details: Details = evidence.get("details", {})

        def explains_nothing(record: Record) -> bool:
            """Whether this run stored the record after the miss, or as unrelated work."""
            own = self._misses.get(record.key.digest)
            if own is None or (own.reason == MissReason.NOT_INDEXED and record.created <= own.time):
                return False
            return own.time >= each.time or wording.are_independent

        key = Key(kind, each.key, evidence.get("parts", {}))
        return Search(key, details, each.function, each.time, explains_nothing)

    def _conclude(self, each: Explanation, search: Search) -> None:
        """Give a miss the causes that its finished search has found."""
        each.stored_since = any(record.created > each.time for record in search.same_key)
        if each.reason == MissReason.OTHER_VARIANTS:
            each.causes = [search.why_no_variant_fits()]
        elif each.reason == MissReason.NOT_INDEXED and search.was_already_made:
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
    """The cause of a miss in an outage, with the shared tiers' errors, or else with all errors."""
    errors = [each for each in errors if each.tier in SHARED_TIERS] or errors
    faults = ", ".join(dict.fromkeys(f"{each.tier}: {each.reason}" for each in errors))
    return "the store could not be asked" + (f" ({faults})" if faults else "")


def _refused(refusal: Event) -> str:
    """The cause of a miss whose entry was refused, with the remedy."""
    detail = refusal.evidence or refusal.reason
    remedy = EntryError(Refusal(refusal.reason), detail).remedy
    if refusal.reason == Refusal.UNKNOWN_SIGNER:
        return f"its entry's signer is not trusted: {detail}. {remedy}"
    return f"its entry in {refusal.tier} was refused: {detail}. {remedy}"
