"""Goes from a frame's variables along the paths that a trace took, and looks at each value.

The writer and the reader run the same code here, so their results can be compared as texts.
"""

import abc
import collections.abc
import re
import sys
import types
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import torch
from torch._dynamo.convert_frame import preserve_global_state
from torch._dynamo.guards import _get_closure_vars

from .digests import short_digest
from .looks import ABSENT, Looks
from .objects import PLAIN, WITHOUT_IDENTITY, name_of
from .questions import ANSWERS, Question
from .tensors import Dynamic

_ASKED_BY_DYNAMO = (collections.abc.Mapping, collections.abc.MutableMapping, collections.abc.Set)
# A trace makes values of these classes without reading the class.
_MADE: tuple[type, ...] = (
    *(bool, int, float, complex, str, bytes, bytearray, tuple, list, set, frozenset, dict, range),
    *(slice, type, types.NoneType, types.EllipsisType, types.FunctionType, types.MethodType),
    *(types.GeneratorType, types.BuiltinFunctionType, type(iter([])), type(iter(()))),
    *(type({}.keys()), type({}.values()), type({}.items())),
    *(torch.Tensor, torch.Size, torch.dtype, torch.device, torch.layout, torch.SymInt),
)
_SPELLINGS = (
    (r"\b[LG]\['(\w+)'\]", r"\1"),
    (r"object\.__getattribute__\(([^()]*), '(\w+)'\)", r"\1.\2"),
    (r"\._(?:modules|parameters|buffers)\['(\w+)'\]", r".\1"),
    (r"dict\((type\([^()]*\))\.__dict__\)\['(\w+)'\]", r"\1.\2"),
    (r"(?:__load_module|__import__)\('([\w.]+)'\)", r"\1"),
    (r"^___import\('([\w.]*)'.*", r"import \1"),
    (r"\b__import_", ""),
    (r"_dot_", "."),
    (r"\b__builtins_dict__\w*", "builtins"),
    (r"\b___unnamed_scope\w*", "globals()"),
    (r"^G$", "globals()"),
    (r"\benviron\._data$", "environ"),
)


class Step(NamedTuple):
    """One value that a trace has read."""

    parent: int
    """The place of the step that leads to it, or -1."""
    template: str
    """A Python expression, with `{0}` for the parent's value."""
    questions: tuple[Question, ...] = ()
    dynamic: Dynamic | bool = False
    """For a tensor, its symbolic sizes. For an integer, whether it is a symbol."""
    is_marked: bool = False
    """Whether the trace marks it as a static input."""


class Sight(NamedTuple):
    """What a step has found."""

    look: str
    same_as: int
    """The place of the first step that found this very object."""
    answers: str


class Walk:
    """The values along a list of steps."""

    def __init__(
        self, variables: Mapping[str, Any], scope: Mapping[str, Any], looks: Looks
    ) -> None:
        self.looks = looks
        self.values: list[Any] = []
        self._names = {**_get_closure_vars(), "___import": _import, "L": variables, "G": scope}
        self._functions: dict[str, Callable[[Any], Any]] = {}
        self._places: dict[int, int] = {}
        self._storages: dict[int, list[int]] = defaultdict(list)

    def go(self, parent: int, template: str) -> Any:
        """Take one step, and return its value, which may be `ABSENT`."""
        if (function := self._functions.get(template)) is None:
            expression = template.format("_value") if parent >= 0 else template
            function = self._functions[template] = eval(f"lambda _value: {expression}", self._names)
        start, value = self.values[parent] if parent >= 0 else None, ABSENT
        if start is not ABSENT and not _would_add_an_item(start, template, function):
            with suppress(AttributeError, LookupError, ValueError):  # the last for an empty cell
                value = function(start)
        self.values.append(value)
        return value

    def see(self, place: int, step: Step) -> Sight:
        """Look at the value of a step. Call it for each step once, in their order."""
        value, looks = self.values[place], self.looks
        kind, same_as = type(value), place
        if kind in PLAIN:
            look = "a number" if step.dynamic and kind is int else looks.of(value)
        elif issubclass(kind, torch.Tensor):
            dynamic = step.dynamic if isinstance(step.dynamic, Dynamic) else None
            look = looks.of_tensor(value, dynamic, marks=not step.is_marked)
            if (same_as := self._places.setdefault(id(value), place)) == place:
                self._storages[torch._C._storage_id(value)].append(place)
        else:
            look = looks.of(value)
            if not issubclass(kind, WITHOUT_IDENTITY):
                same_as = self._places.setdefault(id(value), place)
        if value is ABSENT or not step.questions:
            return Sight(look, same_as, "")
        answers = [ANSWERS[name](looks, value, *more) for name, *more in step.questions]
        return Sight(look, same_as, short_digest(answers))

    def forget(self) -> None:
        """Forget what has been seen, so that the steps can be seen again from the first."""
        self.looks = self.looks.fresh()
        self._places.clear()
        self._storages.clear()

    def relations(self, closure: Iterable[Any]) -> dict[str, str]:
        """By subject, what holds between the values that have been seen and the frame's cells."""
        first = dict(self._places)
        others = enumerate((*closure, *self.looks.digests.met), len(self.values))
        identities = [first.setdefault(id(each), place) for place, each in others]
        groups = [places for places in self._storages.values() if len(places) > 1]
        memory = [[(place, _placement(self.values[place])) for place in each] for each in groups]
        classes = list(self.looks.digests.classes.values())
        named = (*self.values, *sorted(self.looks.digests.in_unions, key=name_of))
        abstract: list[Any] = [each for each in named if issubclass(type(each), abc.ABCMeta)]
        asked = dict.fromkeys((*_ASKED_BY_DYNAMO, *abstract))
        registered = [[_is_subclass(kind, each) for kind in classes] for each in asked]
        registered += [
            [_is_subclass(kind, each) for kind in _MADE] for each in dict.fromkeys(abstract)
        ]
        return {
            "the way that functions and classes share objects": short_digest(identities),
            "the way that tensors share memory": short_digest(memory),
            "the registry of an abstract base class": short_digest(registered),
        }


def _import(module: str, names: tuple[str, ...], level: int, home: str | None) -> Any:
    """Run an import statement as a trace does, which puts back the random state and the modes."""
    scope = vars(sys.modules[home]) if home else None
    try:
        return preserve_global_state(lambda: __import__(module, scope, None, names, level))()
    except ImportError:
        return ABSENT


def _would_add_an_item(container: Any, template: str, function: Callable[[Any], Any]) -> bool:
    """Whether a step asks a `defaultdict` or its like for a key that it lacks."""
    if not (template.startswith("{0}[") and hasattr(type(container), "__missing__")):
        return False
    try:
        function(dict(dict.items(container)))
    except KeyError:
        return True
    return False


def _placement(tensor: Any) -> tuple[Any, ...]:
    """Where a tensor lies in a storage that it shares, as AOTAutograd's guards on that have it."""
    base = tensor if tensor._base is None else tensor._base
    layout = base.dtype, base.shape, base.stride(), base.storage_offset()
    return *layout, base.requires_grad, base.is_leaf, tensor.untyped_storage().nbytes()


def _is_subclass(kind: type, abstract: abc.ABCMeta) -> bool:
    with suppress(TypeError):  # a protocol that cannot be checked
        return abc.ABCMeta.__subclasscheck__(abstract, kind)
    return False


def path_of(steps: list[Step], place: int) -> str:
    """A step's whole expression, as the program would write it: `self.config.eps`."""

    def expression(step: Step) -> str:
        is_root = step.parent < 0
        return step.template if is_root else step.template.format(expression(steps[step.parent]))

    path = expression(steps[place])
    for pattern, replacement in _SPELLINGS:
        path = re.sub(pattern, replacement, path)
    return path
