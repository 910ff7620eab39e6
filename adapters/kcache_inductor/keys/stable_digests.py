"""Digests that leave out what a compile itself has changed, such as a pass's count of its runs.

A host that hits runs no compile, so its keys would otherwise differ from the second graph on.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from kcache_remote import UncertainError, scoped

Digester = Callable[[Any], str]

_before_compiles: dict[str, str] = {}
"""For the digest of a value that only compiles have changed, the digest that it had before."""
_digested: ContextVar[list[tuple[Any, Digester, str]] | None] = ContextVar("digested", default=None)


def digest(value: Any, digester: Digester) -> str:
    """The value's digest, or the one it had before, if only compiles have changed it since."""
    now = digester(value)
    settled = _before_compiles.get(now, now)
    if (digested := _digested.get()) is not None:
        digested.append((value, digester, settled))
    return settled


@contextmanager
def compiling() -> Iterator[None]:
    """Mark the block as a compile: a value digested in it keeps that digest if it changes there."""
    digested: list[tuple[Any, Digester, str]] = []
    try:
        with scoped(_digested, digested):
            yield
    finally:
        for value, digester, before in digested:
            with suppress(UncertainError):
                _before_compiles[digester(value)] = before
