"""Finds the program's code that Dynamo runs for real as it traces. Its reads are not seen."""

import functools
import gc
import importlib.util
import sys
import threading
import weakref
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from types import CodeType, FrameType
from typing import Any, NamedTuple

from torch._dynamo.trace_rules import _maybe_init_lazy_module

from kcache_inductor.api import is_own_module
from kcache_remote import UncertainError

from ..reads.objects import PLAIN, is_literal, is_opaque

# An import, a search for a module, and Dynamo's first use of a library such as einops.
_REPEATED_BY_READERS = (
    vars(importlib)["_bootstrap"]._find_and_load.__code__,
    importlib.util.find_spec.__code__,
    _maybe_init_lazy_module.__code__,
)
# These run during a trace on Python's or on PyTorch's behalf.
_BYSTANDERS = ("_distutils_hack", "namedtuple_", "unittest.mock", "wrapt")
# What these call, such as a log handler or joblib's patch of locks, hands nothing to the trace.
_DEAD_ENDS = ("logging", "multiprocessing", "warnings")
_collecting: set[int] = set()
"""The threads on which Python is collecting garbage."""


class RealRun(NamedTuple):
    """A call of the program's code that PyTorch has made."""

    code: CodeType
    owner: Any
    """Its first argument, or the module of a module's `__getattr__`."""
    name: str | None
    """The next argument, if that is a text."""


def real_run_of(frame: FrameType, patches: Collection[CodeType]) -> RealRun | None:
    """Describe a function of the program's that is starting, unless its run does not count.

    `patches` count as Dynamo's own code. Raises `UncertainError` if no check could cover the run.
    """
    code, caller = frame.f_code, frame.f_back
    if code in patches or _interrupts(frame):
        return None
    while caller and caller.f_code.co_name != "compile_frame":
        package = str(caller.f_globals.get("__name__")).partition(".")[0]
        is_noted = is_the_programs(caller) and caller.f_code not in patches
        if caller.f_code in _REPEATED_BY_READERS or package in _DEAD_ENDS or is_noted:
            return None
        caller = caller.f_back
    first: list[Any] = [*map(frame.f_locals.get, code.co_varnames[:2]), None, None]
    if code.co_qualname == "__getattr__":
        first.insert(0, sys.modules.get(frame.f_globals.get("__name__", "")))
    owner, other = first[:2]
    if is_opaque(owner) and not _has_plain_arguments(frame, owner):
        raise UncertainError(f"it makes a {type(owner).__name__} of more than literals")
    return RealRun(code, owner, other if type(other) is str else None)


@contextmanager
def collections_noted() -> Iterator[None]:
    """Let `real_run_of` tell what the garbage collector calls during the block."""

    def first(phase: str, facts: object) -> None:
        _collecting.add(threading.get_ident())

    def last(phase: str, facts: object) -> None:
        if phase == "stop":
            _collecting.discard(threading.get_ident())

    gc.callbacks[:] = [first, *gc.callbacks, last]
    try:
        yield
    finally:
        gc.callbacks[:] = [each for each in gc.callbacks if each not in (first, last)]


def _interrupts(frame: FrameType) -> bool:
    """Whether a function runs as a finalizer or a signal's handler, which may happen anywhere."""
    caller, given = frame.f_back, [*frame.f_locals.values()]
    given += [item for each in given if type(each) is tuple for item in each]
    return (
        threading.get_ident() in _collecting
        or frame.f_code.co_name == "__del__"
        or getattr(caller, "f_code", None) is weakref.finalize.__call__.__code__
        or any(each is caller for each in given)  # a handler is given the frame that it stops
    )


def _has_plain_arguments(frame: FrameType, owner: Any) -> bool:
    """Whether a method that is starting is given only literals and others of its owner's class."""
    given = (each for name, each in frame.f_locals.items() if name not in frame.f_code.co_freevars)
    return all(type(each) in (*PLAIN, type(owner)) or is_literal(each) for each in given)


def is_the_programs(frame: FrameType) -> bool:
    """Whether a frame runs code from outside PyTorch, its libraries and the standard library."""
    return _is_outside(frame.f_globals.get("__name__"))


@functools.cache
def _is_outside(module: object) -> bool:
    return not (is_own_module(module) or str(module).startswith(_BYSTANDERS))
