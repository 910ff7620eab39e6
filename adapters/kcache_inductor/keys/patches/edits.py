"""Finds the constants and functions of Inductor's modules that were replaced after their import.

Such an edit brings no outside code, as in `hints.TRITON_MAX_BLOCK["X"] = 8192`, so each module
is compared with how it was when it had just been imported.
"""

import copy
import functools
import inspect
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from operator import is_
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from kcache_remote import digest, when_imported

_PACKAGE = "torch._inductor"
_SCALARS = (bool, int, float, str)
_CONTAINERS = (tuple, list, set, frozenset, dict)


@dataclass
class _Original:
    """A module's constants, functions and classes, as they were when it was first seen."""

    module: ModuleType
    constants: dict[str, Any]
    functions: dict[str, FunctionType]
    classes: list[tuple[type, dict[str, Any]]]
    """Each class that the module defines, with its members."""


_originals: list[_Original] = []


@functools.cache
def watch() -> None:
    """Note each of Inductor's modules as it is imported, or now if it has been."""
    when_imported(_PACKAGE, _note_original)


def found() -> dict[str, str]:
    """A digest of each edit so far, by the full name of what was edited."""
    return {
        f"{original.module.__name__}.{name}": digest(text)
        for original in _originals
        for name, text in _edits(original)
    }


def _note_original(module: ModuleType) -> None:
    """Keep a module's `_Original`, and have each of its submodules noted as it is imported."""
    if type(module) is not ModuleType:  # a module of settings
        return
    scope = vars(module)
    members = list(scope.items())
    constants = {k: copy.deepcopy(v) for k, v in members if k.isupper() and _is_constant(v)}
    functions = {k: v for k, v in members if type(v) is FunctionType and v.__globals__ is scope}
    own = (v for _, v in members if issubclass(type(v), type) and v.__module__ == module.__name__)
    classes = [(kind, vars(kind).copy()) for kind in own]
    _originals.append(_Original(module, constants, functions, classes))
    for folder in scope.get("__path__", ()):
        for name in os.listdir(folder):  # noqa: PTH208
            if (child := name.removesuffix(".py")).isidentifier() and not child.startswith("__"):
                when_imported(f"{module.__name__}.{child}", _note_original)


def _is_constant(value: Any) -> bool:
    """Whether the value is a scalar, a dtype or a container of such values.

    An empty container is not one, since it is there to be filled.
    """
    if type(value) in _CONTAINERS:
        members = value.items() if type(value) is dict else value
        return bool(value) and all(map(_is_constant, members))
    return type(value) in _SCALARS or type(value).__name__ == "dtype"


def _edits(original: _Original) -> Iterator[tuple[str, str]]:
    """Yield the name and a description of each replaced constant, function and class member."""
    scope = vars(original.module)
    for name, before in original.constants.items():
        now = scope.get(name)
        if (type(now) is not type(before) or now != before) and not _is_assigned_by_module(
            original, name
        ):
            yield name, repr(sorted(map(repr, now)) if isinstance(now, set | frozenset) else now)
    for name, before in original.functions.items():
        if (now := scope.get(name, "deleted")) is not before and not _is_assigned_by_module(
            original, name
        ):
            from .provenance import outline, outside_code

            # Outside code has a digest of its own, and a wrapper of PyTorch's changes nothing.
            if not outside_code([now]) and inspect.unwrap(now) is not inspect.unwrap(before):
                yield name, outline(now)
    for kind, members in original.classes:
        if not all(map(is_, vars(kind).values(), members.values())) or len(vars(kind)) != len(
            members
        ):
            yield from _edits_of_class(kind, members)


def _edits_of_class(kind: type, members: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield the name and a description of each edited public member of a class.

    Only constants count, and methods that one of Inductor's classes was imported with. Inductor
    sets other members as it runs.
    """
    for name, now in list(vars(kind).items()):
        if now is members.get(name) or name.startswith("_"):
            continue
        function = getattr(now, "__func__", now)
        if name.isupper() and _is_constant(now):
            yield f"{kind.__name__}.{name}", repr(now)
        elif type(function) is FunctionType and _is_method(function):
            from .provenance import outline

            yield f"{kind.__name__}.{name}", outline(function)


@functools.cache
def _is_method(function: FunctionType) -> bool:
    """Whether the function was a method of one of Inductor's classes when that was imported."""
    classes = (members for original in _originals for _, members in original.classes)
    return any(
        each is function or (type(each) is staticmethod and each.__func__ is function)
        for members in classes
        for each in members.values()
    )


def _is_assigned_by_module(original: _Original, name: str) -> bool:
    """Whether the module's own code assigns this global, so that a new value is not an edit."""
    return name in _assigned_globals(original.module)


@functools.cache
def _assigned_globals(module: ModuleType) -> set[str]:
    """The names in the `global` statements of a module's source."""
    declared = re.findall(r" global (\w+(?:, \w+)*)\n", Path(inspect.getfile(module)).read_text())
    return set(re.findall(r"\w+", " ".join(declared)))
