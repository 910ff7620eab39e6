"""Makes the read set of a finished trace: the steps to each value, and what was found there."""

import importlib.util
import sys
from collections.abc import Iterator
from types import CodeType, ModuleType
from typing import Any

import torch
from torch._dynamo.guards import convert_to_concrete_values
from torch._dynamo.resume_execution import ContinueExecutionCache

from kcache_inductor.api import Needs, is_own_module
from kcache_remote import UncertainError

from ..entry import Reads, Recipe
from ..frame import Frame
from ..reads import attention, files
from ..reads.digests import is_scope
from ..reads.looks import Dynamic, Looks, word
from ..reads.questions import AMBIENT, question_of
from ..reads.walk import Walk
from .recording import Recording
from .steps import Steps, kind_of_guard
from .unguarded import cover_the_unguarded


def read_set_of(frame: Frame, recording: Recording, needs: Needs) -> tuple[Reads, list[Any]]:
    """Walk all that a trace read, as a reader will. Returns the read set and each step's value.

    Raises `UncertainError` if a reader could not check it.
    """
    imports = {k: v for attempt in recording.attempts for k, v in attempt.import_sources.items()}
    words = frozenset(map(word, recording.texts.union(spelt_in(frame, recording))))
    imported = sys.modules.keys() - recording.outset.modules
    late = frozenset(name for name in imported if not is_own_module(name))
    looks = Looks(words, late, recording.outset)
    walk = Walk(frame.locals, frame.globals | recording.installed, looks)
    steps = Steps(walk)
    steps.add(-1, "G")
    steps.add(-1, "__load_module('builtins')")
    _add_sources(steps, recording, {f"'{k}'" for k, v in imports.items() if v in imported})
    _leave_symbols_to_the_guards(steps, walk, recording)
    for name in sorted(recording.asked_for - sys.modules.keys()):
        _add_failed_import(steps, name)
    cover_the_unguarded(steps, walk, recording, frame.code)
    walk.forget()
    sights = [walk.see(place, step) for place, step in enumerate(steps.all)]
    installed = dict(_recipes(frame, recording, walk))
    held = frame.surroundings(needs)
    found = walk.relations(), (*needs,), held, attention.order() != recording.attention
    reads = Reads(steps.all, sights, words, late, imports, installed, *found)
    return reads, walk.values


def spelt_in(frame: Frame, recording: Recording) -> set[str]:
    """The names and texts that stand in the code which was traced."""
    codes = {id(each.code): each.code for each in recording.inlined} | {0: frame.code}
    return {text for code in codes.values() for text in (*code.co_names, *texts_in(code))}


def texts_in(constant: Any) -> Iterator[str]:
    """Yield the texts among a constant, or among the constants of code."""
    if type(constant) in (str, bytes):
        yield constant if type(constant) is str else constant.decode(errors="replace")
    elif isinstance(constant, CodeType | tuple | list | frozenset | set | dict) and not is_scope(
        constant
    ):
        for each in constant.co_consts if isinstance(constant, CodeType) else constant:
            yield from texts_in(each)
            yield from texts_in(constant[each]) if isinstance(constant, dict) else ()


def inlined_files(recording: Recording) -> dict[str, str]:
    """By module, a digest of each file outside PyTorch whose code was inlined."""
    scopes = {each.scope.get("__name__"): each.scope for each in recording.inlined}
    return {
        name: files.digest_of_scope(scope)
        for name, scope in scopes.items()
        if name and not is_own_module(name) and _is_imported(name, scope)
    }


def _is_imported(name: str, scope: dict[str, Any]) -> bool:
    return getattr(sys.modules.get(name), "__dict__", None) is scope


def _add_sources(steps: Steps, recording: Recording, late: set[str]) -> None:
    """Add each value that was wrapped or guarded.

    Those in a module that the trace imported come last: a reader imports it only if all else fits.
    """
    guards = [(source, *kind_of_guard(function)) for source, function in recording.guards]
    guards = [each for each in guards if each[1] not in AMBIENT]

    def is_late(source: Any) -> bool:
        return bool(late) and any(alias in source.name for alias in late)

    for turn in (False, True):
        for source, value in recording.values:
            if is_late(source) == turn:
                steps.add_value(source, value)
        for source, kind, keywords in guards:
            if is_late(source) == turn:
                steps.ask(steps.add_source(source), question_of(kind, dict(keywords)))
                if "source_b" in keywords:
                    steps.add_source(keywords["source_b"])
    for attempt in recording.attempts:
        for source in sorted(attempt.guard_on_key_order, key=lambda each: each.name):
            steps.ask(steps.add_source(source), ("keys",))


def layouts_of(attempt: Any) -> dict[Any, dict[str, list[int | None]]]:
    """By source, each input's sizes and strides, with None for a symbol."""
    return {
        source: {name: convert_to_concrete_values(layout[name]) for name in ("size", "stride")}
        for source, layout in attempt.input_source_to_sizes_strides.items()
    }


def _leave_symbols_to_the_guards(steps: Steps, walk: Walk, recording: Recording) -> None:
    """Note which sizes and integers are symbols, and which tensors the trace has marked."""
    masks: dict[int, Dynamic] = {}
    for attempt in recording.attempts:  # the last one has the last word
        for source, layout in layouts_of(attempt).items():
            mask = (tuple(each is None for each in layout[name]) for name in ("size", "stride"))
            masks[id(walk.values[steps.add_source(source)])] = Dynamic(*mask)
    for source in recording.symbols:
        steps.change(steps.add_source(source), dynamic=True)
    for place, value in enumerate(walk.values):
        if issubclass(type(value), torch.Tensor):
            found = masks.get(id(value))
            dynamic = found if found and any((*found.sizes, *found.strides)) else False
            steps.change(place, dynamic=dynamic, is_marked=id(value) in recording.marked)


def _add_failed_import(steps: Steps, name: str) -> None:
    """Have the reader check that it lacks a module too."""
    parent = name.rpartition(".")[0]
    if (not parent or parent in sys.modules) and importlib.util.find_spec(name):
        raise UncertainError(f"it imports {name}, which fails")
    if (place := steps.find(importlib.util.find_spec)) is not None:
        steps.ask(place, ("call", (name,), ()))


def _recipes(frame: Frame, recording: Recording, walk: Walk) -> Iterator[tuple[str, Recipe]]:
    """Yield the name and recipe of each global that the trace has installed."""
    for name, value in recording.installed.items():
        if name.startswith("__compiled_fn"):
            yield name, Recipe("graph")
        elif name.startswith("__resume_at"):
            yield name, _recipe_of_resume(frame, recording, value)
        elif name.startswith("__builtins_dict"):
            yield name, Recipe("builtins")
        elif type(value) is ModuleType and sys.modules.get(value.__name__) is value:
            yield name, Recipe("module", value.__name__)
        elif name.startswith("___unnamed_scope"):
            yield name, Recipe("scope", _place_of_owner(walk, value))
        else:
            what = name.strip("_").rstrip("0123456789_c") or type(value).__name__
            raise UncertainError(f"its bytecode needs an object of this process ({what})")


def _recipe_of_resume(frame: Frame, recording: Recording, installed: Any) -> Recipe:
    """The arguments that make a resume function's code again, and how it is installed."""
    held = [installed, getattr(installed, "__code__", None)]
    held += [cell.cell_contents for cell in getattr(installed, "__closure__", None) or ()]
    for code, *arguments in recording.resumes:
        made = ContinueExecutionCache.lookup(code, *arguments)
        if code is frame.code and any(made is each for each in held):
            return Recipe("resume", tuple(arguments))
    raise UncertainError("it has a graph break inside a call")


def _place_of_owner(walk: Walk, scope: dict[str, Any]) -> int:
    """The first step to a function with these globals, which belong to no imported module."""
    for place, value in enumerate(walk.values):
        if value is scope:
            break
        if type(value).__name__ in ("function", "method") and value.__globals__ is scope:
            return place
    raise UncertainError("it reads the globals of a function that no path leads to")
