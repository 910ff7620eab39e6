"""Makes the read set of a finished trace: the steps to each value, and what was found there."""

import sys
from collections.abc import Iterator
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

import torch
from torch._dynamo.guards import convert_to_concrete_values
from torch._dynamo.resume_execution import ContinueExecutionCache

from kcache_inductor.api import Needs, is_own_module
from kcache_remote import UncertainError

from ..entry import Reads, Recipe
from ..frame import Frame
from ..reads import attention, files
from ..reads.looks import Looks, word
from ..reads.objects import cells_of, is_imported, is_scope
from ..reads.outlines import Outline, outline_of
from ..reads.questions import AMBIENT, question_of
from ..reads.tensors import Dynamic
from ..reads.walk import Walk
from .recording import Recording
from .steps import Steps, kind_of_guard
from .unguarded import cover_the_unguarded


def read_set_of(
    frame: Frame, recording: Recording, needs: Needs, bytecode: CodeType | None
) -> tuple[Reads, list[Any]]:
    """Walk all that a trace read, as a reader will. Returns the read set and each step's value.

    Raises `UncertainError` if a reader could not check it.
    """
    imports = {k: v for attempt in recording.attempts for k, v in attempt.import_sources.items()}
    words = frozenset(map(word, recording.texts.union(spelt_in(frame, recording))))
    late = recording.outset.imported_since()
    looks = Looks(words, late, recording.outset)
    walk = Walk(frame.locals, frame.globals | recording.installed, looks)
    steps = Steps(walk)
    steps.add(-1, "G")
    steps.add(-1, "__load_module('builtins')")
    _add_reads(steps, recording)
    _add_borrowed_globals(steps, frame, bytecode)
    _leave_symbols_to_the_guards(steps, walk, recording)
    cover_the_unguarded(steps, walk, recording, frame.code)
    walk.forget()
    sights = [walk.see(place, step) for place, step in enumerate(steps.all)]
    relations = walk.relations(frame.closure)  # before the outlines, which a reader does not take
    distinct: dict[Outline | None, Outline | None] = {}  # so that equal ones are stored once
    outlines = [distinct.setdefault(e := outline_of(v, walk.looks), e) for v in walk.values]
    reads = Reads(
        steps=steps.all,
        sights=sights,
        outlines=outlines,
        words=words,
        late=late,
        imports=imports,
        installed=dict(_recipes(frame, recording, walk)),
        relations=relations,
        needs=tuple(needs),
        surroundings=frame.surroundings(needs),
        settles_attention=attention.order() != recording.attention,
    )
    return reads, walk.values


def spelt_in(frame: Frame, recording: Recording) -> set[str]:
    """The names and texts that stand in the code which was traced."""
    codes = recording.traced_codes(frame.code)
    return {text for code in codes for text in (*code.co_names, *texts_in(code))}


def texts_in(constant: Any) -> Iterator[str]:
    """Yield the texts among a constant, or among the constants of code."""
    if type(constant) in (str, bytes):
        yield constant if type(constant) is str else constant.decode(errors="replace")
    elif isinstance(constant, CodeType):
        yield from texts_in((constant.co_name, constant.co_qualname, constant.co_consts))
    elif isinstance(constant, tuple | list | frozenset | set | dict) and not is_scope(constant):
        for each in constant.items() if isinstance(constant, dict) else constant:
            yield from texts_in(each)


def inlined_files(recording: Recording) -> dict[str, str]:
    """By module, a digest of each file outside PyTorch whose code was inlined."""
    scopes = {each.scope.get("__name__"): each.scope for each in recording.inlined}
    return {
        name: files.digest_of_scope(scope)
        for name, scope in scopes.items()
        if name and not is_own_module(name) and is_imported(scope)
    }


def _add_reads(steps: Steps, recording: Recording) -> None:
    """Add each value that was wrapped or guarded, and each import statement in its turn.

    So a reader runs an import only if all that the trace had read before it is the same.
    """
    values = guards = 0
    for module, names, level, scope, values_before, guards_before in recording.imports:
        _add_sources(
            steps, recording.values[values:values_before], recording.guards[guards:guards_before]
        )
        if level and not is_imported(scope):
            raise UncertainError("it has a relative import in code that is no module's")
        home = scope["__name__"] if level else None
        steps.add(-1, f"___import({module!r}, {names!r}, {level}, {home!r})")
        values, guards = values_before, guards_before
    _add_sources(steps, recording.values[values:], recording.guards[guards:])
    for attempt in recording.attempts:
        for source in sorted(attempt.guard_on_key_order, key=lambda each: each.name):
            steps.ask(steps.add_source(source), ("keys",))


def _add_sources(steps: Steps, values: list[Any], guards: list[Any]) -> None:
    for source, value in values:
        steps.add_value(source, value)
    for source, function in guards:
        kind, keywords = kind_of_guard(function)
        if kind not in AMBIENT:
            steps.ask(steps.add_source(source), question_of(kind, dict(keywords)))
            if "source_b" in keywords:
                steps.add_source(keywords["source_b"])


def _add_borrowed_globals(steps: Steps, frame: Frame, bytecode: CodeType | None) -> None:
    """Add the program's globals, such as `torch`, through which new bytecode reaches a module."""
    for name in bytecode.co_names if bytecode else ():
        if not name.startswith("__") and type(frame.globals.get(name)) is ModuleType:
            steps.add(-1, f"G[{name!r}]")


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


def _recipes(frame: Frame, recording: Recording, walk: Walk) -> Iterator[tuple[str, Recipe]]:
    """Yield the name and recipe of each global that the trace has installed."""
    for name, value in recording.installed.items():
        if name.startswith("__compiled_fn"):
            yield name, Recipe("graph")
        elif name.startswith("__resume_at"):
            yield name, _recipe_of_resume(frame, recording, value)
        elif name.startswith("__comprehension"):
            codes = (each for each in _parts_of(value) if type(each) is CodeType)
            yield name, Recipe("comprehension", next(e for e in codes if e.co_name == name))
        elif name.startswith("__builtins_dict"):
            yield name, Recipe("builtins")
        elif type(value) is ModuleType and sys.modules.get(value.__name__) is value:
            yield name, Recipe("named", f"{value.__name__}:")
        elif name.startswith("___module_") and type(value) in (type, BuiltinFunctionType):
            # Dynamo loads `iter`, `range` and `deque` as if they were modules.
            yield name, Recipe("named", f"{value.__module__}:{value.__qualname__}")
        elif name.startswith("___unnamed_scope"):
            yield name, Recipe("scope", _place_of_owner(walk, value))
        else:
            what = name.strip("_").rstrip("0123456789_c") or type(value).__name__
            raise UncertainError(f"its bytecode needs an object of this process ({what})")


def _recipe_of_resume(frame: Frame, recording: Recording, installed: Any) -> Recipe:
    """The arguments that make a resume function's code again, and how it is installed."""
    for code, *arguments in recording.resumes:
        made = ContinueExecutionCache.lookup(code, *arguments)
        if code is frame.code and any(made is each for each in _parts_of(installed)):
            return Recipe("resume", tuple(arguments))
    raise UncertainError("it has a graph break inside a call")


def _parts_of(installed: Any) -> list[Any]:
    """Where the code of a function that Dynamo has made may be: it installs that in three ways."""
    is_function = type(installed) is FunctionType
    return [installed.__code__, *cells_of(installed)] if is_function else [installed]


def _place_of_owner(walk: Walk, scope: dict[str, Any]) -> int:
    """The first step to a function with these globals, which belong to no imported module."""
    for place, value in enumerate(walk.values):
        if value is scope:
            break
        if type(value).__name__ in ("function", "method") and value.__globals__ is scope:
            return place
    raise UncertainError("it reads the globals of a function that no path leads to")
