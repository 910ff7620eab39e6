"""Digests of live Python values: a function's code, and every value that the code can read.

A digest holds no path, line number, address or set order, so it is the same on every host.
"""

import dis
import functools
import gc
import hashlib
import itertools
import logging
import sys
from collections.abc import Iterable, Iterator, Sequence
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any, ClassVar

from .._base.errors import UncertainError

_PLAIN = (type(None), bool, int, float, complex, str, bytes, range, type(...))
_BUILTINS_THAT_READ_THE_WORLD = {"open", "eval", "exec", "globals", "id", "hash", "__import__"}
_CLASS_BOOKKEEPING = {"__dict__", "__doc__", "__firstlineno__", "__module__", "__weakref__"}
_CLASS_BOOKKEEPING |= {"__slotnames__", "_abc_impl", "__dataclass_fields__", "__dataclass_params__"}
_PURE_MODULES = {"_functools", "_operator", "abc", "builtins", "collections", "contextlib", "copy"}
_PURE_MODULES |= {"copyreg", "dataclasses", "enum", "functools", "itertools", "math", "operator"}
_PURE_MODULES |= {"re", "reprlib", "types", "typing", "typing_extensions", "warnings"}
_NAME_LOADS = {"LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF"}
_ATTRIBUTE_LOADS = {"LOAD_ATTR", "LOAD_METHOD"}
_LEVEL_NAMES = {"isEnabledFor", "getEffectiveLevel", "level"}
_ACCUMULATOR_TYPES = (int, float, dict, list, set, SimpleNamespace)
_WRITTEN_IN_PYTHON = 1 << 9  # a heap type
_MAX_VALUES = 20_000


class Fingerprint:
    """Digests a Python value, with all the code and values that it can reach.

    It raises `UncertainError` for a value whose effect it cannot pin down. Subclasses name more
    libraries, and describe those libraries' types.
    """

    libraries: ClassVar[frozenset[str]] = frozenset(_PURE_MODULES)
    """The packages whose functions and classes count by name, since the key holds their version."""

    def __init__(self) -> None:
        self._seen: dict[int, tuple[int, Any]] = {}

    def digest(self, value: Any) -> str:
        """The SHA-256 of the value's `text`, in hex."""
        try:
            text = self.text(value)
        except RecursionError:
            raise UncertainError("a value is nested too deeply") from None
        return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()

    def text(self, value: Any) -> str:
        """Spell a value out as text. An object that it has met before becomes a back-reference."""
        if type(value) in _PLAIN:
            return repr(value)
        if type(value) is tuple:  # whether two equal tuples are one object is chance
            return f"({','.join(map(self.text, value))})"
        if id(value) in self._seen:
            return f"@{self._seen[id(value)][0]}"
        if len(self._seen) > _MAX_VALUES:
            raise UncertainError("a function can reach too many values")
        self._seen[id(value)] = len(self._seen), value  # kept alive, so that its id stays its own
        return self.text(self.describe(value))

    def describe(self, value: Any) -> str | tuple[Any, ...]:
        """Reduce a value to text, or to a tuple of simpler values. Override it for more types."""
        if hasattr(type(value), "_self_wrapper"):  # wrapt's, which passes for what it wraps
            return "wrapper", value._self_wrapper, value.__wrapped__
        if type(value) is list:
            return "list", *value
        if type(value) is dict:
            return "dict", *value.items()
        if isinstance(value, set | frozenset):
            return "set", *sorted(type(self)().text(item) for item in value)
        if isinstance(value, ModuleType):
            return self._known(value.__name__, f"the module {value.__name__}")
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, type):
            return self._class(value)
        if isinstance(value, CodeType):
            return code_digest(value)
        if isinstance(value, BuiltinFunctionType) and value.__module__:
            return self._known(value.__module__, f"{value.__module__}.{value.__name__}")
        if isinstance(value, staticmethod | classmethod):
            return type(value).__name__, value.__wrapped__
        if isinstance(value, functools._lru_cache_wrapper):
            is_ours = self.is_known(getattr(value, "__module__", None))
            return "memoized", value.__wrapped__, None if is_ours else self.remembered(value)
        if isinstance(value, property):
            return "property", value.fget, value.fset, value.fdel
        if isinstance(value, logging.Logger):
            return "logger"
        return self._instance(value)

    def remembered(self, memoized: Any) -> str | tuple[Any, ...]:
        """The arguments and results in an `lru_cache`, which may stem from an old value."""
        size = memoized.cache_info()
        _, *held = gc.get_referents(memoized)  # nothing else lists them
        if size.maxsize is None:
            return tuple(next(each for each in held if type(each) is dict).items())
        # Each entry gives three objects: its key, its result and a type of the cache's own.
        return tuple(each for place, each in enumerate(held[: 3 * size.currsize]) if place % 3 < 2)

    def is_known(self, module: str | None) -> bool:
        """Whether the module belongs to one of the `libraries`."""
        return (module or "").partition(".")[0] in self.libraries

    def reads(self, function: FunctionType) -> tuple[tuple[str, Any], ...]:
        """The names and values of the globals and cells that a function loads, through modules.

        Counters and lists that it only adds to are left out. An import of an unknown module raises.
        """
        for module in _imports(function.__code__):
            self._known(module, f"the module {module}")
        found = self.resolve(function, _loads(function.__code__))
        only_added_to = _only_added_to(function.__code__)
        asks_level = any(_LEVEL_NAMES & set(each.co_names) for each in _nested(function.__code__))
        return tuple(
            (name, _level_of(value) if asks_level else value)
            for name, value in found
            if not (name in only_added_to and isinstance(value, _ACCUMULATOR_TYPES))
        )

    def resolve(
        self, function: FunctionType, paths: Iterable[Sequence[str]]
    ) -> tuple[tuple[str, Any], ...]:
        """Look up each path, a name and its attributes, where the function was defined.

        Returns the dotted names with their values, sorted, and the function's cells among them.
        An attribute is followed only out of a namespace.
        """
        cells = dict(_cells(function))
        found: dict[str, Any] = dict(cells)
        for path in paths:
            name, *attributes = path
            if name in cells:
                value = cells[name]
                if isinstance(value, ModuleType):
                    found.pop(name, None)
            elif name in function.__globals__:
                value = function.__globals__[name]
            elif name in _BUILTINS_THAT_READ_THE_WORLD:
                raise UncertainError(f"{function.__name__} calls {name}")
            else:
                continue
            while attributes and self.is_namespace(value):
                self.enter(value)
                name += f".{attributes[0]}"
                value = getattr(value, attributes.pop(0), None)
            found[name] = value
        return tuple(sorted(found.items(), key=lambda item: item[0]))

    def is_namespace(self, value: Any) -> bool:
        """Whether only the attributes that code reads of the value count, as for a module."""
        return isinstance(value, ModuleType)

    def enter(self, namespace: Any) -> None:
        """Check a namespace before one of its attributes is read.

        It raises for a standard module that is not known, since that may read the outside world.
        """
        name = namespace.__name__
        if name.partition(".")[0] in sys.stdlib_module_names:
            self._known(name, f"the module {name}")

    def _known(self, module: str, name: str) -> str:
        """Return `name` if its module is known, or else raise `UncertainError`."""
        if not self.is_known(module):
            raise UncertainError(f"what {name} gives is not known")
        return name

    def _is_exported(self, value: type | FunctionType) -> bool:
        """Whether a known library exports the value, and did not make it around the user's code."""
        held = getattr(sys.modules.get(value.__module__), value.__name__, None)
        return held is value and self.is_known(value.__module__)

    def _function(self, function: FunctionType) -> tuple[Any, ...]:
        """Describe a function: a known library's by name, the user's by its code and its inputs."""
        if self._is_exported(function):
            return function.__module__, function.__name__
        home = function.__globals__.get("__name__") or ""  # `__module__` may be a wrapped one's
        if self.is_known(home):
            return home, function.__code__.co_qualname, *_cells(function)
        if home.partition(".")[0] in sys.stdlib_module_names - {"__main__"}:
            raise UncertainError(f"what {home}.{function.__name__} gives is not known")
        defaults = function.__defaults__, function.__kwdefaults__
        return function.__code__, defaults, vars(function), self.reads(function)

    def _class(self, kind: type) -> str | tuple[Any, ...]:
        """Describe a class: by name if it is built in or exported, or else by bases and members."""
        if not kind.__flags__ & _WRITTEN_IN_PYTHON or self._is_exported(kind):
            return f"{kind.__module__}.{kind.__name__}"
        members = {k: v for k, v in vars(kind).items() if k not in _CLASS_BOOKKEEPING}
        return kind.__name__, type(kind), kind.__bases__, members

    def _instance(self, value: Any) -> tuple[Any, ...]:
        """Describe any other object by what pickle would need to rebuild it."""
        try:
            recipe = value.__reduce_ex__(4)
        except Exception:
            raise UncertainError(f"the state of a {type(value).__name__} is not known") from None
        if isinstance(recipe, str):
            return type(value), recipe
        parts = (tuple(part) if isinstance(part, Iterator) else part for part in recipe)
        is_ours = self.is_known(type(value).__module__)  # else `__getstate__` may drop fields
        return type(value), *parts, None if is_ours else object.__getstate__(value)


@functools.lru_cache(maxsize=4096)
def code_digest(code: CodeType) -> str:
    """Digest code by its instructions alone, so comments, blank lines and its path do not count."""
    constants = Fingerprint().text(code.co_consts)
    shape = code.co_argcount, code.co_kwonlyargcount, code.co_flags, code.co_exceptiontable
    text = repr((code.co_code, constants, code.co_names, code.co_varnames, shape))
    return hashlib.sha256(text.encode()).hexdigest()


def _level_of(value: Any) -> Any:
    """Replace a logger by its level, for code that asks for that. Other values stay as they are."""
    return ("logger", value.getEffectiveLevel()) if isinstance(value, logging.Logger) else value


def _cells(function: FunctionType) -> Iterator[tuple[str, Any]]:
    """Yield the name and value of each assigned variable in a function's closure."""
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            yield name, cell.cell_contents
        except ValueError:
            continue  # not assigned yet


def _nested(code: CodeType) -> Iterator[CodeType]:
    """Yield the code, and all code that is defined inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


@functools.lru_cache(maxsize=4096)
def _loads(code: CodeType) -> list[list[str]]:
    """Each name that the code loads, with the attributes that it then takes of it."""
    paths: list[list[str]] = []
    for each in _nested(code):
        path = None
        for instruction in dis.get_instructions(each):
            if instruction.opname in _NAME_LOADS:
                paths.append(path := [instruction.argval])
            elif instruction.opname in _ATTRIBUTE_LOADS and path:
                path.append(instruction.argval)
            elif instruction.opname != "EXTENDED_ARG":
                path = None
    return paths


@functools.lru_cache(maxsize=4096)
def _only_added_to(code: CodeType) -> set[str]:
    """The names that the code only adds to, as in `calls[name] += 1` or `log.append(name)`.

    What they hold cannot change its result, and differs between a host that hits and one that ran.
    """
    added: set[str] = set()
    read: set[str] = set()
    for each in _nested(code):
        steps = [step for step in dis.get_instructions(each) if step.opname != "EXTENDED_ARG"]
        sums = {_start(s) for s in steps if (s.opname, s.argrepr) == ("BINARY_OP", "+=")} - {None}
        for step, following in itertools.pairwise(steps):
            if step.opname in _NAME_LOADS:
                is_appended = following.opname in _ATTRIBUTE_LOADS and following.argval == "append"
                (added if is_appended or _start(step) in sums else read).add(step.argval)
    return added - read


def _start(step: dis.Instruction) -> tuple[int | None, int] | None:
    """The line and column at which an instruction's source begins, or None if that is unknown."""
    place = step.positions
    return None if place is None or place.col_offset is None else (place.lineno, place.col_offset)


@functools.lru_cache(maxsize=4096)
def _imports(code: CodeType) -> list[str]:
    """The modules that the code's import statements name."""
    steps = (step for each in _nested(code) for step in dis.get_instructions(each))
    return [step.argval for step in steps if step.opname == "IMPORT_NAME"]
