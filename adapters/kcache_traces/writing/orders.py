"""Makes the order of a set count if a trace has gone through it, or through one made from it.

Dynamo compares a set of literals with `==`. The order of a set of numbers always counts. That of
the others must not, since for texts and classes it differs between processes.
"""

from collections.abc import Iterable, Iterator
from typing import Any

from torch._dynamo.variables import FrozensetVariable, SetVariable

from kcache_remote import UncertainError

from .recording import Recording
from .steps import Steps

_SETS = (SetVariable, FrozensetVariable)


def cover_orders(steps: Steps, recording: Recording, names: set[str]) -> None:
    """Have the reader compare those orders, for a trace that has used these `names`.

    Raises `UncertainError` if it cannot reach a set.
    """
    variables = (each.unwrap() for each in recording.listed)
    listed = [_members(e) for e in variables if issubclass(type(e), _SETS)]
    # For that method torch 2.14 takes a set's items with no call that can be observed.
    makes_keys = "fromkeys" in names
    for value in _sets_among((*(value for _, value in recording.values), *recording.sourceless)):
        place = steps.find(value)
        is_listed = any(len(value & members) > 1 for members in listed)
        if place is None and is_listed:
            raise UncertainError("it goes through a set that no path leads to")
        has_one_order = all(type(each) in (int, float, bool) for each in value)
        if place is not None and (is_listed or makes_keys or has_one_order):
            steps.ask(place, ("keys",))


def _members(variable: Any) -> set[Any]:
    """The constants that a set had at first, or has at the end of the trace."""
    keys = (*variable.original_items, *variable.items)
    members = (vars(key).get("vt", key) for key in keys)  # torch 2.11 does not wrap the first
    return {each.as_python_constant() for each in members if each.is_python_constant()}


def _sets_among(values: Iterable[Any]) -> Iterator[Any]:
    """Yield the sets among these values and inside them, where Dynamo gives them no source."""
    pending, seen = list(values), set()
    for value in pending:
        if type(value) in (set, frozenset, tuple, list) and id(value) not in seen:
            seen.add(id(value))
            pending += value
            if type(value) in (set, frozenset):
                yield value
