"""Pickles a read set, or Dynamo's bytecode and guards, without the program's objects."""

import dataclasses
import enum
import io
import pickle
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType
from typing import Any

import torch
from torch._dynamo.codegen import PyCodegen
from torch._guards import Source

from kcache_remote import UncertainError

from .reads.objects import PLAIN, is_imported, is_scope, name_of

_SUFFIX = "\0suffix\0"
_CODE_FIELDS = (
    "argcount posonlyargcount kwonlyargcount nlocals stacksize flags code consts names varnames"
    " freevars cellvars filename name qualname firstlineno linetable exceptiontable"
)
_HOMES = ("torch", "builtins", "collections", "contextlib", "copyreg")


def dumps(
    value: Any, installed: Iterable[str], modules: Mapping[str, str], at_hand: Mapping[int, Any]
) -> bytes:
    """Pickle part of an entry. Raises `UncertainError` if it holds an object of the program's.

    The `installed` globals have names that a counter made, so each reader renames them. The paths
    in `modules` are stored as the names of their modules, with "" for the frame's own file. Each
    object `at_hand` is stored as its number, under which the reader has one of its own.
    """
    _Pickler(buffer := io.BytesIO(), installed, modules, at_hand).dump(value)
    return buffer.getvalue()


def loads(data: bytes, suffix: str, own_file: str, at_hand: Sequence[Any]) -> Any:
    """Unpickle part of a verified entry. The names of its globals end in `suffix`."""

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, reference: Any) -> Any:
            if type(reference) is str:
                return sys.intern(reference.replace(_SUFFIX, suffix))
            if type(reference) is int:
                return at_hand[reference]
            what, module = reference
            if what == "globals":
                return vars(sys.modules[module])
            return sys.modules[module].__file__ if module else own_file

    return Unpickler(io.BytesIO(data)).load()


class _Pickler(pickle.Pickler):
    """Pickles only code, plain values and Dynamo's own descriptions."""

    def __init__(
        self,
        file: io.BytesIO,
        names: Iterable[str],
        modules: Mapping[str, str],
        at_hand: Mapping[int, Any],
    ) -> None:
        super().__init__(file, 5)
        self._places = {id(each): place for place, each in at_hand.items()}
        self._modules = modules
        self._names = {
            name: f"{re.sub(r'_[0-9].*', '', name)}_{place}_{_SUFFIX}"
            for place, name in enumerate(names)
        }
        self._pattern = re.compile(rf"\b({'|'.join(map(re.escape, self._names)) or '(?!)'})\b")

    def persistent_id(self, value: Any) -> Any:
        if is_scope(value):  # of a function that the bytecode makes
            if not is_imported(value):
                raise UncertainError("its bytecode holds globals that are no module's")
            return "globals", value["__name__"]
        if id(value) in self._places or type(value) is not str or _SUFFIX in value:
            return self._places.get(id(value))
        if value in self._modules:
            return "file", self._modules[value]
        renamed = self._pattern.sub(lambda name: self._names[name[0]], value)
        return None if renamed == value else renamed

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind is CodeType:
            if value.co_filename not in self._modules and value.co_filename[:1] != "<":
                raise UncertainError("its bytecode holds a function from an unknown file")
            fields = [f"co_{name}" for name in _CODE_FIELDS.split()]
            return _code, ({name: getattr(value, name) for name in fields},)
        if isinstance(value, Source):  # without its cached hash, which depends on the hash seed
            fields = [each.name for each in dataclasses.fields(value)]
            return _source, (kind, {name: getattr(value, name) for name in fields})
        if kind is FunctionType and value.__code__ in PyCodegen.pop_null.__code__.co_consts:
            return _idle_function, ()
        if kind is MethodType and getattr(value.__self__, "_make", None) == value:
            return getattr, (value.__self__, "_make")  # of a named tuple
        if kind in (torch.memory_format, torch.layout):
            return _of_torch, (str(value).removeprefix("torch."),)
        if kind in PLAIN or kind is slice:
            return NotImplemented
        is_named = isinstance(value, type | FunctionType | BuiltinFunctionType)
        is_record = dataclasses.is_dataclass(value) or isinstance(value, enum.Enum | tuple | dict)
        home = str((value if is_named else kind).__module__).partition(".")[0]
        is_local = is_named and "<" in value.__qualname__
        is_known = home in _HOMES or home.startswith("kcache_")
        if not is_known or is_local or not (is_named or is_record):
            raise UncertainError(f"its bytecode or a guard holds a {name_of(kind)}")
        return NotImplemented


def _code(fields: dict[str, Any]) -> CodeType:
    return _code.__code__.replace(**fields)


def _idle_function() -> FunctionType:
    """The function that Dynamo's bytecode calls only to take a NULL off the stack."""
    (code,) = (each for each in PyCodegen.pop_null.__code__.co_consts if type(each) is CodeType)
    return FunctionType(code, PyCodegen.pop_null.__globals__)


def _source(kind: type, fields: dict[str, Any]) -> Any:
    source: Any = object.__new__(kind)
    vars(source).update(fields)
    return source


def _of_torch(name: str) -> Any:
    return getattr(torch, name)
