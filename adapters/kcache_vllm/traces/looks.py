"""The look of a value: what a trace learns of it in one step, as text with no address."""

import enum
import functools
import re
from collections.abc import Iterable
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import torch
from torch._ops import OpOverload, OpOverloadPacket

from kcache_remote import Fingerprint, digest

from .files import is_keyed_whole

_PLAIN = {type(None), bool, int, float, complex, str, bytes, range, slice}
_PLAIN |= {torch.Size, torch.dtype, torch.device, torch.layout, torch.memory_format}
_CONTAINERS = (tuple, list, set, frozenset)
_MARK = re.compile(r"_dynamo_\w+_indices")
"""An attribute that says which of a tensor's sizes are dynamic."""


class Looks:
    """Takes the looks of one check. A program may patch a class before the next."""

    def __init__(self) -> None:
        self._classes: dict[type, str] = {}

    def digests(self, values: Iterable[Any]) -> list[str]:
        """A digest of each look, which may be a secret. Tied tensors differ from equal ones."""
        first: dict[int, int] = {}
        looks = [
            f"{self.of(value)} {torch.is_tensor(value) and first.setdefault(id(value), place)}"
            for place, value in enumerate(values)
        ]
        digests = {look: digest(look)[:16] for look in set(looks)}
        return [digests[look] for look in looks]

    def of(self, value: Any, depth: int = 3) -> str:
        """A value's look, with those of a container's items down to this depth."""
        kind = type(value)
        if kind in _PLAIN or issubclass(kind, enum.Enum | OpOverload | OpOverloadPacket):
            return repr(value)
        if issubclass(kind, torch.Tensor):
            marks = {k: sorted(v) for k, v in vars(value).items() if _MARK.match(k)}
            layout = value.dtype, [*value.shape], value.stride(), value.device, value.requires_grad
            return f"{kind.__name__}{layout}{sorted(marks.items()) or ''}"
        if issubclass(kind, _CONTAINERS):
            items = [self.of(each, depth - 1) for each in value] if depth else []
            return f"{kind.__name__}{sorted(items) if issubclass(kind, set | frozenset) else items}"
        if kind is MethodType:
            return f"{self.of(value.__func__)} of {self._of_class(type(value.__self__))}"
        if kind is FunctionType:
            is_keyed = is_keyed_whole(home := str(value.__globals__.get("__name__")))
            return f"{home} {value.__code__.co_qualname if is_keyed else self.of(value.__code__)}"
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
            self._classes[kind] = f"{kind.__module__}.{kind.__qualname__} {digest(repr(methods))}"
        return self._classes[kind]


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
    if callable(value) or isinstance(value, ModuleType | CodeType | torch.Tensor):
        return Looks().of(value)
    return re.sub(r" at 0x[0-9a-f]+", "", repr(value))
