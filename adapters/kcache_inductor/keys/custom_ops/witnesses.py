"""Finds the outside functions in a traced call that can tell this trace from AOTAutograd's.

Here they get fake tensors, and there functional ones under a proxy mode. A function that asks which
it has may take a branch there that no trial took, so it must be digested by its code.
"""

import functools
import inspect
from collections.abc import Iterator
from types import CellType, CodeType, FrameType, FunctionType
from typing import Any

from ..fingerprint import TorchFingerprint
from ..patches.provenance import is_own_module

_QUESTIONS = {"FakeTensor", "FunctionalTensor", "FunctionalTensorMode", "ProxyTorchDispatchMode"}
_QUESTIONS |= {"_get_current_dispatch_mode", "_get_dispatch_mode", "_is_functional_tensor"}
_QUESTIONS |= {"get_proxy_mode", "is_fun"}


class Witnesses:
    """Collects the outside code that runs in a traced call and asks, or has a helper that asks."""

    def __init__(self) -> None:
        self._seen: set[CodeType] = set()
        self.functions: list[FunctionType] = []

    def look_at_stack(self, bottom: CodeType) -> None:
        """Look at the callers, down to the frame that runs the code `bottom`."""
        frame = inspect.currentframe()
        while frame is not None and frame.f_code is not bottom:
            if frame.f_code not in self._seen:
                self._seen.add(frame.f_code)
                if not is_own_module(frame.f_globals.get("__name__")):
                    self.look_at(_function_of(frame))
            frame = frame.f_back

    def look_at(self, function: Any) -> None:
        """Keep a function if it is outside code that asks."""
        if any(_asks(each.__code__) for each in _with_helpers(function)):
            self.functions.append(function)


def _function_of(frame: FrameType) -> FunctionType:
    """A function with the frame's code, globals and closure."""
    code, values = frame.f_code, frame.f_locals
    cells = (CellType(values[name]) if name in values else CellType() for name in code.co_freevars)
    return FunctionType(code, frame.f_globals, closure=tuple(cells))


def _with_helpers(function: Any) -> Iterator[FunctionType]:
    """Yield an outside function, and those that it names as globals or closes over, and so on."""
    functions, seen = [function], set()
    for each in functions:
        is_outside = type(each) is FunctionType and not is_own_module(
            each.__globals__.get("__name__")
        )
        if is_outside and each.__code__ not in seen:
            seen.add(each.__code__)
            yield each
            functions += [each.__globals__.get(name) for name in _names(each.__code__)]
            functions += dict(TorchFingerprint().resolve(each, ())).values()


def _asks(code: CodeType) -> bool:
    names = _names(code)
    return bool(_QUESTIONS & names or ("__name__" in names and "FakeTensor" in code.co_consts))


@functools.lru_cache(maxsize=4096)
def _names(code: CodeType) -> frozenset[str]:
    """The globals and attributes that the code names, with the code that is defined inside it."""
    inner = (each for each in code.co_consts if isinstance(each, CodeType))
    return frozenset(code.co_names).union(*map(_names, inner))
