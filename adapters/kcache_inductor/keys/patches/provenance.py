"""Tells PyTorch's own code from code that a program or another library has put into PyTorch."""

import functools
import gc
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import chain, compress, filterfalse
from operator import attrgetter
from pathlib import Path
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

import torch
from torch._ops import OpOverload, OpOverloadPacket

TORCH_FOLDER = f"{Path(torch.__file__).parent}/"
# PyTorch, what it imports throughout, and the wrappers that hooks put around its functions.
_OWN = {"torch", "torchgen", "functorch", "pybind11_builtins", "triton", "numpy", "sympy"}
_OWN |= {"mpmath", "typing_extensions", "filelock", "jinja2", "networkx", "optree", "tqdm"}
_OWN |= sys.stdlib_module_names - {"__main__"}
_WRAPPED = {
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget", "fset"),
    functools.cached_property: ("func",),
    functools._lru_cache_wrapper: ("__wrapped__",),
}
_PARTIALS = (functools.partial, functools.partialmethod)
_OUTLINED = {
    FunctionType,
    BuiltinFunctionType,
    functools.partial,
    str,
    OpOverload,
    OpOverloadPacket,
}
_STATE_OF_MODES = ("mode", "device", "fast_dtype", "_enabled")

_file_of = attrgetter("__code__.co_filename")
_module_of = attrgetter("__module__")
_closure_of = attrgetter("__closure__")

# Splits values of one type into those that are outside code, and the values that the rest wrap.
Sorter = Callable[[list[Any]], tuple[Iterable[Any], Iterable[Any]]]


def outside_code(values: Iterable[Any]) -> list[Any]:
    """The callables from outside PyTorch among these values, or inside PyTorch's wrappers there.

    Values are handled in groups of one type, since a process's first key looks at some 60,000.
    """
    found: list[Any] = []
    seen: set[FunctionType] = set()  # a function may close over itself
    while groups := by_type(values):
        if FunctionType in groups:
            groups[FunctionType] = [
                *filterfalse(seen.__contains__, dict.fromkeys(groups[FunctionType]))
            ]
            seen.update(groups[FunctionType])
        values = []
        for kind, members in groups.items():
            if sort := _sorter_of(kind):
                outside, inner = sort(members)
                found += outside
                values += inner
    return found


def by_type(values: Iterable[Any]) -> dict[type, list[Any]]:
    """Group values by their exact type."""
    groups = defaultdict(list)
    for value in values:
        groups[type(value)].append(value)
    return groups


@functools.cache
def is_own_module(name: object) -> bool:
    """Whether a module's name is of PyTorch, a library it uses, the standard library or kcache.

    `unittest.mock` counts as outside code. Anything that is not a string counts as PyTorch's own.
    """
    if not isinstance(name, str) or name.startswith("kcache_"):
        return True
    return name.partition(".")[0] in _OWN and name != "unittest.mock"


def is_own_function(function: FunctionType) -> bool:
    """Whether the function's code is PyTorch's, or from another module that `is_own_module`.

    `__module__` cannot tell, since a patch copies the original's.
    """
    code, scope = function.__code__, function.__globals__
    home = scope.get("__name__")
    if code.co_filename.startswith(TORCH_FOLDER):
        return True
    if home is None:  # Inductor writes its memoizers and its handler's methods with `exec`
        return code.co_names == ("_default",) or _is_memoizer(scope)
    if home.partition(".")[0] == "torch" or home.startswith("namedtuple_"):
        is_made_with_class = function.__name__.startswith("__") and code.co_filename[0] == "<"
        return is_made_with_class or code.co_filename == scope.get("__file__")
    return is_own_module(home)


def outline(value: Any, depth: int = 4) -> str:
    """Name one of PyTorch's own callables, with the functions and names that it closes over."""
    if type(value) is functools.partial:
        return f"partial({','.join(outline(part, depth - 1) for part in _parts_of(value))})"
    if type(value) is FunctionType:
        if not (depth > 0 and value.__closure__):
            return value.__code__.co_qualname
        kept = (each for each in _cells_of([value]) if type(each) in _OUTLINED or _is_mode(each))
        return f"{value.__code__.co_qualname}({','.join(outline(e, depth - 1) for e in kept)})"
    if type(value) in (str, bool, int, float, OpOverload, OpOverloadPacket):
        return str(value)
    if _is_mode(value):
        mode = getattr(value, "__self__", value)
        state = (f"{name}={getattr(mode, name, '')}" for name in _STATE_OF_MODES)
        return f"{type(mode).__name__}({','.join(state)})"
    return str(getattr(value, "__qualname__", type(value).__qualname__))


def _is_mode(value: Any) -> bool:
    """Whether the value is a grad-mode or autocast object, or a method of one.

    A decorator such as `no_grad()` or `autocast()` keeps that in its closure.
    """
    kind = type(value.__self__ if type(value) is MethodType else value)
    return kind.__module__.startswith(("torch.autograd.grad_mode", "torch.amp", "torch.cuda.amp"))


@functools.cache
def _sorter_of(kind: type) -> Sorter | None:
    """The `Sorter` for values of this type, or None if they neither are nor wrap outside code."""
    if kind is FunctionType:
        return _sort_functions
    if kind is MethodType:  # kept whole, with the object that its code reads
        return lambda methods: ([m for m in methods if outside_code([m.__func__])], ())
    if kind is BuiltinFunctionType or issubclass(kind, type):
        return _sort_by_module
    if kind in _PARTIALS:
        return lambda partials: ((), [part for each in partials for part in _parts_of(each)])
    is_wrapt = hasattr(kind, "_self_wrapper")
    if names := ("_self_wrapper", "__wrapped__") if is_wrapt else _WRAPPED.get(kind):
        return lambda wrappers: ((), [getattr(each, name) for each in wrappers for name in names])
    acts = any(name in vars(base) for base in kind.__mro__ for name in ("__call__", "__get__"))
    if acts and not issubclass(kind, ModuleType) and not is_own_module(kind.__module__):
        return lambda objects: (objects, ())
    return None


def _sort_functions(functions: list[FunctionType]) -> tuple[list[Any], list[Any]]:
    """Split functions into outside ones, and the values that the rest close over or memoize."""
    files = list(map(_file_of, functions))
    elsewhere = {file for file in set(files) if not file.startswith(TORCH_FOLDER)}
    others = list(compress(functions, map(elsewhere.__contains__, files))) if elsewhere else []
    if outside := [each for each in others if not is_own_function(each)]:
        functions = [each for each in functions if each not in outside]
    memoized = [each.__globals__["fn"] for each in others if _is_memoizer(each.__globals__)]
    return outside, _cells_of(functions) + memoized


def _sort_by_module(named: list[Any]) -> tuple[list[Any], list[Any]]:
    """Return the classes or built-in functions that are not PyTorch's own, by `__module__`.

    As a `Sorter` it also returns the values that the rest wrap, which here are none.
    """
    homes = list(map(_module_of, named))
    outside = {home for home in set(homes) if not is_own_module(home)}
    return list(compress(named, map(outside.__contains__, homes))) if outside else [], []


def _is_memoizer(scope: dict[str, Any]) -> bool:
    """Whether these are the globals of a wrapper from Inductor's `cache_on_self`."""
    if len(scope) != 3 or "fn" not in scope:
        return False
    return any(name == "inner" or name.endswith("_cache_on_self") for name in scope)


def _cells_of(functions: list[FunctionType]) -> list[Any]:
    """The values that the functions close over. The collector skips cells not yet assigned."""
    return gc.get_referents(*chain.from_iterable(filter(None, map(_closure_of, functions))))


def _parts_of(partial: Any) -> tuple[Any, ...]:
    return partial.func, *partial.args, *partial.keywords.values()
