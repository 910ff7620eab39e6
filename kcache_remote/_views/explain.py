"""Why each of a run's lookups did not hit."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from .._base.errors import KcacheError, StoreError
from .._events.journal import Event, MissReason
from .._events.misses import Explanation, RunMisses
from .._format.key import Key, Kind, Policy
from .._format.record import Record
from .._format.wording import Wording
from .nearest import Search

Scan = Callable[[Kind], Iterable[Record]]
"""A kind's trusted records, in the store that the run asked."""

_NOT_IN_INDEX = (
    "its entry had been made, but only the index was asked, since an earlier candidate was new. "
    "Either it was still on its way, or the index has lost it and needs `kcache reindex`."
)


def explain_run(
    events: Iterable[Event], scan: Scan, wordings: Mapping[str, Wording], key: str = ""
) -> list[Explanation]:
    """Explain a run's misses and bypasses, in their order. With `key`, those whose key begins so.

    `wordings` has the adapters' words, by the name of each kind.
    """
    run = RunMisses(list(events), wordings)
    chosen = [each for each in run.explanations if each.key.startswith(key)]
    # What followed from another miss is not searched for, since a store holds many such entries.
    # One that was asked about is, unless it is a later stage, which differs in all that followed.
    asked = [each for each in chosen if key and not run.wording(each.kind).follows]
    unclear = {(e.key, e.reason): e for e in (*map(run.root_of, chosen), *asked) if not e.causes}
    searches = [(each, _search_in(run, each)) for each in unclear.values()]
    find_causes(searches, scan, is_root=lambda each: run.root_of(each) is each)
    for each in chosen:
        if not each.causes:
            root = run.root_of(each)
            each.causes, each.stored_since = root.causes, root.stored_since
            each.follows = root.follows or root.key
    return chosen


def search_for(
    miss: Explanation,
    evidence: Mapping[str, Any],
    wording: Wording,
    explains_nothing: Callable[[Record], bool],
) -> Search:
    """Set up the search for a miss, from what its run recorded of its key."""
    kind = Kind(miss.kind, Policy(evidence.get("policy", Policy.CONTENT)), wording)
    key = Key(kind, miss.key, evidence.get("parts", {}))
    return Search(key, evidence.get("details", {}), miss.function, miss.time, explains_nothing)


def find_causes(
    searches: Sequence[tuple[Explanation, Search]],
    scan: Scan,
    is_root: Callable[[Explanation], bool] = lambda miss: True,
) -> None:
    """Give misses their causes, in one pass over the store's records for each kind.

    A miss that is no root is left without a cause if no entry is near it.
    """
    for name in dict.fromkeys(miss.kind for miss, _ in searches):
        of_kind = [(miss, search) for miss, search in searches if miss.kind == name]
        try:
            for record in scan(of_kind[0][1].key.kind):
                for _, search in of_kind:
                    search.consider(record)
        except KcacheError as error:
            remedy = f" {error.remedy}" if isinstance(error, StoreError) else ""
            cause = f"unknown, since the store cannot be searched now ({error}).{remedy}"
            for miss, _ in of_kind:
                miss.causes = [cause]
        else:
            for miss, search in of_kind:
                _conclude(miss, search, is_root(miss))


def _search_in(run: RunMisses, miss: Explanation) -> Search:
    """Set up the search for one of a run's misses."""
    wording = run.wording(miss.kind)

    def explains_nothing(record: Record) -> bool:
        """Whether this run stored the record after the miss, or as unrelated work."""
        own = run.by_key.get(record.key.digest)
        if own is None or (own.reason == MissReason.NOT_INDEXED and record.created <= own.time):
            return False
        return own.time >= miss.time or wording.are_independent

    return search_for(miss, run.evidence[miss.key], wording, explains_nothing)


def _conclude(miss: Explanation, search: Search, is_root: bool) -> None:
    """Give a miss the causes that its finished search has found."""
    miss.stored_since = any(record.created > miss.time for record in search.same_key)
    if miss.reason == MissReason.OTHER_VARIANTS:
        miss.causes = [search.why_no_variant_fits()]
    elif miss.reason == MissReason.NOT_INDEXED and search.was_already_made:
        miss.causes = [_NOT_IN_INDEX]
    elif search.nearest and not search.was_already_made:
        miss.nearest = search.describe_nearest()
        miss.causes = list(map(str, search.differences))
    elif is_root:
        miss.causes = [search.why_nothing_is_near()]
