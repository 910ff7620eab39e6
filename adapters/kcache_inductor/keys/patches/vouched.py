"""Libraries whose adapters vouch for their code, so that it counts by name and is not read.

A serving stack patches PyTorch and adds passes that read files, clocks and its whole config. No
fingerprint of those is certain, but a digest of the library's install and settings covers them.
"""

from collections.abc import Callable
from types import FunctionType
from typing import Any

from kcache_remote import Fingerprint

_identities: dict[str, Callable[[], str]] = {}


def vouch_for(package: str, identity: Callable[[], str]) -> None:
    """Have keys know this package's functions, classes and passes by name and by `identity()`.

    That is a digest of all that its code can read, or an empty text while its adapter is off.
    """
    _identities[package] = identity


def describe(value: Any) -> tuple[Any, ...] | None:
    """A vouched function, class or pass by its name, with the code that it holds. Else None."""
    if type(value) is FunctionType:
        home, name = value.__globals__.get("__name__"), value.__code__.co_qualname
    else:
        kind = value if isinstance(value, type) else type(value)
        home, name = kind.__module__, kind.__qualname__
    read = _identities.get(str(home).partition(".")[0])
    if read is None or (held := _held_by(value)) is None or not (identity := read()):
        return None
    from .provenance import outside_code

    return identity, home, name, *outside_code(held)


def _held_by(value: Any) -> list[Any] | None:
    """What a function closes over or a pass holds. None for an object whose state counts."""
    if isinstance(value, type):
        return []
    if type(value) is FunctionType:
        members = [each for _, each in Fingerprint().resolve(value, ())]
    elif callable(value) and hasattr(type(value), "uuid"):  # which tells PyTorch's key the rest
        members = list(vars(value).values())
    else:
        return None
    return [item for each in members for item in (each if type(each) is list else [each])]
