"""Sorts objects into kinds, and lists what they hold. Only `is_literal` runs their own code."""

import ast
import struct
import sys
import types
import typing
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import CodeType, FunctionType
from typing import Any

import torch
from torch._library.fake_class_registry import FakeScriptObject
from torch._library.opaque_object import _OPAQUE_TYPES

_UNIONS = (types.UnionType, type(typing.Optional[int]))  # noqa: UP045
PLAIN = frozenset(
    {type(None), bool, int, float, complex, str, bytes, type(...), type(NotImplemented), range}
    | {torch.dtype, torch.device, torch.layout, torch.memory_format, torch.Size, torch.qscheme}
    | {torch.finfo, torch.iinfo}
)
"""The types whose text says all about a value."""
NATIVE = (
    *(types.BuiltinFunctionType, types.MethodDescriptorType, types.WrapperDescriptorType),
    *(types.MethodWrapperType, types.GetSetDescriptorType, types.MemberDescriptorType),
    types.ClassMethodDescriptorType,
)
WITHOUT_IDENTITY = (*NATIVE, types.MethodType, types.MappingProxyType, CodeType, tuple, frozenset)
"""Whether two of these are one object is chance."""
OPS = (torch._ops.OpOverload, torch._ops.OpOverloadPacket, torch._ops.HigherOrderOperator)
IMMUTABLE, _WRITTEN_IN_PYTHON = 1 << 8, 1 << 9
"""Flags of a class."""


def text_of(plain: Any) -> str:
    """A plain value's `repr`, with the sign and the bits of a NaN, which that leaves out."""
    if type(plain) in (float, complex) and plain != plain:
        return f"{plain!r} #{struct.pack('dd', plain.real, plain.imag).hex()}"
    return repr(plain)


def name_of(kind: type) -> str:
    """A class's module and name."""
    return f"{kind.__module__}.{kind.__qualname__}"


def is_scope(value: Any) -> bool:
    """Whether the value is the dict of some code's globals."""
    return type(value) is dict and "__builtins__" in value


def is_imported(scope: dict[str, Any]) -> bool:
    """Whether these are the globals of the module that is imported under their name."""
    return getattr(sys.modules.get(scope.get("__name__", "")), "__dict__", None) is scope


def native_bases(kind: type) -> list[type]:
    """The classes in a class's MRO that keep state where Python cannot list it."""
    return [
        base
        for base in kind.__mro__[:-1]
        if base.__flags__ & (_WRITTEN_IN_PYTHON | IMMUTABLE) != _WRITTEN_IN_PYTHON
        or type(vars(base).get("__new__")) is types.BuiltinFunctionType
    ]


def is_native_enum(kind: type) -> bool:
    """Whether a class is one of pybind11's enums, such as `SDPBackend`."""
    return "__entries" in vars(kind)


def is_numpy_scalar(kind: type) -> bool:
    """Whether a class is one of NumPy's scalars, such as `float32`."""
    return kind.__module__ == "numpy" and "numpy.generic" in map(name_of, kind.__mro__)


def is_opaque(value: Any) -> bool:
    """Whether a value, or the one behind a fake, is of a class that is registered as opaque."""
    return type(value.real_obj if type(value) is FakeScriptObject else value) in _OPAQUE_TYPES


def attributes_of(value: Any) -> dict[str, Any]:
    """An object's own attributes, from its `__dict__` and its slots. None of its code runs."""
    kind, found = type(value), {}
    if kind.__dictoffset__:
        with suppress(AttributeError):  # a `TypeVar` hides its own, since Python 3.12
            found = dict(object.__getattribute__(value, "__dict__"))
    for name, slot in _slots_of(kind):
        with suppress(AttributeError):
            found[name] = slot.__get__(value)
    return found


def _slots_of(kind: type) -> Iterator[tuple[str, Any]]:
    for base in kind.__mro__:
        if "__slots__" in (members := vars(base)):
            yield from (e for e in members.items() if type(e[1]) is types.MemberDescriptorType)


def cells_of(function: FunctionType) -> Iterator[Any]:
    """Yield the values that a function closes over. A variable that is not assigned gives `...`."""
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:
            yield ...


def classes_in_union(value: Any) -> list[type]:
    """The classes that `isinstance` tries for a union, or none for another value."""
    is_union = type(value) in _UNIONS
    return [each for each in value.__args__ if isinstance(each, type)] if is_union else []


def is_literal(value: Any) -> bool:
    """Whether a value's `repr` is source code for an equal one."""
    try:
        return bool(ast.literal_eval(repr(value)) == value)
    except (ValueError, SyntaxError):
        return False


@contextmanager
def without_overrides() -> Iterator[None]:
    """A block in which looking at a tensor runs no `__torch_function__`."""
    with torch._C.DisableTorchFunction():
        yield
