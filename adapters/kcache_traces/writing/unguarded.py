"""Adds to a read set what Dynamo has used with no source, or refuses the frame."""

import enum
import importlib.util
import inspect
import re
from types import CodeType, FunctionType, ModuleType
from typing import Any

import torch

from kcache_inductor.api import is_custom_op, is_own_module
from kcache_remote import UncertainError
from kcache_triton.api import function_label

from ..reads.looks import is_kernel
from ..reads.objects import IMMUTABLE, OPS, PLAIN, is_opaque, name_of, native_bases
from ..reads.questions import result_of
from ..reads.walk import Walk
from .orders import cover_orders
from .recording import Folded, Recording
from .steps import Steps

_LOOKUPS = ("__getattribute__", "__getattr__")
_COMPARISONS = ("__hash__", "__eq__")
# A reader compares only whether `find_spec` finds a module, since the rest holds its paths.
_OF_A_SPEC = {"origin", "cached", "has_location", "submodule_search_locations"}
_OF_A_SPEC |= {"loader", "loader_state"}
_FIELD_WITH_AN_ATTRIBUTE = re.compile(r"\{[\w\[\]]*\.\w[^{}]*\}")


def cover_the_unguarded(steps: Steps, walk: Walk, recording: Recording, root: CodeType) -> None:
    """Make sure that a step depends on each class, function, object and call that the trace used.

    The recording is refused for one that no step can reach.
    """
    names = recording.texts.union(*(code.co_names for code in recording.traced_codes(root)))
    for call in recording.folded:
        with recording.refusing_on_doubt():
            _cover_folded_call(steps, call, names)
    for callee in recording.outside:
        with recording.refusing_on_doubt():
            _cover_outside_code(steps, walk, callee)
    with recording.refusing_on_doubt():
        _refuse_formats(recording, names)
        _cover_special_cases(steps, recording)
        _cover_cached_lookups(steps, walk, recording)
        cover_orders(steps, recording, names)
    for place, step in enumerate(steps.all):  # which shows what the digests take in
        with recording.refusing_on_doubt():
            walk.see(place, step)
    with recording.refusing_on_doubt():
        _cover_classes(steps, walk, recording)
        _cover_functions(steps, walk, recording, root)
        _cover_objects(steps, walk, recording)
    for code, owner, name in recording.ran.values():
        with recording.refusing_on_doubt():
            _cover_real_run(steps, walk, recording, code, owner, name)


def _cover_folded_call(steps: Steps, call: Folded, names: set[str]) -> None:
    """Have the reader repeat a call, such as `dist.get_rank()`, that became a constant."""
    function, arguments, keywords, result = call
    if function is importlib.util.find_spec and result == "True" and names & _OF_A_SPEC:
        raise UncertainError("it reads where or how a module is installed")
    place = steps.find(function)
    if place is None or result_of(function, arguments, keywords) != result:
        raise UncertainError(f"its call of {function.__name__} cannot be repeated")
    steps.ask(place, ("call", arguments, keywords))


def _cover_outside_code(steps: Steps, walk: Walk, callee: Any) -> None:
    """Have the reader digest code that the graph names. The look of an op or a kernel does."""
    if is_kernel(callee):
        is_covered = any(is_kernel(v) and _inmost(v) is _inmost(callee) for v in walk.values)
    elif is_custom_op(callee):
        namespace, name = str(callee).split(".")[:2]
        place = steps.add(steps.add(-1, f"torch.ops.{namespace}"), f"{{0}}.{name}")
        is_covered = is_custom_op(walk.values[place])
    elif (found := steps.find(callee)) is not None:
        steps.ask(found, ("code",))
        is_covered = True
    else:
        is_covered = False
    if not is_covered:
        label = getattr(callee, "__name__", type(callee).__name__)
        raise UncertainError(f"its graph calls {label}, which no path leads to")


def _inmost(kernel: Any) -> Any:
    """The Python function inside a Triton kernel and its decorators."""
    return _inmost(kernel.fn) if is_kernel(kernel) else kernel


def _refuse_formats(recording: Recording, names: set[str]) -> None:
    """Refuse a text for which Python itself has read the attributes of an object."""
    formats = recording.texts if names & {"format", "format_map"} else ()
    if any(map(_FIELD_WITH_AN_ATTRIBUTE.search, formats)):
        raise UncertainError("it has a format whose fields read attributes")
    if any("<module '" in text for text in recording.texts):
        raise UncertainError("it prints a module")


def _cover_special_cases(steps: Steps, recording: Recording) -> None:
    """Compare the fields of an object, such as a `nullcontext`, that Dynamo takes apart itself."""
    for source, value in recording.values:
        kind = type(value)
        if id(value) in recording.ordinary or native_bases(kind) or is_kernel(value):
            continue
        if not issubclass(kind, (torch.nn.Module, torch.library.CustomOpDef, *OPS)):
            steps.ask(steps.add_source(source), ("fields",))


def _cover_cached_lookups(steps: Steps, walk: Walk, recording: Recording) -> None:
    """Add what a module's `__getattr__` may have given from its cache, which runs no code."""
    modules = {each: place for place, each in enumerate(walk.values) if type(each) is ModuleType}
    for module, place in modules.items():
        if hasattr(vars(module).get("__getattr__"), "cache_info"):
            for name in sorted(filter(str.isidentifier, recording.texts - vars(module).keys())):
                if hasattr(module, name):
                    steps.add(place, f"{{0}}.{name}")


def _cover_classes(steps: Steps, walk: Walk, recording: Recording) -> None:
    for kind in recording.classes.values():
        if id(kind) in walk.looks.digests.classes or kind.__flags__ & IMMUTABLE:
            continue
        if steps.find(kind) is not None:
            walk.looks.of(kind)
        elif not is_own_module(kind.__module__):
            raise UncertainError(f"it uses the class {kind.__name__}, which no path leads to")


def _cover_functions(steps: Steps, walk: Walk, recording: Recording, root: CodeType) -> None:
    """Of a function with no source, Dynamo also reads the closure with none."""
    digests = walk.looks.digests
    nested = {id(constant) for code in recording.traced_codes(root) for constant in code.co_consts}
    for code, function, has_source, scope in recording.inlined:
        if function is None:
            if id(code) in nested or steps.has(code):
                continue
        elif id(function) in digests.followed or (has_source and digests.knows(function)):
            continue
        if function and (place := steps.find(function)) is not None:
            if has_source:
                digests.of_function(function)
            else:
                steps.ask(place, ("closure",))
                digests.of(function)
        elif not is_own_module(scope.get("__name__")):
            raise UncertainError(f"it calls {function_label(code)}, which no path leads to")


def _cover_objects(steps: Steps, walk: Walk, recording: Recording) -> None:
    """An object with no source must be in a digest by value, unless the trace has just made it."""
    digests = walk.looks.digests
    for value in recording.sourceless:
        kind = type(value)
        if kind in PLAIN or id(value) in digests.followed or issubclass(kind, type | enum.Enum):
            continue
        if kind is FunctionType:  # which counts once it is inlined, or called by the graph
            continue
        is_the_programs = not is_own_module(kind.__module__) or issubclass(kind, torch.Tensor)
        if is_the_programs or id(value) in digests.cut_off or steps.has(value):
            place = steps.find(value)
            if place is not None:
                steps.ask(place, ("closure",))
                digests.of(value)
            if id(value) in digests.cut_off - digests.followed or place is None:
                raise UncertainError(f"it reads a {name_of(kind)} that no path leads to")


def _cover_real_run(
    steps: Steps, walk: Walk, recording: Recording, code: CodeType, owner: Any, name: str | None
) -> None:
    """Accept the program's code that ran for real if it only served Dynamo to look at an object."""
    method, place = code.co_name, steps.find(owner) if steps.has(owner) else None
    if method in _LOOKUPS and name and place is not None:
        if type(owner) is ModuleType and name.isidentifier():  # so that `explain` names it
            steps.add(place, f"{{0}}.{name}")
            return
        steps.ask(place, ("attribute", name))
    elif place is not None and _is_getter(code, owner):  # as torch 2.11 does under `super()`
        template = f"object.__getattribute__({{0}}, {method!r})"
        if not steps.leads_from(owner, template):
            steps.ask(steps.add(place, template), ("closure",))
    elif is_opaque(owner) and (of_class := steps.find(type(owner))) is not None:
        steps.ask(of_class, ("code",))  # Dynamo makes and compares such objects for real
    elif method == "__torch_function__" and id(owner) in walk.looks.digests.classes:
        _cover_override(steps, owner)
    elif method in _COMPARISONS and id(type(owner)) in walk.looks.digests.classes:
        pass
    elif method != "__repr__" or any(repr(owner) in text for text in recording.texts):
        raise UncertainError(f"{function_label(code)} ran while it was traced")


def _cover_override(steps: Steps, kind: type) -> None:
    """Have the reader digest the code through which Dynamo looks at a subclass of tensors."""
    if (place := steps.find(kind)) is None:
        raise UncertainError(f"it uses the class {kind.__name__}, which no path leads to")
    steps.ask(steps.add(place, "{0}.__torch_function__.__func__"), ("code",))


def _is_getter(code: CodeType, owner: Any) -> bool:
    """Whether this is the code of the property that the owner has under the code's name."""
    member = inspect.getattr_static(type(owner), code.co_name, None)
    return type(member) is property and getattr(member.fget, "__code__", None) is code
