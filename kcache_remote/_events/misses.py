"""A run's misses and bypasses: what each cost, and which followed from which. It asks no store."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from .._base.errors import EntryError, Refusal
from .._format.details import unpack
from .._format.key import Policy
from .._format.wording import Wording
from .counts import SHARED_TIERS
from .journal import Event, MissReason, Outcome

_EXPLAINED = (Outcome.MISS, Outcome.BYPASS)
_NOT_FOUND = (MissReason.ABSENT, MissReason.NOT_INDEXED)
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


def keys_without_work(events: Collection[Event]) -> set[str]:
    """The missed keys that cost no work which an entry could have spared.

    They are state, such as a profile; a choice that never had to be made; and what was excused.
    """
    built = {each.key for each in events if each.outcome is Outcome.BUILT}
    return {
        each.key
        for each in events
        if each.outcome is Outcome.EXCUSED
        or each.policy == Policy.STATE
        or (each.outcome is Outcome.MISS and each.policy == Policy.CHOICE and each.key not in built)
    }


def seconds_lost(related: Iterable[Explanation]) -> float:
    """What these misses cost together. Kinds are not added up: a graph's time has its kernels'."""
    by_kind: dict[str, float] = defaultdict(float)
    for each in related:
        by_kind[each.kind] += each.compile_seconds
    return max(by_kind.values(), default=0.0)


class RunMisses:
    """One run's misses and bypasses, and which of them followed from which."""

    def __init__(
        self, events: list[Event], wordings: Mapping[str, Wording], *, is_running: bool = False
    ) -> None:
        """For a kind that `wordings` lacks, it goes by what the kind's misses recorded.

        In a run that `is_running`, a compile whose end is not recorded is taken to go on.
        """
        self._wordings = dict(wordings)
        self._unknown_end = math.inf if is_running else -math.inf
        self._outage = _outage([each for each in events if each.outcome is Outcome.ERROR])
        self._refusals = {(e.key, e.reason): e for e in events if e.outcome is Outcome.REFUSAL}
        self.evidence: dict[str, dict[str, Any]] = {}
        """By key: its policy, parts and details."""
        self._earlier_stage: dict[str, Explanation] = {}
        self._compiled_until: dict[str, float] = {}
        self._found: dict[tuple[str, ...], Explanation] = {}
        self._link_stages([(e, self._note(e)) for e in events if e.outcome in _EXPLAINED])
        self.explanations = sorted(self._found.values(), key=lambda each: each.time)
        self.by_key = {e.key: e for e in reversed(self.explanations) if e.outcome is Outcome.MISS}
        self._outer = [e for e in self.by_key.values() if self.wording(e.kind).encloses_others]
        for event in events:
            if event.outcome is Outcome.COMPILE and event.key in self.by_key:
                self.by_key[event.key].compile_seconds += event.compile_seconds
                self._compiled_until[event.key] = event.time
        for each in self.explanations:
            if not each.function and (outer := self._compile_around(each)):
                each.function = outer.function
        for event in events:
            if event.outcome is Outcome.COMPILE_UNCACHED:
                self._add_cost_of_bypass(event)

    def _add_cost_of_bypass(self, cost: Event) -> None:
        """Give a bypass the time of its compile, less what misses during that have cost."""
        began = cost.time - cost.compile_seconds
        during = (e for e in self.by_key.values() if began <= e.time <= cost.time)
        counted = seconds_lost(each for each in during if each.function == cost.function)
        if each := self._found.get((Outcome.BYPASS, cost.kind, "", cost.reason, cost.function)):
            each.compile_seconds += max(0.0, cost.compile_seconds - counted)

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
            self.evidence[event.key] = unpack(event.evidence) or self.evidence.get(event.key, {})
            if links := self.evidence[event.key].get("links"):
                self._wordings.setdefault(event.kind, Wording(**links))
            self._found[identity].causes = self._evident_causes(event)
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
            is_during = (
                outer.time <= each.time <= self._compiled_until.get(outer.key, self._unknown_end)
            )
            if is_during and not is_a_stage and each.function in ("", outer.function):
                return outer
        return None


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
