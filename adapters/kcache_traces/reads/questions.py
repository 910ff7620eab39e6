"""What a trace has asked about a value beyond its look, and how to ask it again."""

import enum
import functools
import importlib.util
import logging
import re
import types
from collections.abc import Callable
from typing import Any

import torch

from kcache_inductor.api import digest_rules
from kcache_remote import UncertainError

from .digests import Digests
from .looks import Looks, is_kernel
from .objects import NATIVE, OPS, PLAIN, attributes_of, is_native_enum, name_of, native_bases

Question = tuple[Any, ...]
"""The name of one of `ANSWERS`, and its arguments."""

AMBIENT = {"GRAD_MODE", "DETERMINISTIC_ALGORITHMS", "GLOBAL_STATE", "TORCH_FUNCTION_STATE"}
AMBIENT |= {"DEFAULT_DEVICE", "SHAPE_ENV", "DUAL_LEVEL", "FUNCTORCH_STACK_MATCH", "FX_ANNOTATION"}
AMBIENT |= {"AUTOGRAD_SAVED_TENSORS_HOOKS", "FSDP_TRAINING_STATE"}
"""The kinds of guard on the state of the process, which a frame's key holds, and on sizes."""

_BY_KIND = {
    "": "TYPE_MATCH BOOL_MATCH NONE_MATCH NOT_NONE_MATCH TENSOR_MATCH DUPLICATE_INPUT"
    " WEAKREF_ALIVE FAKE_TENSOR_MATCH NO_TANGENT_MATCH CONSTANT_SUBCLASS_MATCH TUPLE_ITERATOR_LEN",
    "has": "HASATTR",
    "holds": "NOT_PRESENT_IN_GENERIC_DICT",
    "contains": "DICT_CONTAINS DICT_NOT_CONTAINS SET_CONTAINS SET_NOT_CONTAINS",
    "length": "SEQUENCE_LENGTH EMPTY_NN_MODULE_HOOKS_DICT",
    "keys": "DICT_KEYS_MATCH MAPPING_KEYS_CHECK DICT_VERSION ORDERED_DICT_KEYS_MATCH"
    " ORDERED_DICT_ORDER_MATCH",
    "value": "EQUALS_MATCH CONSTANT_MATCH",
    "identity": "ID_MATCH FUNCTION_MATCH CLOSURE_MATCH CLASS_MATCH MODULE_MATCH BUILTIN_MATCH",
}
_OF_GUARD = {kind: name for name, kinds in _BY_KIND.items() for kind in kinds.split()}
_ARGUMENT = {"has": "attr", "holds": "attr", "contains": "key"}
_SAID_BY_THE_LOOK = (
    *(types.FunctionType, types.CodeType, types.MethodType, type, types.ModuleType, enum.Enum),
    *(re.Pattern, logging.Logger, functools._lru_cache_wrapper, torch.Tensor, *NATIVE, *OPS),
    *(types.GenericAlias, types.UnionType, staticmethod, classmethod, property),
    torch.nn.Module,  # whose attributes have sources all the same
)
_OF_ONE_CARD = re.compile(r"(uuid|pci_\w+)=[^,)]*")


def question_of(kind: str, keywords: dict[str, Any]) -> Question | None:
    """What a guard asks that its value's look does not say. Raises for an unknown kind of guard."""
    if kind not in _OF_GUARD:
        raise UncertainError(f"it has a {kind} guard")
    name = _OF_GUARD[kind]
    if name not in _ARGUMENT:
        return (name,) if name else None
    # On torch 2.11 the source of a HASATTR guard is the attribute, whose look can be "absent".
    return (name, keywords[_ARGUMENT[name]]) if _ARGUMENT[name] in keywords else None


def _contains(looks: Looks, value: Any, key: Any) -> bool:
    return dict.__contains__(value, key) if isinstance(value, dict) else key in value


def _keys(looks: Looks, value: Any) -> list[Any]:
    """The keys in the order in which the mapping or the set gives them."""
    return [looks.digests.of(key) for key in (value.keys() if hasattr(value, "keys") else value)]


def _value(looks: Looks, value: Any) -> Any:
    """All of a value that Dynamo compares with `==`."""
    kind = type(value)
    if kind in (tuple, list, type({}.keys())):
        return [_value(looks, each) for each in value]
    if kind in (set, frozenset):
        return _value(looks, sorted(value, key=lambda each: repr(Digests().of(each))))
    is_exact = kind in PLAIN or kind is slice or kind.__module__ == "numpy"
    if is_exact or is_native_enum(kind) or issubclass(kind, type | types.CodeType | enum.Enum):
        return looks.of(value)
    if kind is types.FunctionType:
        return looks.digests.of(value)
    if name_of(kind) == "triton.language.core.dtype":
        return value.name
    raise UncertainError(f"it compares a {name_of(kind)}")


def _identity(looks: Looks, value: Any) -> Any:
    """All of an object that Dynamo knows by its id, and so may have read anything of."""
    kind = type(value)
    if (
        kind in PLAIN
        or issubclass(kind, _SAID_BY_THE_LOOK)
        or is_native_enum(kind)
        or is_kernel(value)
    ):
        return None
    if kind.__module__ in ("typing", "_contextvars", "numpy") or kind is torch.library.CustomOpDef:
        return getattr(value, "name", None)
    if set(native_bases(kind)) - {tuple, frozenset}:
        raise UncertainError(f"it knows a {name_of(kind)} by its identity")
    return looks.digests.of(value)


def _attribute(looks: Looks, value: Any, name: str) -> Any:
    """What a lookup gives that runs the program's own `__getattr__` or `__getattribute__`."""
    try:
        found = getattr(value, name)
    except AttributeError:
        return None
    is_data = type(found) in PLAIN or issubclass(type(found), type)
    return looks.of(found) if is_data else name_of(type(found))


def result_of(function: Any, arguments: tuple[Any, ...], keywords: Any) -> str:
    """The result of a call that Dynamo turns into a constant."""
    try:
        result = function(*arguments, **dict(keywords))
    except Exception as error:
        return type(error).__name__
    if function is importlib.util.find_spec:
        return str(result is not None)
    return _OF_ONE_CARD.sub("", repr(result))


ANSWERS: dict[str, Callable[..., Any]] = {
    "has": lambda looks, value, name: hasattr(value, name),
    "holds": lambda looks, value, name: name in attributes_of(value),
    "contains": _contains,
    "length": lambda looks, value: len(value),
    "keys": _keys,
    "value": _value,
    "identity": _identity,
    "attribute": _attribute,
    "call": lambda looks, *call: result_of(*call),
    "closure": lambda looks, value: looks.digests.of(value),
    "fields": lambda looks, value: looks.digests.of(value, depth=2),
    "code": lambda looks, value: digest_rules(value)[0],
}
