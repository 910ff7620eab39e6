"""The values that Dynamo read as it traced a model, and how to read them again without a trace.

vLLM drops Dynamo's guards, and so loads an artifact whatever the model's attributes have become.
Here the source of each value is kept, and a pod loads the artifact only if it finds equal values.
"""

import builtins
import functools
import inspect
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import torch
from torch._dynamo.guards import _get_closure_vars
from torch._dynamo.source import (
    GlobalSource,
    LocalSource,
    NNModuleSource,
    is_from_skip_guard_source,
)
from torch._guards import ChainedSource

from kcache_remote import Fingerprint, UncertainError

from .captures import ConstantCall, Trace
from .files import is_keyed_whole
from .looks import is_literal, spelt_out

Step = tuple[int, str]
"""The place of an earlier step, or -1, and an expression with `{0}` for that step's value."""

# What a guard compares, where that is more than the value's look.
_QUESTIONS = {
    "SEQUENCE_LENGTH": "len({0})",
    "EMPTY_NN_MODULE_HOOKS_DICT": "len({0})",
    "DICT_KEYS_MATCH": "list({0})",
    "MAPPING_KEYS_CHECK": "list({0})",
    "DICT_VERSION": "list({0}.items())",
    "EQUALS_MATCH": "___spelt_out({0})",
    "CONSTANT_MATCH": "___spelt_out({0})",
    "CONSTANT_SUBCLASS_MATCH": "___spelt_out({0})",
    "DISPATCH_KEY_SET_MATCH": "___spelt_out({0})",
    "ID_MATCH": "___spelt_out({0})",
}
# The guards that compare no more than the look, or that say themselves what they ask.
_PLAIN_GUARDS = {
    *("BOOL_MATCH", "BUILTIN_MATCH", "CLASS_MATCH", "CLOSURE_MATCH", "DUPLICATE_INPUT"),
    *("FAKE_SCRIPT_TYPE_MATCH", "FUNCTION_MATCH", "MODULE_MATCH", "NN_MODULE"),
    *("NONE_MATCH", "NOT_NONE_MATCH", "TENSOR_MATCH", "TYPE_MATCH", "WEAKREF_ALIVE"),
    *("DICT_CONTAINS", "DICT_NOT_CONTAINS", "HASATTR", "NOT_PRESENT_IN_GENERIC_DICT"),
    *("SET_CONTAINS", "SET_NOT_CONTAINS"),
}
_GLOBAL_HOOKS = "bool(__load_module('torch.nn.modules.module')._has_any_global_hook())"
_GLOBAL = re.compile(r"\bG\['(\w+)'\]")
_SPELLINGS = (
    (r"\b[LG]\['(\w+)'\]", r"\1"),
    (r"\._(?:modules|parameters|buffers)\['(\w+)'\]", r".\1"),
    (r"^vars\((.*)\)\['(\w+)'\]$", r"\1.\2"),
    (r"^sorted\(vars\((.*)\)\.keys\(\) & .*", r"dir(\1)"),
    (r"__load_module\('([\w.]+)'\)", r"\1"),
)


class _Failed:
    """The value of a step that leads nowhere."""


def steps_of(trace: Trace) -> tuple[list[Step], int]:
    """List the steps to all that a trace read, and count the first ones, which guards ask."""
    traced = trace.capture.graph_capture_output
    graph, imports = traced.output_graph, traced.import_sources
    places: dict[Step, int] = {}

    def place_of(step: Step) -> int:
        return places.setdefault(step, len(places))

    def in_any_process(name: re.Match[str]) -> str:
        if name[1] in imports:
            return f"__load_module({imports[name[1]]!r})"
        if name[1].startswith("___unnamed_scope"):  # of generated code, such as a dataclass's
            return "___nothing"
        return "___builtins" if name[1].startswith("__builtins_dict__") else name[0]

    @functools.cache
    def place_of_source(source: Any) -> int:
        parent = place_of_source(source.base) if isinstance(source, ChainedSource) else -1
        return place_of((parent, _GLOBAL.sub(in_any_process, source._name_template)))

    def add(asked: Iterable[tuple[Any, str]]) -> None:
        for source, question in sorted(asked, key=lambda each: (each[0].name, each[1])):
            place = place_of_source(source)
            if question:
                place_of((place, question))

    # Guards without a name are on modes and on sizes, which the key holds.
    add(_asked(guard) for guard in graph.guards if guard.name)
    guarded = len(places)
    others = [_asked(g) for g in trace.guards if is_from_skip_guard_source(g.originating_source)]
    others += [(source, "list({0})") for source in graph.guard_on_key_order]
    others += [(source, _has(name)) for source, name in trace.absent]
    others += [(source, "") for source in trace.sources]
    add(each for each in others if _is_the_program_s(each[0], imports))
    place_of((-1, _GLOBAL_HOOKS))
    return list(places), guarded


def _is_the_program_s(source: Any, imports: Mapping[str, str]) -> bool:
    """Whether a source starts at an argument or a global, and not at something that Dynamo made."""
    while isinstance(source, ChainedSource):
        source = source.base
    if type(source) is GlobalSource:
        return source.global_name in imports or not source.global_name.startswith("__")
    return type(source) is LocalSource


def steps_to_results(
    values: Sequence[Any], calls: Iterable[ConstantCall]
) -> tuple[list[Step], str]:
    """The steps that make these calls again, and the doubt that is left if one cannot be made."""
    places = {id(each): place for place, each in reversed(list(enumerate(values)))}
    steps, doubt = list[Step](), ""
    for function, args, kwargs, result in calls:
        if id(function) in places and is_literal((args, kwargs, result)):
            listed = [*map(_literal, args), *(f"{k}={_literal(v)}" for k, v in kwargs.items())]
            steps.append((places[id(function)], f"___spelt_out({{0}}({', '.join(listed)}))"))
        elif not is_keyed_whole(function.__module__):
            doubt = f"only a trace can tell the result of `{function.__name__}`"
    return list(dict.fromkeys(steps)), doubt


def check_all_understood(guards: Iterable[Any]) -> None:
    """Raise `UncertainError` if a guard compares something that the steps would not show."""
    for guard in guards:
        if guard.name and _kind_of(guard) not in _PLAIN_GUARDS | _QUESTIONS.keys():
            raise UncertainError(f"only a trace can check `{_as_written(guard.name)}`")


def steps_to_constants(values: Sequence[Any], code: CodeType) -> list[Step]:
    """The steps from these values to each attribute whose text is a constant of compiled code.

    Dynamo puts a layer's name there with no guard, when that is only used to make a `LayerName`.
    """
    texts = {each for each in code.co_consts if type(each) is str}
    owners = {id(each): place for place, each in enumerate(values) if _has_attributes(each)}
    return [
        (place, f"vars({{0}})[{_literal(name)}]")
        for place in owners.values()
        for name, value in vars(values[place]).items()
        if type(value) is str and value in texts and not name.startswith("__")
    ]


def steps_to_optional_globals(values: Sequence[Any], codes: Iterable[CodeType]) -> list[Step]:
    """The steps that ask each outside module which of the texts in this code it has as names.

    Dynamo has no guard for `hasattr` of a module, nor for `getattr` with a default.
    """
    texts = {each for code in codes for each in code.co_consts if type(each) is str}
    names = _literal(sorted(filter(str.isidentifier, texts)))
    modules = {each: place for place, each in enumerate(values) if isinstance(each, ModuleType)}
    return [
        (place, f"sorted(vars({{0}}).keys() & {names})")
        for module, place in modules.items()
        if not is_keyed_whole(module.__name__)
    ]


def steps_to_attribute_names(values: Sequence[Any], codes: Iterable[CodeType]) -> list[Step]:
    """The steps that list each object's attributes, if code other than PyTorch's may count them.

    Dynamo has no guard for the length of a `__dict__`.
    """
    users = (code.co_filename for code in codes if {"__dict__", "vars"} & {*code.co_names})
    if all(Path(each).is_relative_to(torch.__path__[0]) for each in users):
        return []
    owners = {id(each): place for place, each in enumerate(values) if _has_attributes(each)}
    places = (place for place in owners.values() if not isinstance(values[place], ModuleType))
    return [(place, "sorted(vars({0}))") for place in places]


def _has_attributes(value: Any) -> bool:
    return bool(type(value).__dictoffset__) and not isinstance(value, type | FunctionType)


def _kind_of(guard: Any) -> str:
    return str(getattr(guard.create_fn, "func", guard.create_fn).__name__)


def _asked(guard: Any) -> tuple[Any, str]:
    """The source that a guard is on, and an expression for what it asks beyond that one's look."""
    source, kind = guard.originating_source, _kind_of(guard)
    arguments = getattr(guard.create_fn, "keywords", {})
    if kind == "NOT_PRESENT_IN_GENERIC_DICT":
        return source, f"{_literal(arguments['attr'])} in vars({{0}})"
    if "attr" in arguments:
        return source, _has(arguments["attr"])
    if kind == "HASATTR":  # older releases put it on the attribute, even if that is absent
        source = source.base if isinstance(source, NNModuleSource) else source
        return source.base, _has(getattr(source, "member", "__code__"))
    if "key" in arguments:
        is_plain = is_literal(arguments["key"])
        return source, f"{_literal(arguments['key'])} in {{0}}" if is_plain else "list({0})"
    return source, _QUESTIONS.get(kind, "")


def _has(attribute: str) -> str:
    return f"hasattr({{0}}, {_literal(attribute)})"


def _literal(value: Any) -> str:
    return repr(value).replace("{", "{{").replace("}", "}}")


def variables_of(model: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of a call of the model's `forward`, by name."""
    forward = model.forward.__func__
    bound = inspect.signature(forward, follow_wrapped=False).bind(model, *args, **kwargs)
    bound.apply_defaults()
    return dict(bound.arguments)


def follow(steps: Sequence[Step], forward: FunctionType, arguments: Mapping[str, Any]) -> list[Any]:
    """Take the steps from a function's arguments and globals. Some may lead nowhere."""
    variables = {**dict(Fingerprint().resolve(forward, ())), **arguments}
    names = {**_get_closure_vars(), "L": variables, "G": forward.__globals__}
    names |= {"___builtins": vars(builtins), "___nothing": None, "___spelt_out": spelt_out}
    # Layers repeat a few expressions thousands of times, so each is compiled once.
    compiled = functools.cache(lambda expression: eval(f"lambda _: {expression}", names))
    values: list[Any] = []
    for parent, template in steps:
        try:
            is_root = parent < 0
            function = compiled(template if is_root else template.format("_"))
            values.append(function(None if is_root else values[parent]))
        except Exception:
            values.append(_Failed())
    return values


def name_of(steps: Sequence[Step], place: int) -> str:
    """A step's whole expression, as the program would write it: `self.layers.0.eps`."""

    def expression(parent: int, template: str) -> str:
        template = re.sub(r"^___spelt_out\((.*)\)$", r"\1", template)
        return template if parent < 0 else template.format(expression(*steps[parent]))

    return _as_written(expression(*steps[place]))


def _as_written(name: str) -> str:
    for pattern, replacement in _SPELLINGS:
        name = re.sub(pattern, replacement, name)
    return name


def check_all_read(steps: Sequence[Step], values: Sequence[Any]) -> None:
    """Raise `UncertainError` if one of the steps has failed right after the trace."""
    for place, value in enumerate(values):
        if type(value) is _Failed and not name_of(steps, place).startswith("___nothing"):
            raise UncertainError(f"only a trace can read `{name_of(steps, place)}`")
