"""Turns the sources of a trace into the steps of a walk."""

import functools
import inspect
import sys
from collections.abc import Mapping
from contextlib import suppress
from operator import attrgetter
from types import MethodType
from typing import Any

from torch._guards import ChainedSource

from kcache_remote import UncertainError

from ..reads.looks import ABSENT
from ..reads.objects import PLAIN
from ..reads.questions import Question
from ..reads.walk import Step, Walk, path_of


class Steps:
    """The steps of a read set, as they are gathered. Each is taken as it is added."""

    def __init__(self, walk: Walk) -> None:
        self.all: list[Step] = []
        self._walk = walk
        self._by_path: dict[tuple[int, str], int] = {}
        self._by_source: dict[int, tuple[Any, int]] = {}
        self._by_value: dict[int, int] = {}

    def add(self, parent: int, template: str) -> int:
        """Add a step unless it is there, and return its place."""
        if template == "{0}":  # a source that only tells Dynamo how to treat its base
            return parent
        if (place := self._by_path.get((parent, template))) is None:
            try:
                value = self._walk.go(parent, template)
            except Exception as error:
                path = path_of([*self.all, Step(parent, template)], len(self.all))
                reason = f"`{path}` cannot be read again ({type(error).__name__})"
                raise UncertainError(reason) from error
            place = self._by_path[parent, template] = len(self.all)
            self.all.append(Step(parent, sys.intern(template)))
            self._by_value.setdefault(id(value), place)
        return place

    def add_source(self, source: Any) -> int:
        """Add the steps that lead to one of Dynamo's sources, and return the last one's place."""
        if id(source) not in self._by_source:
            parent = self.add_source(source.base) if isinstance(source, ChainedSource) else -1
            try:
                template = source._name_template
            except NotImplementedError:
                raise UncertainError(f"it reads a {type(source).__name__}") from None
            self._by_source[id(source)] = source, self.add(parent, template)
        return self._by_source[id(source)][1]

    def add_value(self, source: Any, value: Any) -> None:
        """Add a source, and check that it leads to the value that Dynamo took it for."""
        place, looks = self.add_source(source), self._walk.looks
        found, parent = self._walk.values[place], self.all[place].parent
        if type(value) is str and parent >= 0 and inspect.isfunction(self._walk.values[parent]):
            return  # torch 2.15 takes a function's name from its code. Both are in its look
        if found is not value and (found is ABSENT or looks.of(found) != looks.of(value)):
            raise UncertainError(f"`{self.path(place)}` is not what Dynamo took it for")

    def find(self, value: Any) -> int | None:
        """The place of a step that leads to this very object. It is added if it has a name."""
        if id(value) not in self._by_value and (name := _name_of(value)):
            place = self.add(-1, f"__load_module({name[0]!r})")
            for attribute in name[1].split("."):
                place = self.add(place, f"{{0}}.{attribute}")
        return self._by_value.get(id(value))

    def has(self, value: Any) -> bool:
        """Whether a step leads to this very object."""
        return id(value) in self._by_value

    def leads_from(self, value: Any, template: str) -> bool:
        """Whether this step is taken from this very object."""
        parents = (parent for parent, each in self._by_path if each == template and parent >= 0)
        return any(self._walk.values[parent] is value for parent in parents)

    def ask(self, place: int, question: Question | None) -> None:
        """Add a question to a step, unless its look answers that."""
        step, kind = self.all[place], type(self._walk.values[place])
        is_answered = question in (None, ("value",), ("identity",)) and kind in PLAIN
        if question and not is_answered and question not in step.questions:
            self.change(place, questions=(*step.questions, question))

    def change(self, place: int, **fields: Any) -> None:
        """Replace fields of a step."""
        self.all[place] = self.all[place]._replace(**fields)

    def path(self, place: int) -> str:
        """A step's whole expression, as the program would write it."""
        return path_of(self.all, place)


def _name_of(value: Any) -> tuple[str, str] | None:
    """The module and the dotted name under which a function or a class is to be found."""
    module = sys.modules.get(getattr(value, "__module__", None) or "")
    for name in filter(None, (getattr(value, n, None) for n in ("__qualname__", "__name__"))):
        with suppress(AttributeError):
            if module and attrgetter(name)(module) is value:
                return module.__name__, name
    return None


def kind_of_guard(function: Any) -> tuple[str, Mapping[str, Any]]:
    """The name of the `GuardBuilder` method that makes a guard, and its keywords."""
    keywords: dict[str, Any] = {}
    if isinstance(function, functools.partial):
        if function.args:
            raise UncertainError(f"its {function.func.__name__} guard has arguments")
        function, keywords = function.func, function.keywords
    if isinstance(function, MethodType) or not inspect.isfunction(function):
        raise UncertainError("it has a guard that is not one of Dynamo's")
    # Without a `value`, a guard takes the one that its source leads to.
    return function.__name__, {name: each for name, each in keywords.items() if name != "value"}
