"""Checks that a trace of this frame would read what a stored trace has read."""

import importlib
import pkgutil
import sys
from typing import Any

from kcache_inductor.api import Needs

from ..entry import Reads, files_in
from ..frame import Frame
from ..reads import attention, files, outlines
from ..reads.looks import Globals, Looks, Outset
from ..reads.walk import Sight, Walk, path_of

_LONGEST_SHOWN = 80


class MismatchError(Exception):
    """A stored frame does not fit. The message says what differs."""

    def __init__(self, cause: str, progress: int = sys.maxsize) -> None:
        super().__init__(cause)
        self.progress = progress
        """How many steps did fit."""


class Scope(Globals):
    """A frame's globals, with those that an entry adds. Each of these is made when it is read."""

    def __init__(self, frame: Frame, reads: Reads, outset: Outset) -> None:
        super().__init__(frame.globals)
        self._frame, self._reads = frame, reads
        self.walk = Walk(frame.locals, self, Looks(reads.words, reads.late, outset))

    def __missing__(self, name: str) -> Any:
        if name in self._reads.imports:
            return importlib.import_module(self._reads.imports[name])
        kind, detail = self._reads.installed[name]
        if kind == "scope":
            return self.walk.values[detail].__globals__
        return pkgutil.resolve_name(detail) if kind == "named" else self._frame.builtins


def check(frame: Frame, reads: Reads, variant: str) -> Scope:
    """Walk a read set on the live frame. Raises `MismatchError` at the first difference."""
    scope = _walk(frame, reads, outset := Outset.now())
    if outset.imported_since():  # which may have changed what had been seen already
        scope = _walk(frame, reads, outset)
    try:
        for name in reads.imports.values():
            importlib.import_module(name)
        needs = Needs(*reads.needs)
        if reads.settles_attention and needs.gpus:
            attention.settle(needs.gpus[0])
        held = frame.surroundings(needs)
    except Exception as error:
        raise MismatchError(f"this process cannot be compared with the writer: {error}") from None
    if cause := files.changed(files_in(variant), must_be_imported=True):
        raise MismatchError(cause)
    _compare(held, reads.surroundings)
    return scope


def _walk(frame: Frame, reads: Reads, outset: Outset) -> Scope:
    scope = Scope(frame, reads, outset)
    walk = scope.walk
    for place, (step, expected) in enumerate(zip(reads.steps, reads.sights, strict=True)):
        try:
            walk.go(step.parent, step.template)
            found = walk.see(place, step)
        except Exception:  # a value that is nothing like the writer's
            found = None
        if found != expected:
            raise MismatchError(_difference(reads, walk, place, found), place)
    _compare(walk.relations(frame.closure), reads.relations)
    return scope


def _difference(reads: Reads, walk: Walk, place: int, found: Sight | None) -> str:
    """Say how what a step has found differs from what the writer found there."""
    path, expected = f"`{path_of(reads.steps, place)}`", reads.sights[place]
    if found is None or (found.look, found.same_as) == (expected.look, expected.same_as):
        asked = [each for each in reads.steps[place].questions if each[0] == "call"]
        return f"{'the result of ' * bool(asked)}{path} is different"
    if found.look != expected.look:
        outline = outlines.outline_of(walk.values[place], walk.looks)
        named = outlines.difference(path, outline, reads.outlines[place])
        return named or _sentence(path, found.look, expected.look)
    other = f"`{path_of(reads.steps, min(found.same_as, expected.same_as))}`"
    return f"{path} is {other} on only one of the two hosts"


def _compare(here: dict[str, str], there: dict[str, str]) -> None:
    for subject in here | there:
        if (ours := here.get(subject, "#")) != (theirs := there.get(subject, "#")):
            raise MismatchError(_sentence(subject, ours, theirs))


def _sentence(subject: str, here: str, there: str) -> str:
    """Name a difference, with both values unless only their digests differ."""
    here, there = (each.partition("#")[0].strip() for each in (here, there))
    is_digest = any(len(each) > 30 and each.isalnum() for each in (here, there))
    if here == there or is_digest or not (here and there):
        return f"{subject} is different"
    return f"{subject} is {here[:_LONGEST_SHOWN]} here and {there[:_LONGEST_SHOWN]} there"
