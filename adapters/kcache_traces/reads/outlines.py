"""The parts of a value that `kcache explain` can name when its look differs."""

import os
import types
from typing import Any, NamedTuple

import torch

from .digests import short_digest
from .looks import ABSENT, Globals, Looks
from .objects import PLAIN, attributes_of, is_scope

_WITHOUT_ATTRIBUTES = (type, types.FunctionType, types.MethodType, torch.Tensor, dict, list, tuple)


class Outline(NamedTuple):
    """The digest of an object's class, and the names in it, some with a digest of their value."""

    kind: str
    names: tuple[tuple[str, str], ...]


def outline_of(value: Any, looks: Looks) -> Outline | None:
    """Outline an object or a namespace. The keys of other dicts may be data, and are left out."""
    kind = type(value)
    if value is getattr(os.environ, "_data", None):
        return Outline("", tuple((name, short_digest(text)) for name, text in looks.variables()))
    if issubclass(kind, types.ModuleType | Globals) or is_scope(value):
        names = looks.names_in(value if isinstance(value, dict) else vars(value))
        return Outline("", tuple((name, "") for name in names))
    if kind in PLAIN or value is ABSENT or issubclass(kind, _WITHOUT_ATTRIBUTES):
        return None
    names = sorted(filter(str.isidentifier, attributes_of(value)))
    return Outline(looks.digests.of_class(kind), tuple((name, "") for name in names))


def difference(path: str, here: Outline | None, there: Outline | None) -> str:
    """Say how two outlines of the value at this path differ, or give an empty text."""
    if here is None or there is None:
        return ""
    if here.kind != there.kind:
        return f"the class of {path}, or one of its bases, is different"
    ours, theirs = dict(here.names), dict(there.names)
    if name := min(ours.keys() ^ theirs.keys(), default=""):
        return f"{path} has `{name}` only {'here' if name in ours else 'there'}"
    return next((f"`{n}` in {path} is different" for n in ours if ours[n] != theirs[n]), "")
