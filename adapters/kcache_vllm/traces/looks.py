"""The look of a value: what a trace learns of it in one step, as text with no address."""

import ast
import enum
import functools
import logging
import re
from collections.abc import Iterable
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    MethodDescriptorType,
    MethodType,
    ModuleType,
    WrapperDescriptorType,
)
from typing import Any

import torch
from torch._ops import OpOverload, OpOverloadPacket

from kcache_remote import Fingerprint, digest

from .files import is_keyed_whole

_PLAIN = {type(None), bool, int, float, complex, str, bytes, range, slice}
_PLAIN |= {torch.Size, torch.dtype, torch.device, torch.layout, torch.memory_format}
_NAMED = enum.Enum | OpOverload | OpOverloadPacket | MethodDescriptorType | WrapperDescriptorType
_CODE = FunctionType | MethodType | BuiltinFunctionType | CodeType | ModuleType | type
_CONTAINERS = (tuple, list, set, frozenset)
_MARK = re.compile(r"_dynamo_\w+_indices")
"""An attribute that says which of a tensor's sizes are dynamic."""


class Looks:
    """Takes the looks of one check. A program may patch a class before the next."""

    def __init__(self) -> None:
        self._classes: dict[type, str] = {}

    def digests(self, values: Iterable[Any]) -> list[str]:
        """A digest of each look, and of what it shares with earlier values.

        Dynamo reads an object under one of its names only, so tied layers differ from equal ones.
        """
        first: dict[int, int] = {}
        looks = [
            f"{self.of(value)} {[first.setdefault(id(each), place) for each in _shared(value)]}"
            for place, value in enumerate(values)
        ]
        digests = {look: digest(look)[:16] for look in set(looks)}
        return [digests[look] for look in looks]

    def of(self, value: Any, depth: int = 3) -> str:
        """A value's look, with those of a container's items down to this depth."""
        kind = type(value)
        if kind in (str, bytes):  # which may be a secret
            return f"{kind.__name__} #{digest(repr(value))[:32]}"
        if kind in _PLAIN or issubclass(kind, _NAMED):
            return repr(value)
        if issubclass(kind, torch.Tensor):
            marks = {k: sorted(v) for k, v in vars(value).items() if _MARK.match(k)}
            layout = value.dtype, [*value.shape], value.stride(), value.device, value.requires_grad
            view = value.storage_offset(), value.is_conj(), value.is_neg()
            extras = [each for each in (any(view) and view, sorted(marks.items())) if each]
            return f"{kind.__name__}{layout}{extras or ''}"
        if issubclass(kind, _CONTAINERS):
            items = [self.of(each, depth - 1) for each in value] if depth else []
            return f"{kind.__name__}{sorted(items) if issubclass(kind, set | frozenset) else items}"
        if kind is MethodType:
            return f"{self.of(value.__func__)} of {self._of_class(type(value.__self__))}"
        if kind is FunctionType:
            home, code = str(value.__globals__.get("__name__")), value.__code__
            place = f"{code.co_qualname}:{code.co_firstlineno}"  # which tells two lambdas apart
            return f"{home} {value.__name__} {place if is_keyed_whole(home) else self.of(code)}"
        if kind is CodeType:
            return _digest_of_code(value)
        if issubclass(kind, ModuleType):
            return str(value.__name__)
        if kind is BuiltinFunctionType:
            return f"{value.__module__}.{value.__qualname__}"
        return self._of_class(value) if issubclass(kind, type) else f"a {self._of_class(kind)}"

    def _of_class(self, kind: type) -> str:
        """A class's name, and a digest of its methods. Dynamo inlines those with no guard."""
        if kind not in self._classes:
            methods = [
                (base.__qualname__, name, self.of(function))
                for base in kind.__mro__
                for name, member in vars(base).items()
                if type(function := _function_of(member)) is FunctionType
                and not str(function.__globals__.get("__name__")).startswith("torch.")
            ]
            name = f"{kind.__module__}.{kind.__qualname__}"
            self._classes[kind] = f"{name} #{digest(repr(methods))[:16]}"
        return self._classes[kind]


def _shared(value: Any) -> tuple[Any, ...]:
    """The objects that a value can have in common with another: itself, and a tensor's memory."""
    kind = type(value)
    if kind in _PLAIN or issubclass(kind, tuple | frozenset | CodeType):
        return ()  # whether two equal ones are one object is chance
    return (value, value.untyped_storage()) if issubclass(kind, torch.Tensor) else (value,)


def _function_of(member: Any) -> Any:
    """The function behind a class's member, if it is a property or another kind of method."""
    if isinstance(member, property):
        return member.fget
    return member.__func__ if isinstance(member, staticmethod | classmethod) else member


@functools.cache
def _digest_of_code(code: CodeType) -> str:
    return Fingerprint().digest(code)


def spelt_out(value: Any) -> str:
    """The contents of a value that Dynamo takes as a constant, where its look lacks them."""
    if isinstance(value, dict):
        return spelt_out(list(value.items()))
    if isinstance(value, _CONTAINERS):
        items = list(map(spelt_out, value))
        return f"{sorted(items) if isinstance(value, set | frozenset) else items}"
    if isinstance(value, _CODE | torch.Tensor | logging.Logger):  # whose `repr` has its level
        return Looks().of(value)
    return re.sub(r"0x[0-9a-f]{8,}", "", repr(value))


def is_literal(value: Any) -> bool:
    """Whether a value's `repr` is source code for an equal one."""
    try:
        return bool(ast.literal_eval(repr(value)) == value)
    except (ValueError, SyntaxError):
        return False
