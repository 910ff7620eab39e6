"""Checks that a trace of this frame would read what a stored trace has read."""

import gc
import importlib
import pkgutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from kcache_inductor.api import is_custom_op

from .read_set import Frame, Reads
from .reads import outlines
from .reads.looks import Globals, Looks, Outset, is_kernel
from .reads.objects import without_overrides
from .reads.walk import Sight, Walk, path_of

_LONGEST_SHOWN = 80


class MismatchError(Exception):
    """A stored trace does not fit. The message says what differs."""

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


@contextmanager
def without_collections() -> Iterator[None]:
    """Collect garbage only after the block. One full collection would cost more than all of it."""
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.collect(0)  # as Dynamo does after a compile, since cycles hold the frame's tensors
        if was_collecting:
            gc.enable()


def check(frame: Frame, reads: Reads) -> Scope:
    """Walk a read set on the live frame. Raises `MismatchError` at the first difference."""
    with without_overrides():
        scope = _walk(frame, reads, outset := Outset.now())
        if outset.imported_since():  # which may have changed what had been seen already
            scope = _walk(frame, reads, outset)
    try:
        for name in reads.imports.values():
            importlib.import_module(name)
    except Exception as error:
        raise MismatchError(f"a module that the trace used cannot be imported: {error}") from None
    return scope


def _walk(frame: Frame, reads: Reads, outset: Outset) -> Scope:
    scope = Scope(frame, reads, outset)
    walk = scope.walk
    for place, (step, expected) in enumerate(zip(reads.steps, reads.sights, strict=True)):
        try:
            walk.go(step.parent, step.template)
        except Exception:  # a value that is nothing like the writer's
            raise MismatchError(_difference(reads, walk, place, None), place) from None
        try:
            found = walk.see(place, step)
        except Exception:
            found = None
        if found != expected:
            raise MismatchError(_difference(reads, walk, place, found), place)
    compare(walk.relations(frame.closure), reads.relations)
    return scope


def _difference(reads: Reads, walk: Walk, place: int, found: Sight | None) -> str:
    """Say how what a step has found differs from what the writer found there."""
    path, expected = f"`{path_of(reads.steps, place)}`", reads.sights[place]
    if not (found and expected) or found[:2] == expected[:2]:
        asked = [each for each in reads.steps[place].questions if each[0] == "call"]
        return f"{'the result of ' * bool(asked)}{path} is different"
    if found.look != expected.look:
        if is_custom_op(value := walk.values[place]):
            return f"the code behind the op `{value}` is different, or {path} was another op"
        if is_kernel(value):
            return f"{path}, or the code behind it, is different"
        outline = outlines.outline_of(value, walk.looks)
        named = outlines.difference(path, outline, reads.outlines[place])
        return named or _sentence(path, found.look, expected.look)
    other = f"`{path_of(reads.steps, min(found.same_as, expected.same_as))}`"
    return f"{path} is {other} on only one of the two hosts"


def compare(here: dict[str, str], there: dict[str, str]) -> None:
    """Raise `MismatchError` for the first subject whose values differ."""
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
