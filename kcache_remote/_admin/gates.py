"""Judges a run: whether it left the fleet all that it compiled, or had nothing to compile."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from .._base.errors import EntryError, Fault
from .._base.threads import parallel_map
from .._config.settings import Settings
from .._events.counts import SHARED_TIERS
from .._events.journal import Event, MissReason, Outcome, variant_mark
from .._events.misses import keys_without_work
from .._format.key import Key, Kind, Policy
from .._format.purge_list import Purge
from .._tiers.tier import Tier
from .inventory import open_tiers, purges_of, read_key

_LOOKUPS = (Outcome.HIT, Outcome.MISS, Outcome.BYPASS)
_NOTHING = (
    "nothing was looked up. Check that the program reaches its compiled code on this machine, "
    "and that no variable turns the compiler or its caches off; `kcache doctor` finds some."
)
_START_AFRESH = "Clear the compilers' disk caches, and run again"
_UNFINISHED = (
    "it missed, and no entry was made of it. Either its compile failed, or its process ended "
    "without exit handlers, as when it is killed, before the graph's backward pass had run"
)


@dataclass(frozen=True)
class Problem:
    """One reason for a gate to fail. `--json` prints these fields."""

    cause: str
    function: str = ""
    kind: str = ""
    key: str = ""


class _Needed(NamedTuple):
    """An entry that the run used or made."""

    kind: str
    key: str
    variant: str


def why_not_stored(events: Sequence[Event], settings: Settings) -> list[Problem]:
    """Say what keeps a host with these settings from loading all that a writer's run compiled."""
    harmless = keys_without_work(events)
    events = [each for each in events if each.key not in harmless]
    had = [each for each in events if each.outcome in (Outcome.HIT, Outcome.BUILT)]
    # A hit that verify mode has confirmed counts as a miss, and is not made again.
    verified = {each.key for each in events if each.outcome is Outcome.VERIFICATION}
    had += [e for e in events if e.reason == MissReason.BEING_VERIFIED and e.key in verified]
    last_had = {each.key: each.time for each in sorted(had, key=lambda each: each.time)}
    misses = (e for e in events if e.outcome is Outcome.MISS and not _is_settled(e, last_had))
    bypasses = (each for each in events if each.outcome is Outcome.BYPASS)
    problems = [
        *_blind_spots(events),
        *(Problem(f"it could not be cached: {e.reason}", e.function, e.kind) for e in bypasses),
        *(Problem(_UNFINISHED, each.function, each.kind, each.key) for each in misses),
        *_not_in_store(had, events, settings),
    ]
    return list(dict.fromkeys(problems))


def why_not_hit(events: Sequence[Event], settings: Settings) -> list[Problem]:
    """Say what, apart from its misses and bypasses, keeps a fresh host's run from passing.

    A program may choose its own folder for a compiler's disk cache. What it found there counts
    only if the store has it too.
    """
    hits = [e for e in events if e.outcome is Outcome.HIT and e.policy != Policy.STATE]
    fetched = {_needed(each) for each in hits if each.tier not in ("compiler", "local")}
    built = {_needed(each) for each in events if each.outcome is Outcome.BUILT}
    from_disk = [each for each in hits if _needed(each) not in fetched | built]
    return [*_blind_spots(events), *_not_in_store(from_disk, events, settings)]


def _is_settled(miss: Event, last_had: Mapping[str, float]) -> bool:
    """Whether the run got or made the entry that it missed, given when it last had each key."""
    if miss.reason == MissReason.OTHER_VARIANTS:  # what it had before was one of those
        return last_had.get(miss.key, 0.0) >= miss.time
    return miss.key in last_had


def _blind_spots(events: Sequence[Event]) -> Iterator[Problem]:
    """Yield the reasons to think that the run compiled without the cache's knowledge."""
    if not any(e.outcome in _LOOKUPS and e.policy != Policy.STATE for e in events):
        yield Problem(_NOTHING)
    # A store's own faults show as what they caused, and a retry as how it ended.
    stores = {"local", *SHARED_TIERS} | {e.tier for e in events if e.outcome is Outcome.HIT}
    errors = (e for e in events if e.outcome is Outcome.ERROR and e.tier not in stores)
    for action in dict.fromkeys(each.tier for each in errors if each.reason == Fault.FAILED):
        yield Problem(f"the cache could not {action}, as its warning above says")


def _needed(event: Event) -> _Needed:
    return _Needed(event.kind, event.key, event.variant)


def _not_in_store(
    used: Iterable[Event], events: Sequence[Event], settings: Settings
) -> Iterator[Problem]:
    """Yield a problem for each of these entries that the store would not serve."""
    if not (entries := list(dict.fromkeys(map(_needed, used)))):
        return
    tiers = open_tiers(settings)
    places = [(tier, purges_of(tier)) for tier in map(tiers.store.within, tiers.namespaces)]
    functions = {each.key: each.function for each in events if each.function}
    for entry, lack in zip(entries, parallel_map(partial(_lack, places), entries), strict=True):
        if lack:
            yield Problem(lack, functions.get(entry.key, ""), entry.kind, entry.key)


def _lack(places: Sequence[tuple[Tier, list[Purge]]], entry: _Needed) -> str:
    """Why no namespace has a whole, trusted copy of an entry. Empty if one has."""
    lack = "the store does not have it"
    if any(purges for _, purges in places):
        lack += f". What a disk had before a purge is not shared. {_START_AFRESH}"
    for tier, purges in places:
        for stored in read_key(tier, purges, Key(Kind(entry.kind), entry.key)):
            if isinstance(stored.verdict, EntryError):
                lack = f"the fleet would refuse the store's copy: {stored.verdict.detail}"
            elif variant_mark(stored.record.variant) == entry.variant:
                if stored.is_purged:
                    lack = f"a purge covers it. {_START_AFRESH}"
                elif tier.is_whole(stored.verdict, by_size=True):
                    return ""
                else:
                    lack = "the store lacks one of its blobs"
    return lack
