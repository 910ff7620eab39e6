"""Context variables that hold a value for the length of a block."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")


@contextmanager
def scoped(variable: ContextVar[T], value: T) -> Iterator[None]:
    """Set a context variable inside the block, and restore it afterwards.

    It is how one wrapper hands state to another that runs deeper in the same call.
    """
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
