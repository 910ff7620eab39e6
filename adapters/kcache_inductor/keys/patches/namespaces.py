"""Finds outside code in the modules, classes and tables of PyTorch that a compile reads.

A module is searched again only when one of its values has been replaced, so a key costs one
comparison for each name.
"""

import functools
import inspect
import re
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import chain, filterfalse
from operator import attrgetter, is_
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from torch._inductor.pattern_matcher import PatternMatcherPass

from ..fingerprint import is_custom_op, namespace_of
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
# Generated code, and what only logs, draws, profiles or runs workers.
_SKIPPED = re.compile(
    r"torch\.(_inductor\.(runtime\.(compile_tasks\.|caching)|compile_worker|debug|metrics)"
    r"|autograd\.(profiler|gradcheck)|fx\.passes\.(graph_drawer|net_min|splitter)).*"
)
# These run around a compile or apart from it, and libraries do patch them. The last two are
# PyTorch's own doing: Dynamo keeps what it compiles in the frame's module, and unpickling a graph
# leaves its code in a class.
NEVER_READ = re.compile(
    r"torch\.(compile|load|save|manual_seed|seed|set_printoptions"
    r"|(_tensor\.)?Tensor\.(backward|__repr__|__str__|__format__)"
    r"|cuda\.(empty_cache|synchronize|manual_seed\w*|(max_|reset_\w+_)?memory_\w+)"
    r"|(.*\.)?__(compiled_fn|resume_at)_\d\w*|fx\.graph_module\._CodeOnlyModule\.forward)"
)
_WRITTEN_IN_PYTHON, _IMMUTABLE = 1 << 9, 1 << 8
_AT_ONCE = 32  # most modules hold no outside code, and are cleared faster together
_END = (object(),)
_code_of = attrgetter("__code__")

_searches: dict[int, "_Search"] = {}
"""Each search, by the id of its module, class or table. Many modules import one table."""
_modules: dict[str, "_Search"] = {}
_module_names: list[str] = []


class Found(NamedTuple):
    """What a search of modules, classes and tables has found."""

    patches: dict[str, Any]
    """By where it stands, each value that is or wraps outside code."""
    matchers: dict[Any, str]
    """Inductor's sets of patterns, each with its name."""


def search_modules() -> Found:
    """Find the patches and pattern matchers in the imported modules that a compile reads."""
    if (names := list(sys.modules)) != _module_names:
        _module_names[:] = names
        for name in filterfalse(_modules.__contains__, filter(is_searched, names)):
            module = sys.modules.get(name)
            if type(module) is ModuleType or name == "torch._VF":  # not one of settings
                _modules[name] = _search_of(name, module)
    patches, matchers = _run_searches(list(_modules.values()))
    return Found(_without_imported_copies(patches), matchers)


def patches_of(classes: Iterable[type]) -> dict[str, Any]:
    """The members of these classes that are or wrap outside code, by their place."""
    return _run_searches([_search_of(kind.__qualname__, kind) for kind in classes]).patches


def _run_searches(searches: list["_Search"]) -> Found:
    """Bring these searches up to date, with those of their tables, and merge what they found."""
    changed, listed = [], set(searches)
    for search in searches:
        now = chain(*search.views, map(_code_of, search.functions), _END)
        if not (all(map(is_, now, search.held)) and search.is_done):
            search.look()
            changed.append(search)
        if search.tables:
            searches += [table for table in search.tables if table not in listed]
            listed.update(search.tables)
    for start in range(0, len(changed), _AT_ONCE):
        batch = changed[start : start + _AT_ONCE]
        has_any = outside_code(chain.from_iterable(each.values() for each in batch))
        for search in batch:
            search.found, search.is_done = search.locate() if has_any else {}, True
    found = Found({}, {})
    for search in searches:
        if search.found or search.matchers:
            found.patches.update(search.found)
            found.matchers.update(search.matchers | found.matchers)  # the first name stays
    return found


@functools.cache
def is_searched(module: str) -> bool:
    """Whether the module of this name is one that a compile reads, and so is searched."""
    return _SEARCHED.fullmatch(module) is not None and not _SKIPPED.fullmatch(module)


class _Search:
    """The search for outside code in a module and its classes, in one class or in one table."""

    def __init__(self, name: str, owner: Any) -> None:
        self.found: dict[str, Any] = {}
        self.matchers: dict[Any, str] = {}
        self.tables: list[_Search] = []
        self.views: list[Iterable[Any]] = []
        """Live views of the values."""
        self.functions: list[FunctionType] = []
        """The functions that a module defines, whose code a program may replace in place."""
        self.held: list[Any] = []
        """What the views and functions held at the last look."""
        self.is_done = False
        self._name = name
        self._owner = owner
        self._is_table = isinstance(owner, dict | list)
        self._spaces: dict[str, Mapping[str, Any]] = {}

    def look(self) -> None:
        """Take the values as they are now, and find the classes, tables and matchers among them."""
        self.is_done = False
        members = self._owner if self._is_table else vars(self._owner)
        self.views = [members if isinstance(members, list) else members.values()]
        groups = by_type(list(self.views[0]))
        if not self._is_table:
            classes = chain.from_iterable(groups[kind] for kind in groups if issubclass(kind, type))
            own = (c for c in classes if c.__module__ == self._name and _can_be_patched(c))
            self._spaces = {self._name: members} | {
                f"{self._name}.{c.__name__}": vars(c) for c in own
            }
            self.views = [space.values() for space in self._spaces.values()]
            self.functions = [f for f in groups.get(FunctionType, ()) if f.__globals__ is members]
        self.held = [*chain(*self.views), *map(_code_of, self.functions), *_END]
        prefix = self._name.rpartition(".")[2]
        matchers = self._rows_of({kind for kind in groups if PatternMatcherPass in kind.__mro__})
        self.matchers = {matcher: f"{prefix}.{place}" for place, matcher in matchers}
        if "[" not in self._name if self._is_table else _HAS_TABLES.fullmatch(self._name):
            tables = self._rows_of({kind for kind in groups if issubclass(kind, dict | list)})
            self.tables = [
                _search_of(f"{self._name}[{_label(place)}]" if self._is_table else place, table)
                for place, table in tables
                if not _label(place).startswith("__")
            ]

    def values(self) -> Iterable[Any]:
        """The values of the last `look`, with a table's tuples and dataclasses as fields."""
        if self._is_table and any(map(_has_fields, set(map(type, self.held)))):
            return chain.from_iterable(map(_fields, self.held))
        return self.held

    def locate(self) -> dict[str, Any]:
        """Find the members or rows that are or wrap outside code, by their place."""
        if not outside_code(self.values()):
            return {}
        if self._is_table:
            fields = [(place, field) for place, value in self._rows() for field in _fields(value)]
            return {
                f"{self._name}[{_label(place)}]": self._owner[place]
                for place, _ in _holding_outside_code(fields)
                if not is_custom_op(place)  # whose rules are in the keys of the graphs that call it
            }
        return {
            f"{prefix}.{name}": value
            for prefix, space in self._spaces.items()
            for name, value in _holding_outside_code(list(space.items()))
            if not NEVER_READ.fullmatch(f"{prefix}.{name}") and not _is_imported(value, self._owner)
        }

    def _rows(self) -> list[tuple[Any, Any]]:
        members = self._owner if self._is_table else vars(self._owner)
        return list(enumerate(members) if isinstance(members, list) else members.items())

    def _rows_of(self, kinds: set[type]) -> list[tuple[Any, Any]]:
        return [row for row in self._rows() if type(row[1]) in kinds] if kinds else []


def _search_of(name: str, owner: Any) -> _Search:
    """The one search of this module, class or table, which keeps the first name it was given."""
    if id(owner) not in _searches:
        _searches[id(owner)] = _Search(name, owner)
    return _searches[id(owner)]


def _can_be_patched(kind: type) -> bool:
    return kind.__flags__ & (_WRITTEN_IN_PYTHON | _IMMUTABLE) == _WRITTEN_IN_PYTHON


def _holding_outside_code(pairs: list[tuple[Any, Any]]) -> list[tuple[Any, Any]]:
    """The (place, value) pairs whose values are or wrap outside code, found by halving the list."""
    if not outside_code([value for _, value in pairs]):
        return []
    half = len(pairs) // 2
    return (
        _holding_outside_code(pairs[:half]) + _holding_outside_code(pairs[half:]) if half else pairs
    )


def _without_imported_copies(found: dict[str, Any]) -> dict[str, Any]:
    """The patches without the copies that `from module import name` made in compiler modules.

    Those modules are imported as a compile needs them, so a host that hits has fewer.
    """
    kept: dict[str, Any] = {}
    seen: set[tuple[int, str]] = set()
    for place, value in found.items():
        module, _, name = place.rpartition(".")
        if not (
            module in sys.modules and _HAS_TABLES.fullmatch(module) and (id(value), name) in seen
        ):
            seen.add((id(value), name))
            kept[place] = value
    return kept


def _has_fields(kind: type) -> bool:
    """Whether a table's values of this type are searched field by field.

    Inductor keeps the classes of a back end in a dataclass, and some rules in tuples.
    """
    return kind is tuple or kind.__name__ == "DeviceCodegen"


def _fields(value: Any) -> Iterable[Any]:
    """The fields of a value whose type `_has_fields`, or else the value alone."""
    if not _has_fields(type(value)):
        return (value,)
    return value if type(value) is tuple else vars(value).values()


def _label(place: Any) -> str:
    """A table's key or index as text that is the same on every host."""
    if type(place) in (str, int) or namespace_of(place):
        return str(place)
    return str(getattr(place, "__name__", type(place).__name__))


def _is_imported(value: Any, owner: ModuleType | type) -> bool:
    """Whether the value is no patch, since the owner's own source imports it from a library.

    That is how PyTorch uses its optional libraries.
    """
    home, name = (getattr(value, each, None) for each in ("__module__", "__name__"))
    if not (isinstance(home, str) and isinstance(name, str)) or home.startswith(("torch", "__")):
        return False
    if getattr(sys.modules.get(home), name, None) is value:
        library = re.escape(home.partition(".")[0])
        statement = rf"^\s*from {library}[\w.]* import (\([^)]*|.*)\b{re.escape(name)}\b"
        with suppress(OSError, TypeError):
            return re.search(statement, inspect.getsource(owner), re.MULTILINE) is not None
    return False
