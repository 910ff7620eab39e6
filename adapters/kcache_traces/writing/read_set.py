"""Makes the read set of a finished trace: the steps to each value, and what was found there."""

import sys
from collections.abc import Iterable, Iterator
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

import torch
from torch._dynamo.resume_execution import ContinueExecutionCache

from kcache_remote import UncertainError

from ..read_set import Frame, Reads, Recipe
from ..reads.looks import Looks, word
from ..reads.objects import cells_of, is_imported, is_scope, without_overrides
from ..reads.outlines import Outline, outline_of
from ..reads.questions import AMBIENT, question_of
from ..reads.tensors import Dynamic
from ..reads.walk import Sight, Walk
from .recording import Recording
from .steps import Steps, kind_of_guard
from .unguarded import cover_the_unguarded


@without_overrides()
def read_set_of(
    frame: Frame,
    recording: Recording,
    bytecode: CodeType | None,
    symbolic: Iterable[tuple[Any, Dynamic | bool]] = (),
) -> tuple[Reads, list[Any]]:
    """Walk all that a trace read, as a reader will. Returns the read set and each step's value.

    `symbolic` has the sources of the sizes and integers that the caller leaves to Dynamo's guards.
    What a reader could not check is left out, and the recording then has a `doubt`.
    """
    imports = {k: v for attempt in recording.attempts for k, v in attempt.import_sources.items()}
    texts = recording.texts.union(recording.probes, spelt_in(frame, recording))
    words = frozenset(map(word, texts))
    late = recording.outset.imported_since()
    looks = Looks(words, late, recording.outset)
    walk = Walk(frame.locals, frame.globals | recording.installed, looks)
    steps = Steps(walk)
    steps.add(-1, "G")
    steps.add(-1, "__load_module('builtins')")
    _add_reads(steps, recording)
    _add_borrowed_globals(steps, frame, bytecode)
    with recording.refusing_on_doubt():
        _note_symbols_and_marks(steps, walk, recording, symbolic)
    cover_the_unguarded(steps, walk, recording, frame.code)
    walk.forget()
    sights: list[Sight | None] = []
    for place, step in enumerate(steps.all):
        try:
            sights.append(walk.see(place, step))
        except UncertainError as doubt:
            sights.append(None)
            recording.refuse(str(doubt))
    relations = walk.relations(frame.closure)  # before the outlines, which a reader does not take
    distinct: dict[Outline | None, Outline | None] = {}  # so that equal ones are stored once
    outlines = [distinct.setdefault(e := outline_of(v, walk.looks), e) for v in walk.values]
    installed: dict[str, Recipe] = {}
    for name, value in recording.installed.items():
        with recording.refusing_on_doubt():
            installed[name] = _recipe_of(name, value, frame, recording, walk)
    reads = Reads(steps.all, sights, outlines, words, late, imports, installed, relations)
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


def _add_reads(steps: Steps, recording: Recording) -> None:
    """Add each value that was wrapped or guarded, and each import statement in its turn.

    So a reader runs an import only if all that the trace had read before it is the same.
    """
    values = guards = 0
    for module, names, level, scope, values_before, guards_before in recording.imports:
        _add_sources(steps, recording, slice(values, values_before), slice(guards, guards_before))
        with recording.refusing_on_doubt():
            if level and not is_imported(scope):
                raise UncertainError("it has a relative import in code that is no module's")
            home = scope["__name__"] if level else None
            steps.add(-1, f"___import({module!r}, {names!r}, {level}, {home!r})")
        values, guards = values_before, guards_before
    _add_sources(steps, recording, slice(values, None), slice(guards, None))
    for attempt in recording.attempts:
        for source in sorted(attempt.guard_on_key_order, key=lambda each: each.name):
            with recording.refusing_on_doubt():
                steps.ask(steps.add_source(source), ("keys",))


def _add_sources(steps: Steps, recording: Recording, values: slice, guards: slice) -> None:
    for source, value in recording.values[values]:
        with recording.refusing_on_doubt():
            steps.add_value(source, value)
    for source, function in recording.guards[guards]:
        with recording.refusing_on_doubt():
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


def _note_symbols_and_marks(
    steps: Steps, walk: Walk, recording: Recording, symbolic: Iterable[tuple[Any, Dynamic | bool]]
) -> None:
    """Note which sizes and integers are symbols, and which tensors the trace has marked."""
    masks: dict[int, Dynamic] = {}
    for source, mask in symbolic:
        place = steps.add_source(source)
        if isinstance(mask, Dynamic):
            masks[id(walk.values[place])] = mask
        else:
            steps.change(place, dynamic=mask)
    for place, value in enumerate(walk.values):
        if issubclass(type(value), torch.Tensor):
            found = masks.get(id(value))
            dynamic = found if found and any((*found.sizes, *found.strides)) else False
            steps.change(place, dynamic=dynamic, is_marked=id(value) in recording.marked)


def _recipe_of(name: str, value: Any, frame: Frame, recording: Recording, walk: Walk) -> Recipe:
    """The recipe of a global that the trace has installed. Raises `UncertainError`."""
    if name.startswith("__compiled_fn"):
        return Recipe("graph")
    if name.startswith("__resume_at"):
        return _recipe_of_resume(frame, recording, value)
    if name.startswith("__comprehension"):
        codes = (each for each in _parts_of(value) if type(each) is CodeType)
        return Recipe("comprehension", next(each for each in codes if each.co_name == name))
    if name.startswith("__builtins_dict"):
        return Recipe("builtins")
    if type(value) is ModuleType and sys.modules.get(value.__name__) is value:
        return Recipe("named", f"{value.__name__}:")
    # Dynamo loads `iter`, `range` and `deque` as if they were modules.
    is_builtin = name.startswith("___module_") and type(value) in (type, BuiltinFunctionType)
    if is_builtin or name.startswith("__subclass_"):
        return Recipe("named", f"{value.__module__}:{value.__qualname__}")
    if name.startswith("___unnamed_scope"):
        return Recipe("scope", _place_of_owner(walk, value))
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
