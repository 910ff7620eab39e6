"""Finds the outside rules that a compile follows: patterns, passes, modes and Python kernels.

Also outlines PyTorch's own tables, in which a program can move or remove a rule.
"""

import functools
import inspect
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from itertools import chain
from operator import eq, is_
from types import FunctionType
from typing import Any

import torch
from torch._functorch import config as functorch_config
from torch._inductor import config as inductor_config
from torch._inductor import decomposition, lowering
from torch._inductor.virtualized import V
from torch._ops import OpOverload, OpOverloadPacket, _higher_order_ops
from torch.overrides import _get_current_function_mode_stack
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack

from kcache_remote import digest

from .namespaces import NEVER_READ
from .provenance import is_own_function, is_own_module, outline, outside_code

_CORE = ("aten", "prims")
# The type of a setting that can hold no code.
_PLAIN_TYPE = re.compile(
    r"(?=.*(bool|int|float|str|Literal))(?!.*(Callable|Any|Pass|Fn|ype\[|torch\.))"
)
_ALSO_OBJECTS = ("activation_memory_budget_",)  # whatever their types say
# PyTorch's key leaves these out, and they change no generated code.
_AFTER_THE_COMPILE = ("cudagraph_policy", "trace.")
_OP_NAMESPACES = ["torch", "torch.nn.functional", "torch.linalg", "torch.special", "torch.fft"]
_OP_NAMESPACES += ["torch.functional", "torch._C._nn"]


class _Memo:
    """Keeps a function's last result, until one of the objects that it is given is replaced."""

    def __init__(self, function: Callable[[list[Any]], Any], is_same: Any = is_) -> None:
        self._function = function
        self._is_same = is_same
        self._held: list[Any] | None = None
        self._result: Any = None

    def __call__(self, objects: list[Any]) -> Any:
        held = self._held
        if held is None or len(held) != len(objects) or not all(map(self._is_same, held, objects)):
            self._result, self._held = self._function(objects), objects
        return self._result


def outside_rules(matchers: Mapping[Any, str]) -> dict[str, Any]:
    """The Python kernels, patterns and settings that are or wrap outside code, by their place."""
    return {**dict(_python_kernels()), **dict(_patterns(matchers)), **dict(_settings())}


def outside_modes() -> dict[str, Any]:
    """The active function and dispatch modes from outside PyTorch, under one name, if any."""
    modes = (*_get_current_function_mode_stack(), *_get_current_dispatch_mode_stack())
    outside = tuple(filter(_is_outside_object, modes))
    return {"the stack of modes": outside} if outside else {}


def own_tables() -> dict[str, str]:
    """Digests of PyTorch's tables of lowerings, decompositions and functions, by name.

    They tell which of PyTorch's own functions stands where.
    """
    functions = [value for space in _op_spaces().values() for value in space.values()]
    functions += [each.__defaults__ for each in functions if type(each) is FunctionType]
    return {
        "the table of lowerings": _lowerings(_flat(lowering.lowerings)),
        "the table of decompositions": _decompositions(_flat(decomposition.decompositions)),
        "the table of functions": _functions(functions),
    }


def given_table(decompositions: Mapping[Any, Any]) -> dict[str, str]:
    """The digest of the decompositions that a back end hands to AOTAutograd, under its name."""
    return {"the back end's table of decompositions": _given_decompositions(_flat(decompositions))}


def outside_decompositions(decompositions: Mapping[Any, Any]) -> dict[str, Any]:
    """The decompositions with outside code in a table that a back end hands to AOTAutograd."""
    found: dict[str, Any] = _outside_decompositions(_flat(decompositions))
    return found


def _flat(table: Mapping[Any, Any]) -> list[Any]:
    """A table's keys and then its values, as one list that a `_Memo` can compare."""
    return [*table, *table.values()]


def _core_rows(flat: list[Any]) -> Iterator[tuple[str, Any]]:
    """Yield the op's name and the rule for each ATen or prims op in a table from `_flat`."""
    half = len(flat) // 2
    for op, rule in zip(flat[:half], flat[half:], strict=True):
        if type(op) is OpOverload and (name := op._name).startswith(_CORE):
            yield name, rule


_outlined = functools.cache(outline)


def _digest_of_table(flat: list[Any]) -> str:
    """Digest which rule each ATen or prims op has in a table from `_flat`.

    Plain fallbacks are left out: a compile adds one for each op with no rule, to the same effect.
    """
    rows = [
        f"{name}={_outlined(rule)}"
        for name, rule in _core_rows(flat)
        if not _is_plain_fallback(name, rule)
    ]
    return digest(" ".join(sorted(rows)))


def _is_plain_fallback(name: str, rule: Any) -> bool:
    """Whether the rule is a fallback that calls the named op's own kernel, and not another op's."""
    if not hasattr(rule, "_is_fallback_handler"):
        return False
    handler = inspect.unwrap(rule)
    cells = dict(zip(handler.__code__.co_freevars, handler.__closure__ or (), strict=True))
    kernel = cells["kernel"].cell_contents
    return name == getattr(kernel, "_name", None)


def _outside_rows(flat: list[Any]) -> dict[str, Any]:
    """The decompositions with outside code in a table from `_flat`, by their place."""
    rows = _core_rows(flat) if outside_code(flat) else ()
    return {f"the decomposition of {name}": rule for name, rule in rows if outside_code([rule])}


def _op_spaces() -> dict[str, Mapping[str, Any]]:
    """The members of `torch.Tensor` and of the modules that hold ops, such as `torch.linalg`."""
    modules = {name: vars(sys.modules[name]) for name in _OP_NAMESPACES}
    return {"torch.Tensor": vars(torch.Tensor), **modules}


def _digest_of_functions(_: list[Any]) -> str:
    """Digest which function stands under each public name in `_op_spaces`.

    It catches `F.gelu = F.relu`, where no outside code is to be found. The argument is for `_Memo`.
    """
    rows = [
        f"{place} {name}={_origin(value)}"
        for place, space in _op_spaces().items()
        for name, value in space.items()
        if callable(value) and not isinstance(value, type) and _is_public(name)
        if not NEVER_READ.fullmatch(f"{place}.{name}")
    ]
    return digest(" ".join(sorted(rows)))


def _is_public(name: str) -> bool:
    """Whether the name has no leading underscore, or two as in `__add__`."""
    return name[0] != "_" or name[1:2] == "_"


def _origin(function: Any) -> str:
    """Name a callable by where it was defined, with its closure and defaults if it is PyTorch's."""
    if type(function) is functools.partial:
        return outline(function)
    name = f"{getattr(function, '__module__', '')}.{getattr(function, '__qualname__', '')}"
    if type(function) is FunctionType and is_own_function(function):
        return f"{name} {outline(function)} {list(map(outline, function.__defaults__ or ()))}"
    return name


_lowerings = _Memo(_digest_of_table)
_decompositions = _Memo(_digest_of_table)
_given_decompositions = _Memo(_digest_of_table)
_outside_decompositions = _Memo(_outside_rows)
_functions = _Memo(_digest_of_functions)


def _tables_of_kernels(_: list[Any]) -> tuple[list[Any], list[dict[Any, Any]]]:
    """PyTorch's ops and their `py_impl` tables, as parallel lists. The argument is for `_Memo`."""
    ops = [
        each for packet in _packets() for each in vars(packet).values() if type(each) is OpOverload
    ]
    ops += [each for each in _higher_order_ops.values() if is_own_module(type(each).__module__)]
    return ops * 2, [op.py_kernels for op in ops] + [op.python_key_table for op in ops]


def _packets() -> list[Any]:
    """The ATen and prims op packets that have been used so far."""
    spaces = (vars(getattr(torch.ops, name)).values() for name in _CORE)
    return [each for space in spaces for each in space if type(each) is OpOverloadPacket]


_kernel_tables = _Memo(_tables_of_kernels, is_same=eq)
_has_outside_kernels = _Memo(outside_code)


def _python_kernels() -> Iterator[tuple[str, Any]]:
    """Yield the place and kernel for outside code that `py_impl` has given one of PyTorch's ops.

    Each op is made at its first use, so they are listed again when their number changes.
    """
    ops, tables = _kernel_tables([sum(map(len, map(vars, _packets()))), len(_higher_order_ops)])
    if _has_outside_kernels(list(chain.from_iterable(map(dict.values, tables)))):
        for op, table in zip(ops, tables, strict=True):
            for key, kernel in table.items():
                # A rule for a mode or tensor type of the program's runs only under that type.
                if is_own_module(getattr(key, "__module__", None)) and outside_code([kernel]):
                    yield f"the kernel of {op} for {getattr(key, '__name__', key)}", kernel


def _patterns(matchers: Mapping[Any, str]) -> Iterator[tuple[str, Any]]:
    """Yield the place and the entries with outside code, for each pattern matcher that has any."""
    for matcher, name in matchers.items():
        entries = list(chain.from_iterable(matcher.patterns.values()))
        if outside := _outside_entries(matcher)(entries):
            yield f"the patterns of {name}", outside


@functools.cache
def _outside_entries(matcher: Any) -> _Memo:
    """A memoized function that picks this matcher's entries with outside code, in a fixed order."""

    def find(entries: list[Any]) -> tuple[Any, ...]:
        if not outside_code(field for entry in entries for field in vars(entry).values()):
            return ()
        outside = {id(each): each for each in entries if outside_code(vars(each).values())}
        # PyTorch adds its own as it needs them, and so in other places on a host that hits.
        return tuple(sorted(outside.values(), key=lambda entry: str(entry.pattern.fns[:1])))

    return _Memo(find)


def _settings() -> Iterator[tuple[str, Any]]:
    """Yield the place and value of each setting with outside code, and an outside choices handler.

    These are passes and other callables, which PyTorch's key knows by their `uuid()` or their name.
    """
    for owner, config in (("Inductor", inductor_config), ("functorch", functorch_config)):
        for name in _settings_that_hold_objects(config):
            value = getattr(config, name)
            members = value if type(value) in (list, tuple) else [value]
            if outside_code(members) or any(map(_is_outside_object, members)):
                yield f"the {owner} setting `{name}`", value
    if _is_outside_object(V.choices):
        yield "Inductor's choices handler", V.choices


@functools.cache
def _settings_that_hold_objects(config: Any) -> list[str]:
    """The names of a config module's settings that may hold code which shapes a compile."""
    return [
        name
        for name, entry in config._config.items()
        if (not _PLAIN_TYPE.match(str(entry.value_type)) or name.startswith(_ALSO_OBJECTS))
        and not (entry.alias or getattr(entry, "deprecated", False))
        and not name.startswith(_AFTER_THE_COMPILE)
    ]


def _is_outside_object(value: Any) -> bool:
    return not is_own_module(type(value).__module__)
