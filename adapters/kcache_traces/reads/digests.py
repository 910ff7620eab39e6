"""Digests of code, functions and classes, which are the same in every process that has them."""

import builtins
import collections
import enum
import functools
import hashlib
import logging
import re
import sys
import types
from collections.abc import Sequence
from types import CodeType, FunctionType
from typing import Any

import torch
from torch._dynamo import trace_rules
from torch._library.opaque_object import _OPAQUE_TYPES
from torch.utils import _pytree

from .objects import (
    IMMUTABLE,
    NATIVE,
    OPS,
    PLAIN,
    WITHOUT_IDENTITY,
    attributes_of,
    cells_of,
    classes_in_union,
    is_imported,
    is_native_enum,
    is_numpy_scalar,
    name_of,
    native_bases,
    text_of,
)

BOOKKEEPING = frozenset(
    {"__doc__", "__dict__", "__weakref__", "__slotnames__", "__annotations__", "_abc_impl"}
    | {"__firstlineno__", "___needs_mutation_patch", "___needs_generation_tag_patch"}
    | {"__dynamo_disable", "__pydantic_core_schema__", "__pydantic_decorators__"}
)
"""Members of a class or a function that come and go as it is looked at, or that hold its id."""
NOTES = ("__annotations__", "__doc__", "co_filename", "co_firstlineno", "co_qualname")
"""What describes a class, a function or code. Little reads it, and it may differ between hosts."""

_WRAPPERS: dict[type, tuple[str, ...]] = {
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget", "fset", "fdel"),
    slice: ("start", "stop", "step"),
    types.MethodType: ("__func__", "__self__"),
    functools.cached_property: ("func",),
    functools.partial: ("func", "args", "keywords"),
    functools._lru_cache_wrapper: ("__wrapped__",),
}
_REGISTRIES = (
    *("_disallowed_callable_ids", "_polyfilled_function_ids"),
    *("_nonstrict_trace_callable_ids", "_leaf_function_ids"),
)
_NOT_FOLLOWED = (torch.Tensor, torch.nn.Module, logging.Logger, logging.Manager)
_SEQUENCES = (tuple, list, collections.deque)
_SCALARS = (int, float, str, bytes)
_LISTABLE = {*_SEQUENCES, *_SCALARS, set, frozenset, dict, collections.OrderedDict, FunctionType}
_LISTABLE |= {collections.defaultdict, types.MappingProxyType, types.SimpleNamespace}
_FIELD_OF_A_TUPLE = type(vars(collections.namedtuple("Pair", "first"))["first"])
_STANDARD = sys.stdlib_module_names - {"__main__"}
_DEPTH = 5
_STACK = "_registration_stack"  # of an op of vLLM's: the paths and lines from which it was imported
# A function that resumes inside a `with` block gets a variable that is numbered by the process.
_NUMBERED = re.compile(r"(?<=^___context_manager_)\d+_\d+$")


def short_digest(value: object) -> str:
    """A digest of a value's `repr`, marked as one."""
    data = repr(value).encode(errors="backslashreplace")
    return f"#{hashlib.blake2b(data, digest_size=12).hexdigest()}"


@functools.lru_cache(maxsize=1 << 14)
def code_digest(code: CodeType) -> str:
    """Digest code without its file and its lines."""
    variables = [_NUMBERED.sub("", name) for name in code.co_varnames]
    names = code.co_name, code.co_names, variables, code.co_freevars, code.co_cellvars
    arguments = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags
    constants = Digests().of(code.co_consts, depth=99)
    return short_digest((code.co_code, code.co_exceptiontable, constants, names, arguments))


class Digests:
    """Digests values for one check. A program may patch anything before the next.

    Dynamo reads a class's members, and what those close over, with no guard. So these are followed
    by value, to a fixed depth. Of `NOTES`, only those that are given count.
    """

    def __init__(self, notes: Sequence[str] = ()) -> None:
        self._code_notes = [name for name in notes if name.startswith("co_")]
        self._notes = [name for name in notes if name not in self._code_notes]
        self.followed: set[int] = set()
        """The ids of the functions, containers and objects whose contents are in a digest."""
        self.cut_off: set[int] = set()
        """The ids of those that were met, but lay too deep or have hidden contents."""
        self.classes: dict[int, type] = {}
        """By id, the classes whose members are in a digest."""
        self.in_unions: list[type] = []
        """The classes in the unions that are in a digest."""
        self.met: list[Any] = []
        """The objects and closure cells that are in a digest, in order. It hides which are one."""
        self._known: dict[Any, tuple[Any, Any]] = {}

    def of(self, value: Any, depth: int = _DEPTH) -> Any:
        """Reduce a value to nested texts. A class or a module counts by its name."""
        kind = type(value)
        if kind in PLAIN:
            return text_of(value)
        if not issubclass(kind, WITHOUT_IDENTITY):
            self.met.append(value)
        self.in_unions += classes_in_union(value)
        if kind is CodeType:
            return code_digest(value), *(getattr(value, name) for name in self._code_notes)
        if issubclass(kind, type):
            return name_of(value)
        if issubclass(kind, types.ModuleType):
            return vars(value).get("__name__")
        if issubclass(kind, NATIVE):
            return self.of_native(value)
        if issubclass(kind, (*OPS, types.GenericAlias, types.UnionType)):
            return str(value)
        if kind in _WRAPPERS:
            return kind.__name__, [self.of(getattr(value, n), depth) for n in _WRAPPERS[kind]]
        if kind is re.Pattern:
            return value.pattern, value.flags
        if kind is _FIELD_OF_A_TUPLE:
            return repr(value.__reduce__()[1][0])  # its index
        if is_native_enum(kind) or is_numpy_scalar(kind):
            return repr(value)
        if depth <= 0 or not _can_be_followed(kind):
            self.cut_off.add(id(value))
            return code_digest(value.__code__) if kind is FunctionType else name_of(kind)
        if (place := (id(value), depth)) not in self._known:
            self.followed.add(id(value))
            self._known[place] = value, short_digest(self._contents(value, depth - 1))
        return self._known[place][1]

    def _contents(self, value: Any, depth: int) -> Any:
        """Reduce what a function, a container or an object holds."""
        kind = type(value)
        if kind is FunctionType:
            held = [*cells_of(value), *(v for k, v in vars(value).items() if "dynamo" not in k)]
            return self.of_function(value), [self.of(each, depth) for each in held]
        if kind.__module__ == "typing":
            return repr(value)
        if issubclass(kind, enum.Enum):
            own = [(k, self.of(v, depth)) for k, v in vars(value).items() if not k.endswith("_")]
            return name_of(kind), value._name_, self.of(value._value_, depth), own
        items: list[Any]
        if kind is types.MappingProxyType or issubclass(kind, dict):
            pairs = list(value.items() if kind is types.MappingProxyType else dict.items(value))
            items = [(self.of(key, depth), self.of(each, depth)) for key, each in pairs]
            if issubclass(kind, collections.defaultdict):
                items.append(self.of(value.default_factory, depth))
        elif issubclass(kind, set | frozenset):
            before = len(self.met)
            items = sorted((self.of(each, depth) for each in value), key=repr)
            del self.met[before:]  # whose order is this process's
        else:
            base = next((each for each in _SEQUENCES if issubclass(kind, each)), None)
            items = [self.of(each, depth) for each in base.__iter__(value)] if base else []
            items += [e.__repr__(value) for e in _SCALARS if issubclass(kind, e)]
        attributes = attributes_of(value).items()
        fields = [(name, self.of(each, depth)) for name, each in attributes if name != _STACK]
        return name_of(kind), items, fields

    def of_function(self, function: FunctionType) -> str:
        """Digest a function's code, defaults and marks, but not what it closes over."""
        if id(function) not in self._known:
            code = function.__code__
            self._known[id(function)] = function, "itself"  # as one of its own defaults
            self.met += function.__closure__ or ()
            names = function.__globals__.get("__name__"), function.__module__, function.__qualname__
            marks = [
                (name, each if "dynamo" in name and type(each) in (bool, str) else None)
                for name, each in vars(function).items()
                if name not in BOOKKEEPING
            ]
            defaults = [self.of(each) for each in function.__defaults__ or ()]
            defaults += [(k, self.of(v)) for k, v in (function.__kwdefaults__ or {}).items()]
            notes = [self.of(getattr(function, name)) for name in self._notes]
            rules = self.rules_for(function), self._is_skipped(code.co_filename)
            parts = self.of(code), names, function.__name__, marks, defaults, rules
            unassigned = [each is ... for each in cells_of(function)]
            scope = self._of_scope(function)
            self._known[id(function)] = function, short_digest((parts, notes, unassigned, scope))
        return str(self._known[id(function)][1])

    def _of_scope(self, function: FunctionType) -> str:
        """Digest what decides whether a name in a function is a global, a builtin or unbound."""
        scope = function.__globals__
        # mypy knows this attribute on a first run, but leaves it out of its cache.
        own = function.__builtins__  # type: ignore[attr-defined, unused-ignore]
        if (place := (id(scope), id(own), "scope")) not in self._known:
            names = scope.keys() & own.keys() if is_imported(scope) else scope
            shadows = sorted(each for each in map(str, names) if not each.startswith("__"))
            others = own is not vars(builtins) and [(k, self.of(own[k], 0)) for k in sorted(own)]
            self._known[place] = function, short_digest((shadows, others))
        return str(self._known[place][1])

    def of_helpers(self, function: FunctionType) -> list[Any]:
        """Digest the callables that a function of the standard library names, and so on.

        Dynamo runs some of these functions for real, such as `namedtuple`, and sees no patch then.
        Of one of PyTorch's, which it may put in the graph whole, digest those that it closes over.
        """
        scope, functions = function.__globals__, [function]
        if (package := str(scope.get("__name__")).partition(".")[0]) == "torch":
            return [self.of(e, depth=0) for e in cells_of(function) if type(e) is FunctionType]
        if package not in _STANDARD:
            return []
        found = {}
        for each in functions:
            for name in each.__code__.co_names:
                if name not in found and callable(helper := scope.get(name)):
                    found[name] = self.of(helper, depth=0)
                    if type(helper) is FunctionType and helper.__globals__ is scope:
                        functions.append(helper)
        return list(found.items())

    def knows(self, function: FunctionType) -> bool:
        """Whether `of_function` has digested the function."""
        return id(function) in self._known

    def of_native(self, function: Any) -> str:
        """Name a function or descriptor that is written in C."""
        owner = getattr(function, "__objclass__", None) or getattr(function, "__self__", None)
        is_fixed = issubclass(type(owner), type | types.ModuleType | tuple | frozenset)
        home = self.of(owner) if is_fixed or type(owner) in PLAIN else name_of(type(owner))
        return f"{getattr(function, '__module__', None)} {home} {function.__name__}"

    def of_class(self, kind: type) -> str:
        """Digest the members of a class, of its bases and of its metaclass."""
        if id(kind) not in self._known:
            parts = [self._of_members(each) for each in (*kind.__mro__, *type(kind).__mro__)]
            self._known[id(kind)] = kind, f"{kind.__name__} {short_digest(parts)}"
        return str(self._known[id(kind)][1])

    def _of_members(self, kind: type) -> str:
        if (place := ("members", id(kind))) not in self._known:
            self.classes[id(kind)] = kind
            members = {} if kind.__flags__ & IMMUTABLE else dict(vars(kind))
            parts = [
                (name, self.of(members[name])) for name in sorted(members.keys() - BOOKKEEPING)
            ]
            parts += [(name, self.of(members.get(name) or None)) for name in self._notes]
            rules = self.rules_for(kind), self._registrations(kind)
            self._known[place] = kind, short_digest((name_of(kind), parts, rules))
        return str(self._known[place][1])

    def _registrations(self, kind: type) -> Any:
        """Whether a class is a node of trees, a constant or an opaque type, which Dynamo asks."""
        node: Any = _pytree.SUPPORTED_NODES.get(kind)
        if node is None and not kind.__flags__ & IMMUTABLE:  # optree has its own for the others
            keys = getattr(sys.modules.get("optree.registry"), "_NODETYPE_REGISTRY", ())
            node = [key for key in keys if (key[1] if type(key) is tuple else key) is kind]
        if name_of(kind) == "numpy.dtype":  # which Dynamo calls for real, with a name
            node = sys.modules["numpy"].sctypeDict
        opaque = _OPAQUE_TYPES.get(kind)
        return self.of(node, 2), kind in _pytree.CONSTANT_NODES, opaque and opaque.opaque_typ

    def rules_for(self, value: Any) -> list[bool]:
        """Whether `allow_in_graph`, `disallow_in_graph` and their like were called on a value."""
        registries = (getattr(trace_rules, name) for name in _REGISTRIES)
        return [trace_rules.is_callable_allowed(value), *(id(value) in each for each in registries)]

    def _is_skipped(self, file: str) -> bool:
        """Whether Dynamo leaves the functions of this file to Python."""
        if file not in self._known:
            self._known[file] = file, trace_rules.check_file(file, True).skipped
        return bool(self._known[file][1])


def _can_be_followed(kind: type) -> bool:
    """Whether a digest can hold all of the state of such an object."""
    is_listable = kind.__module__ == "typing" or _LISTABLE.issuperset(native_bases(kind))
    return is_listable and not issubclass(kind, _NOT_FOLLOWED)
