"""The look of a value: all that a trace can learn of it without reading one of its parts.

Dynamo guards little of what is absent. So a look holds which keys and attributes there are.
"""

import builtins
import collections
import contextvars
import enum
import functools
import logging
import os
import re
import sys
import threading
import types
import weakref
import zlib
from collections.abc import Collection, Iterable, Mapping
from itertools import filterfalse
from typing import Any, NamedTuple

import torch

from kcache_inductor.api import digest_rules, is_custom_op, is_own_module, rank_traits
from kcache_remote import UncertainError

from . import files
from .digests import BOOKKEEPING, NOTES, Digests, short_digest
from .objects import (
    NATIVE,
    OPS,
    PLAIN,
    attributes_of,
    classes_in_union,
    is_native_enum,
    name_of,
    native_bases,
    text_of,
)
from .tensors import Dynamic, look_of_tensor

ABSENT = object()
"""The value of an attribute or item that is not there."""

_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_MEMBERS = ("_parameters", "_buffers", "_modules")
_SIZED = (tuple, list, collections.deque)
_BY_VALUE = (
    *(enum.Enum, re.Pattern, slice, set, frozenset, int, float, str, bytes, types.CodeType),
    *(types.GenericAlias, types.UnionType, staticmethod, classmethod, property),
    *(functools._lru_cache_wrapper, functools.cached_property),
)
# Dynamo reads the contents of these through sources, or else not at all.
_TRANSPARENT = {object, dict, collections.OrderedDict, collections.defaultdict, *_SIZED}
_TRANSPARENT |= {types.CellType, types.SimpleNamespace, types.ModuleType, functools.partial}
_TRANSPARENT |= {weakref.ref, contextvars.ContextVar, contextvars.Token, threading.local}
_TRANSPARENT |= {type(threading.Lock()), type(threading.RLock())}
_TRANSPARENT_MODULES = ("torch._C._FunctionBase", "_io.", "typing.Generic", "_collections._tuple")
_OF_ONE_PROCESS = "__composable_api_"  # where FSDP2 keeps its state: the rest is a UUID
_OF_EVERY_OVERLOAD = frozenset(vars(torch.ops.aten.alias.default))
_ASK_NO_RANK = ("is_available", "is_initialized", "get_world_size")


class Outset(NamedTuple):
    """What a process had before a frame. A compile imports modules and sets variables."""

    modules: frozenset[str]
    variables: dict[str, str]

    @classmethod
    def now(cls) -> "Outset":
        return cls(frozenset(sys.modules), dict(os.environ))

    def imported_since(self) -> frozenset[str]:
        """The modules from outside PyTorch and the standard library that are new."""
        return frozenset(filterfalse(is_own_module, sys.modules.keys() - self.modules))


class Globals(dict[str, Any]):
    """A copy of a frame's globals, to which those that Dynamo installs can be added."""


def word(text: str) -> int:
    """A checksum that stands for a name or a text in an entry, which must not hold the text."""
    return zlib.crc32(text.encode(errors="backslashreplace"))


def probe(home: object, name: str) -> str:
    """The text that says that a trace has asked whether a module has an attribute."""
    return f"{home}:{name}"


def is_kernel(value: Any) -> bool:
    """Whether the value is a Triton kernel."""
    return any(base.__name__ == "KernelInterface" for base in type(value).__mro__)


class Looks:
    """Takes the looks for one check.

    `words` stand for every name and text that the trace saw. Of a namespace, such as a module or
    the environment, only those count. `late` names the modules that the trace itself imported.
    """

    def __init__(self, words: Collection[int], late: Collection[str], outset: Outset) -> None:
        self.digests = Digests([name for name in NOTES if word(name) in words])
        self._words, self._late, self._outset = words, late, outset
        self._can_list = word("dir") in words
        self._unasked = BOOKKEEPING.difference(self._among_words(BOOKKEEPING))
        self._known: dict[int, tuple[Any, str]] = {}

    def fresh(self) -> "Looks":
        """Looks for the same trace, which have seen nothing yet."""
        return Looks(self._words, self._late, self._outset)

    def of(self, value: Any) -> str:
        """A value's look. Only a number, a dtype or the like can be read from it."""
        kind = type(value)
        if kind in PLAIN:
            return short_digest(value) if kind in (str, bytes) else text_of(value)
        if id(value) not in self._known:
            self._known[id(value)] = value, sys.intern(self._look_at(value, kind))
        return self._known[id(value)][1]

    def _look_at(self, value: Any, kind: type) -> str:
        digests = self.digests
        if value is ABSENT:
            return "absent"
        if kind in (dict, types.MappingProxyType) or issubclass(kind, Globals):
            return self._of_keys(value)
        if kind in _SIZED:
            return f"a {kind.__name__} of {len(value)}"
        if kind is types.FunctionType:
            asks_rank = str(value.__module__).startswith("torch.distributed")
            place = rank_traits() if asks_rank and value.__name__ not in _ASK_NO_RANK else ""
            return short_digest((digests.of_function(value), digests.of_helpers(value), place))
        if kind is types.MethodType:
            return short_digest((self.of(value.__func__), digests.of_class(type(value.__self__))))
        if issubclass(kind, torch.Tensor):
            return self.of_tensor(value)
        if issubclass(kind, type):
            return digests.of_class(value)
        if issubclass(kind, NATIVE):
            return short_digest((digests.of_native(value), digests.rules_for(value)))
        if issubclass(kind, OPS) or is_kernel(value):
            is_outside = is_custom_op(value) or not issubclass(kind, OPS)
            code = digest_rules(value)[0] if is_outside else str(value)
            extras = self._of_extras(value), self._of_relatives(value)
            return short_digest((code, digests.rules_for(value), extras))
        return short_digest((digests.of_class(kind), self._state_of(value, kind)))

    def _state_of(self, value: Any, kind: type) -> Any:
        """What there is to see of an object besides its class."""
        if issubclass(kind, types.ModuleType):
            return vars(value).get("__name__"), self._of_module(value, kind)
        if issubclass(kind, logging.Logger):
            return (
                repr(value),
                value.getEffectiveLevel(),
                value.manager.disable,
                self._of_extras(value),
            )
        if issubclass(kind, _BY_VALUE) or is_native_enum(kind) or kind.__module__ == "typing":
            parts = self.digests.of(value), self.digests.rules_for(value), self._of_extras(value)
            return parts, [self.of(each) for each in classes_in_union(value)]
        if kind.__module__ == "numpy":
            return self._of_array(value)
        if kind is type(iter(())):  # with which Python 3.11 starts a comprehension
            return value.__length_hint__()
        if kind is type({}.keys()):
            return [self.digests.of(key) for key in value]
        if kind.__module__ == "unittest.mock":
            raise UncertainError("it reads a mock, which makes up its attributes")
        for base in native_bases(kind):
            if base not in _TRANSPARENT and not name_of(base).startswith(_TRANSPARENT_MODULES):
                raise UncertainError(f"it reads a {name_of(base)}, whose state is hidden")
        own = attributes_of(value)
        names = sorted(name for name in own if not name.startswith(_OF_ONE_PROCESS))
        state: list[Any] = [names, callable(value) and self.digests.rules_for(value)]
        state += [self.digests.of(own[name]) for name in sorted(own) if _is_mark(name, own[name])]
        if issubclass(kind, torch.nn.Module):
            state += [len(own.get(name, ())) for name in _HOOKS]
            state += [list(own.get(name, ())) for name in _MEMBERS]
        state += [base.__len__(value) for base in _SIZED if issubclass(kind, base)]
        if issubclass(kind, collections.defaultdict):
            state.append(self.digests.of(value.default_factory))
        return state, issubclass(kind, dict) and self._of_keys(value)

    def _of_extras(self, value: Any) -> list[Any]:
        """The attributes that the trace could have asked of a value that counts by name or value.

        An op's overloads and cached properties are left out, since it gains those as it is used.
        """
        own, kind = attributes_of(value), type(value)
        names = (n for n in self._askable(own) if not (isinstance(own[n], OPS) or hasattr(kind, n)))
        return [(name, self.digests.of(own[name], depth=3)) for name in names]

    def _of_relatives(self, op: Any) -> list[Any]:
        """What a program has set on an op's packet or overloads. Dynamo gives those no source."""
        relatives = (each for each in attributes_of(op).values() if isinstance(each, OPS))
        extras = ((str(each), *extra) for each in relatives for extra in self._of_extras(each))
        return sorted((each for each in extras if each[1] not in _OF_EVERY_OVERLOAD), key=repr)

    def _of_module(self, module: Any, kind: type) -> Any:
        """The names that the trace could have asked a module for."""
        if kind.__module__ == "torch._ops":  # which fills as it is used
            prefix = f"{vars(module).get('name')}::"
            ops = (
                each for each in torch._C._dispatch_get_all_op_names() if each.startswith(prefix)
            )
            names = {each[len(prefix) :].partition(".")[0] for each in ops}
            return self._askable(names | _assigned_in(module))
        settings = vars(module).get("_config") if kind.__module__.startswith("torch.") else None
        return self._of_namespace(vars(module), can_be_listed=True), self._askable(settings or ())

    def _of_array(self, value: Any) -> Any:
        """The layout of one of NumPy's arrays, or all of a scalar or another value."""
        if type(value).__name__ == "ndarray":
            return str(value.dtype), value.shape, value.strides
        return repr(value)

    def _of_keys(self, mapping: Mapping[Any, Any]) -> str:
        """The keys of a dict. A lookup that raises `KeyError` leaves no guard, so all count."""
        if mapping is getattr(os.environ, "_data", None):
            return short_digest(self.variables())
        if mapping is sys.modules:
            return short_digest(self._among_words(self._outset.modules))
        keys = list(dict.keys(mapping) if isinstance(mapping, dict) else mapping)
        if mapping is vars(builtins) or any(type(k) is str and k == "__builtins__" for k in keys):
            return short_digest((self._of_namespace(mapping), files.digest_of_scope(mapping)))
        kept = [key for key in keys if type(key) is not str or key not in self._unasked]
        return short_digest([self.digests.of(key) for key in kept]) if kept else "empty"

    def variables(self) -> list[tuple[str, str]]:
        """The environment's variables that the trace could have asked for, with their values."""
        variables = self._outset.variables
        # A shell sets `_` to the program's path, and "_" stands in much code.
        return [(name, variables[name]) for name in self._among_words(variables) if name != "_"]

    def _of_namespace(self, scope: Mapping[str, Any], can_be_listed: bool = False) -> Any:
        names = self.names_in(scope, can_be_listed)
        return names, self.digests.of(scope.get("__getattr__"), depth=0)

    def names_in(self, scope: Mapping[str, Any], can_be_listed: bool = False) -> list[str]:
        """The names in a module that the trace could have asked for, which may shadow builtins."""
        home, choose = scope.get("__name__"), self._askable if can_be_listed else self._among_words

        def comes_and_goes(name: str) -> bool:
            """Whether it is a submodule that tracing or compiling may have imported."""
            if not issubclass(type(scope[name]), types.ModuleType):
                return False
            module = f"{home}.{name}"
            # One that the trace has asked about counts if it was there before the frame.
            if self._can_list or word(probe(home, name)) in self._words:
                return module in sys.modules and module not in self._outset.modules
            return is_own_module(home) or module in self._late

        return [name for name in choose(scope) if not comes_and_goes(name)]

    def _askable(self, names: Iterable[Any]) -> list[str]:
        """The attributes that the trace could have asked for. With `dir` it could list them all."""
        return sorted(map(str, names)) if self._can_list else self._among_words(names)

    def _among_words(self, names: Iterable[Any]) -> list[str]:
        return sorted(n for n in list(names) if type(n) is str and word(n) in self._words)

    def of_tensor(self, tensor: Any, dynamic: Dynamic | None = None, marks: bool = True) -> str:
        """A tensor's look. Without `marks`, whether it is marked as static does not count."""
        return look_of_tensor(tensor, self.digests, self._askable, dynamic, marks)


def _assigned_in(ops: types.ModuleType) -> set[str]:
    """The attributes of `torch.ops` or of a namespace in it, without those that a use leaves."""
    cached = (*OPS, types.ModuleType)
    return {
        name
        for name, value in vars(ops).items()
        if not (isinstance(value, cached) and value.__name__.rpartition(".")[2] == name)
    }


def _is_mark(name: str, value: Any) -> bool:
    """Whether an attribute is a flag for Dynamo, which reads those with no source."""
    return type(value) is bool and ("dynamo" in name or "fsdp" in name)
