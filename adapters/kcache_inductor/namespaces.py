"""Finds outside code in the modules, classes and tables of PyTorch that a compile reads.

A module is searched again only when one of its values has been replaced, so a key costs one
comparison for each name.
"""

import functools
import inspect
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from operator import attrgetter, is_
from types import FunctionType, ModuleType
from typing import Any

from .fingerprint import is_custom_op, namespace_of
from .provenance import by_type, outside_code

_COMPILER = "_inductor|_functorch|_decomp|_subclasses|utils.flop_counter"
_TRACED = (
    "_C|_VF|_dispatch|_higher_order_ops|_library|_meta_registrations|_native|_numpy|_ops|_prims"
    "|_prims_common|_refs|_tensor|_guards|amp|autograd|backends|fft|func|functional|fx|library"
    "|linalg|masked|nested|overrides|special|signal|_dynamo.device_interface|_dynamo.utils"
    "|distributed._functional_collectives|distributed.tensor|nn._reduction|nn.attention"
    "|nn.functional|nn.modules.utils|nn.parameter|utils._ordered_set|utils._python_dispatch"
    "|utils._pytree|utils._sympy|utils._triton|utils.checkpoint"
)
_SEARCHED = re.compile(rf"torch(\.cuda|\.cpu|\.sparse|\.({_COMPILER}|{_TRACED})(\..*)?)?")
_HAS_TABLES = re.compile(rf"torch\.({_COMPILER})(\..*)?")
_GENERATED = "torch._inductor.runtime.compile_tasks."
# These run around a compile or apart from it, and libraries do patch them.
_NEVER_READ = {"torch.compile", "torch.load", "torch.save", "torch.manual_seed", "torch.seed"}
_WRITTEN_IN_PYTHON, _IMMUTABLE = 1 << 9, 1 << 8
_END = (object(),)
_code_of = attrgetter("__code__")

_searches: dict[int, "_Search"] = {}
"""By the identity of the module, class or table. Many modules import one table."""
_modules: list["_Search"] = []
_module_count = 0


def patches() -> dict[str, Any]:
    """By where it stands, each value that is or wraps outside code."""
    global _module_count
    if _module_count != len(sys.modules):
        loaded = list(sys.modules.items())
        _module_count = len(loaded)
        # A module of another type holds settings, and computes its attributes.
        plain = (each for each in loaded if is_searched(each[0]) and type(each[1]) is ModuleType)
        _modules[:] = [_search_of(*each) for each in plain]
    return _first_places(_found_by(_modules.copy()))


def patches_of(classes: Iterable[type]) -> dict[str, Any]:
    return _found_by([_search_of(kind.__qualname__, kind) for kind in classes])


def _found_by(searches: list["_Search"]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    listed = set(searches)
    for search in searches:
        search.update()
        found |= search.found
        if search.tables:
            searches += [table for table in search.tables if table not in listed]
            listed.update(search.tables)
    return found


@functools.cache
def is_searched(module: str) -> bool:
    return _SEARCHED.fullmatch(module) is not None and not module.startswith(_GENERATED)


class _Search:
    """The outside code in a module and its classes, or in one table."""

    def __init__(self, name: str, owner: Any) -> None:
        self.found: dict[str, Any] = {}
        self.tables: list[_Search] = []
        self._name = name
        self._owner = owner
        self._views: list[Iterable[Any]] = []
        self._functions: list[FunctionType] = []
        self._held: list[Any] = [None]

    def update(self) -> None:
        if not all(map(is_, self._members(), self._held)):
            self.found, self.tables, self._views, self._functions = {}, [], [], []
            if isinstance(self._owner, dict | list):
                self._search_table()
            else:
                self._search_namespaces()
            self._held = list(self._members())

    def _members(self) -> Iterator[Any]:
        return chain(*self._views, map(_code_of, self._functions), _END)

    def _search_namespaces(self) -> None:
        members = vars(self._owner)
        groups = by_type(list(members.values()))
        classes = [
            each
            for kind in groups
            if issubclass(kind, type)
            for each in groups[kind]
            if each.__module__ == self._name and _can_be_patched(each)
        ]
        spaces = {self._name: members} | {f"{self._name}.{c.__name__}": vars(c) for c in classes}
        self._views = [space.values() for space in spaces.values()]
        values = list(chain(*self._views))
        self._functions = [each for each in values if type(each) is FunctionType]
        if outside_code(values):
            for prefix, space in spaces.items():
                for name, value in _holding_outside_code(list(space.items())):
                    if f"{prefix}.{name}" not in _NEVER_READ and not _is_imported(value, self._owner):
                        self.found[f"{prefix}.{name}"] = value
        if _HAS_TABLES.fullmatch(self._name):
            kinds = {kind for kind in groups if issubclass(kind, dict | list)}
            named = [each for each in list(members.items()) if type(each[1]) in kinds]
            self.tables = [_search_of(*each) for each in named if not each[0].startswith("__")]

    def _search_table(self) -> None:
        table = self._owner
        self._views = [table.values() if isinstance(table, dict) else table]
        rows = list(table.items() if isinstance(table, dict) else enumerate(table))
        if "[" not in self._name:
            inner = [row for row in rows if issubclass(type(row[1]), dict | list)]
            self.tables = [_search_of(f"{self._name}[{_label(k)}]", table) for k, table in inner]
        cells = [(place, field) for place, value in rows for field in _fields(value)]
        for place, _ in _holding_outside_code(cells):
            if not is_custom_op(place):  # whose rules are in the keys of the graphs that call it
                self.found[f"{self._name}[{_label(place)}]"] = table[place]


def _search_of(name: str, owner: Any) -> _Search:
    if id(owner) not in _searches:
        _searches[id(owner)] = _Search(name, owner)
    return _searches[id(owner)]


def _can_be_patched(kind: type) -> bool:
    return kind.__flags__ & (_WRITTEN_IN_PYTHON | _IMMUTABLE) == _WRITTEN_IN_PYTHON


def _holding_outside_code(pairs: list[tuple[Any, Any]]) -> list[tuple[Any, Any]]:
    """The pairs whose values do, found by halving."""
    if not outside_code([value for _, value in pairs]):
        return []
    half = len(pairs) // 2
    return _holding_outside_code(pairs[:half]) + _holding_outside_code(pairs[half:]) if half else pairs


def _first_places(found: dict[str, Any]) -> dict[str, Any]:
    """Without the copies that `from module import name` has made.

    The compiler's modules are imported as a compile needs them, so a host that hits has fewer.
    """
    kept: dict[str, Any] = {}
    seen: set[tuple[int, str]] = set()
    for place, value in found.items():
        module, _, name = place.rpartition(".")
        if not (module in sys.modules and _HAS_TABLES.fullmatch(module) and (id(value), name) in seen):
            seen.add((id(value), name))
            kept[place] = value
    return kept


def _fields(value: Any) -> Iterable[Any]:
    """Inductor keeps the classes of a back end in a dataclass, and some rules in tuples."""
    if type(value) is tuple:
        return value
    return vars(value).values() if type(value).__name__ == "DeviceCodegen" else (value,)


def _label(place: Any) -> str:
    if type(place) in (str, int) or namespace_of(place):
        return str(place)
    return str(getattr(place, "__name__", type(place).__name__))


def _is_imported(value: Any, owner: ModuleType | type) -> bool:
    """Whether PyTorch's own source imports it, from a library that PyTorch can do without."""
    home, name = (getattr(value, each, None) for each in ("__module__", "__name__"))
    if not (isinstance(home, str) and isinstance(name, str)) or home.startswith(("torch", "__")):
        return False
    if getattr(sys.modules.get(home), name, None) is value:
        library = re.escape(home.partition(".")[0])
        statement = rf"^\s*from {library}[\w.]* import (\([^)]*|.*)\b{re.escape(name)}\b"
        with suppress(OSError, TypeError):
            return re.search(statement, inspect.getsource(owner), re.MULTILINE) is not None
    return False
