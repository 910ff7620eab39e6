"""Digests of all that a program has changed in PyTorch itself."""

import io
import sys
import threading
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType
from typing import Any, cast

import torch
from torch._inductor.pattern_matcher import PatternEntry, PatternExpr, PatternMatcherPass

from kcache_remote import UncertainError, library_identity

from .. import stable_digests
from ..fingerprint import TorchFingerprint
from . import aten_kernels, edits, namespaces, rules, vouched
from .provenance import is_own_function, is_own_module, outline, outside_code

_LOCKS = (type(threading.Lock()), type(threading.RLock()))
_MOST_ELEMENTS = 1 << 16
_PATTERN_FIELDS = ("fns", "args", "kwargs", "name", "users", "outputs", "pattern", "partial")


@dataclass
class Changes:
    """The changes to PyTorch that one key holds, and those that its compile is watched for."""

    of_process: dict[str, str] = field(default_factory=dict)
    """By where it stands, a digest of each change that every compile sees."""
    of_call: dict[str, str] = field(default_factory=dict)
    """The same for what came with this graph, or with the call of its back end."""
    unknown: dict[CodeType, str] = field(default_factory=dict)
    """The code of the changes with no certain digest, each with the reason to bypass if it runs."""
    has_outside_code: bool = False


def find(
    classes: Iterable[type] = (),
    decompositions: Mapping[Any, Any] | None = None,
    steps: Mapping[str, Iterable[Any]] | None = None,
) -> Changes:
    """Find and digest the changes in PyTorch, a graph's `classes` and what a back end hands over.

    `steps` has further code that the compile runs, under the name that `kcache explain` gives it.
    Raises `UncertainError` for a change that can be neither digested nor watched.
    """
    changes = Changes(rules.own_tables() | edits.found())
    patches, matchers = namespaces.search_modules()
    outside = patches | rules.outside_rules(matchers) | dict(aten_kernels.outside_kernels())
    given = namespaces.patches_of(classes) | rules.outside_modes()
    if decompositions is not None:
        changes.of_call |= rules.given_table(decompositions)
        given |= rules.outside_decompositions(decompositions)
    for place, values in (steps or {}).items():
        if code := outside_code(values):
            given[place] = tuple(code)
    for digests, found in ((changes.of_process, outside), (changes.of_call, given)):
        digests |= {place: _digest_or_watch(changes, place, each) for place, each in found.items()}
    changes.has_outside_code = bool(outside or given)
    return changes


_doubts: dict[int, tuple[Any, str]] = {}
"""The functions that had no digest. Finding that out can be slow, so it is done once for each."""


def _digest_or_watch(changes: Changes, place: str, value: Any) -> str:
    """Digest one change. If that is uncertain, add its code to `changes.unknown` and digest that.

    Raises `UncertainError` if it has no Python code to watch.
    """
    if id(value) in _doubts:
        doubt = _doubts[id(value)][1]
    else:
        try:
            return stable_digests.digest(value, _digest)
        except UncertainError as error:
            doubt = str(error)
        if type(value) is FunctionType:
            _doubts[id(value)] = value, doubt
    reason = f"{place} is changed, and {doubt}"
    if not (codes := _code_to_watch(value)):
        raise UncertainError(reason)
    changes.unknown |= dict.fromkeys(codes, reason)
    return _ChangeFingerprint().digest(tuple(codes))


def _digest(value: Any) -> str:
    """Digest a changed value. A native function is known by its name and its library's build."""
    is_native = type(value) is BuiltinFunctionType
    if is_native and (file := getattr(sys.modules.get(value.__module__), "__file__", None)):
        return f"{value.__qualname__} of {library_identity(Path(file))}"
    return _ChangeFingerprint().digest(value)


def _code_to_watch(value: Any) -> list[CodeType]:
    """The code of the Python functions, one of which must run for a change to have any effect."""
    if type(value) in (tuple, list):
        return [code for each in value for code in _code_to_watch(each)]
    if isinstance(value, PatternEntry):
        return _code_to_watch(list(vars(value).values()))
    codes = []
    for outside in outside_code([value]) or [value] * (not is_own_module(type(value).__module__)):
        function = outside.__func__ if type(outside) is MethodType else outside
        kind = outside if isinstance(outside, type) else type(outside)
        members = (m for base in kind.__mro__ for name, m in vars(base).items() if name != "uuid")
        functions = [function] if type(function) is FunctionType else outside_code(members)
        codes += [each.__code__ for each in functions if type(each) is FunctionType]
    return codes


class _ChangeFingerprint(TorchFingerprint):
    """The fingerprint of a change to PyTorch, such as a patch, a pass or a pattern.

    It allows code that logs, takes times or holds a lock, none of which decides its result.
    """

    libraries = TorchFingerprint.libraries | {"logging", "time"}

    def describe(self, value: Any) -> str | tuple[Any, ...]:
        if by_name := vouched.describe(value):
            return by_name
        if type(value) is FunctionType:
            return self._python_function(value)
        if torch.is_tensor(value) and (value.requires_grad or value.numel() > _MOST_ELEMENTS):
            # Weights differ from host to host, and take too long to hash for every key.
            raise UncertainError("it reads a model's weights, or another large tensor")
        if isinstance(value, PatternEntry):
            return type(value).__name__, value.pattern, *vars(value).values()
        if isinstance(value, PatternExpr):
            return type(value).__name__, *(getattr(value, name, None) for name in _PATTERN_FIELDS)
        if isinstance(value, PatternMatcherPass):
            state = {k: v for k, v in vars(value).items() if not k.endswith("patterns")}
            return type(value), state, *(tuple(row) for row in value.patterns.values() if row)
        if type(value) in _LOCKS:
            return "lock"
        if isinstance(value, io.TextIOBase) and value in (sys.stdout, sys.stderr):
            return "stream"
        if (
            isinstance(value, type)
            and "uuid" in vars(value)
            and not is_own_module(value.__module__)
        ):
            # Leave out `uuid`: it is in PyTorch's key, and mostly reads the pass's file by path.
            *rest, members = cast(tuple[Any, ...], super().describe(value))
            return *rest, {name: each for name, each in members.items() if name != "uuid"}
        return super().describe(value)

    def enter(self, namespace: Any) -> None:
        if namespace is not sys:  # whose attributes are digested like any module's
            super().enter(namespace)

    def _python_function(self, function: FunctionType) -> tuple[Any, ...]:
        """Describe an outside function by its code and what it reads, and PyTorch's by its outline.

        Its name does not decide which it is, since a patch takes on the original's name.
        """
        if not is_own_function(function):
            defaults = function.__defaults__, function.__kwdefaults__
            return function.__code__, defaults, vars(function), self.reads(function)
        home = function.__globals__.get("__name__")
        if str(home).startswith("kcache_"):
            with suppress(AttributeError):
                return self._unhooked(function.__wrapped__)  # type: ignore[attr-defined]
        if not self.is_known(home or "torch"):
            raise UncertainError(f"what {home}.{function.__name__} gives is not known")
        return home, outline(function), *outside_code([function]), *_plain_cells(function)

    def _unhooked(self, function: Any) -> tuple[Any, ...]:
        """Describe the function that one of kcache's hooks wraps, as if there were no hook."""
        is_python = type(function) is FunctionType
        return self._python_function(function) if is_python else (function,)


def _plain_cells(function: FunctionType) -> list[Any]:
    """The numbers, strings and ops that one of PyTorch's functions closes over.

    A program may have given them to the function of PyTorch's that made this one.
    """
    cells = dict(TorchFingerprint().resolve(function, ()))
    return [each for each in cells.values() if _is_plain(each)]


def _is_plain(value: Any) -> bool:
    """Whether the value is a number, a string, an op, or a dict of those by name."""
    if type(value) is dict:
        return all(map(_is_plain, value.values())) and all(type(key) is str for key in value)
    return type(value) in (bool, int, float, str) or type(value).__module__ == "torch._ops"
