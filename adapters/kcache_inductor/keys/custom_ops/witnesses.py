"""The outside functions that ran in a trial, for the branches that only AOTAutograd would take.

A trial gives them Dynamo's fake tensors. AOTAutograd gives them functional ones, under a proxy
mode, which are not the same parameters, leaves or views.
"""

import functools
import inspect
from collections.abc import Iterator, Set
from contextlib import suppress
from types import CellType, CodeType, FrameType, FunctionType
from typing import Any

from kcache_remote import UncertainError

from ..fingerprint import TorchFingerprint
from ..patches.provenance import is_own_module

QUESTIONS = {"FakeTensor", "FunctionalTensor", "FunctionalTensorMode", "ProxyTorchDispatchMode"}
"""Names by which code can tell a trial from AOTAutograd's trace."""
QUESTIONS |= {"_get_current_dispatch_mode", "_get_dispatch_mode", "_is_functional_tensor", "is_fun"}
QUESTIONS |= {"get_proxy_mode", "fake_mode", "fake_device", "Parameter", "_is_param", "is_leaf"}
QUESTIONS |= {"_base", "_is_view", "_version", "grad_fn"}
ABOUT_GRADIENTS = {"requires_grad", "needs_input_grad"}
"""More, where a later op in place may have made an argument's example need a gradient."""
# The usual check of the types that `__torch_dispatch__` is given, which treats the two alike.
_ACCEPTS_BOTH = {"issubclass", "FakeTensor", "FunctionalTensor"}
_PLAIN = (type(None), bool, int, float, str)


class Witnesses:
    """Collects the outside functions of one trial."""

    def __init__(self) -> None:
        self._seen: set[CodeType] = set()
        self._ran: list[Any] = []

    def look_at_stack(self, bottom: CodeType) -> None:
        """Add the callers, down to the frame that runs the code `bottom`."""
        frame = inspect.currentframe()
        while frame is not None and frame.f_code is not bottom:
            if frame.f_code not in self._seen:
                self._seen.add(frame.f_code)
                if not is_own_module(frame.f_globals.get("__name__")):
                    self.add(_function_of(frame))
            frame = frame.f_back

    def add(self, function: Any) -> None:
        """Add a callable that has run. One that is no outside function counts for nothing."""
        self._ran.append(function)

    def code(self) -> tuple[CodeType, ...]:
        """The code of the functions and of their helpers, in a fixed order."""
        return tuple(each.__code__ for function in self._ran for each in _with_helpers(function))

    def asking(self, questions: Set[str]) -> tuple[FunctionType, ...]:
        """The functions that use one of these names, or have a helper that does."""
        return tuple(
            function
            for function in self._ran
            if any(_asks(each.__code__, questions) for each in _with_helpers(function))
        )


def state_of(function: Any) -> str:
    """The numbers, strings and flat containers that a function and its helpers would read now.

    Another call may have changed them, and then equal arguments do not make an equal call.
    """
    values: list[Any] = []
    for each in _with_helpers(function):
        with suppress(UncertainError):
            for _, value in TorchFingerprint().reads(each):
                members = value if type(value) is dict else getattr(value, "__dict__", {})
                items = value if type(value) is list else [value, *members.values()]
                values += [item if type(item) in _PLAIN else id(item) for item in items]
    return repr(values)


def _function_of(frame: FrameType) -> FunctionType:
    """A function with the frame's code, globals and closure."""
    code, values = frame.f_code, frame.f_locals
    cells = (CellType(values[name]) if name in values else CellType() for name in code.co_freevars)
    return FunctionType(code, frame.f_globals, closure=tuple(cells))


def _with_helpers(function: Any) -> Iterator[FunctionType]:
    """Yield an outside function, and those that it names as globals or closes over, and so on."""
    functions, seen = [function], set()
    for each in functions:
        if type(each) is not FunctionType or each.__code__ in seen:
            continue
        seen.add(each.__code__)
        if not is_own_module(each.__globals__.get("__name__")):
            yield each
            functions += map(each.__globals__.get, sorted(_names(each.__code__)))
        functions += dict(TorchFingerprint().resolve(each, ())).values()


def _asks(code: CodeType, questions: Set[str]) -> bool:
    """Whether the code has one of these names, or spells one out for `getattr` or `__name__`."""
    names = _names(code)
    if names >= _ACCEPTS_BOTH:
        names -= _ACCEPTS_BOTH
    by_text = not names.isdisjoint(("__name__", "getattr", "hasattr"))
    return not questions.isdisjoint([*names, *(code.co_consts if by_text else ())])


@functools.lru_cache(maxsize=4096)
def _names(code: CodeType) -> frozenset[str]:
    """The globals and attributes that the code names, with the code that is defined inside it."""
    inner = (each for each in code.co_consts if isinstance(each, CodeType))
    return frozenset(code.co_names).union(*map(_names, inner))
