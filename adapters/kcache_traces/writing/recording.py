"""Notes what Dynamo reads and does while it traces one frame, in all of its attempts.

At a graph break Dynamo starts again. What the abandoned attempt read has decided where the break
is, so it counts as well.
"""

import functools
import inspect
import os
import pkgutil
import re
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import CodeType, FrameType, FunctionType
from typing import Any, NamedTuple

import torch
from torch._dynamo.source import ConstantSource, SyntheticLocalSource
from torch._dynamo.variables import PythonModuleVariable
from torch._dynamo.variables.torch import constant_fold_functions
from torch._guards import ChainedSource

from kcache_inductor.api import Calls
from kcache_remote import Call, UncertainError

from ..needs import OBSERVED, SINCE
from ..reads.looks import Outset, probe
from ..reads.objects import PLAIN, is_literal, is_opaque
from ..reads.questions import result_of
from .real_runs import RealRun, collections_noted, is_the_programs, real_run_of
from .watch import Watch

# Dynamo has stand-ins for some functions of these modules, but calls the real ones on constants.
_WITH_STATE = ("sys", "_io", "optree._C")
_GROUPS = "torch.distributed.distributed_c10d"
_SEARCHES = ("find_spec", "version")
_ASKS_FOR_STATE = re.compile(r"^_?(get|is_)|(enabled|available|allowed|encoding)$")


class Inlined(NamedTuple):
    """A call that Dynamo has followed."""

    code: CodeType
    function: FunctionType | None
    """None for a function that the traced code has made itself."""
    has_source: bool
    scope: dict[str, Any]


class Folded(NamedTuple):
    """A call whose result Dynamo takes for a constant."""

    function: Any
    arguments: tuple[Any, ...]
    keywords: tuple[tuple[str, Any], ...]
    result: str
    """What it gave during the trace."""


class Import(NamedTuple):
    """An import statement, which Dynamo runs as it traces and leaves out of the new bytecode."""

    module: str
    names: tuple[str, ...]
    level: int
    scope: dict[str, Any]
    values_before: int
    guards_before: int


@dataclass(eq=False)
class Recording:
    """What one frame's trace has read, called, imported and installed."""

    patches: Collection[CodeType] = ()
    """The outside code that may run as a part of Dynamo. What it calls may not."""
    outset: Outset = field(default_factory=Outset.now)
    values: list[tuple[Any, Any]] = field(default_factory=list)
    """Each source that Dynamo has wrapped a value from, with that value."""
    guards: list[tuple[Any, Any]] = field(default_factory=list)
    """The source and function of each guard that was made, even if it was then thrown away."""
    sourceless: list[Any] = field(default_factory=list)
    classes: dict[int, type] = field(default_factory=dict)
    ordinary: dict[int, Any] = field(default_factory=dict)
    """The objects for which Dynamo has no special case. It reads their attributes by sources."""
    texts: set[str] = field(default_factory=set)
    probes: set[str] = field(default_factory=set)
    """Each `probe` of a module. Dynamo has no guard for those."""
    listed: list[Any] = field(default_factory=list)
    """Dynamo's variables for the sets that the trace has gone through, among others."""
    inlined: list[Inlined] = field(default_factory=list)
    folded: list[Folded] = field(default_factory=list)
    ran: dict[tuple[int, int, Any], RealRun] = field(default_factory=dict)
    imports: list[Import] = field(default_factory=list)
    marked: dict[int, Any] = field(default_factory=dict)
    """The tensors that the trace has marked as static inputs."""
    installed: dict[str, Any] = field(default_factory=dict)
    results: set[str] = field(default_factory=set)
    """The globals in which Dynamo has left the results of constant functions."""
    resumes: list[tuple[Any, ...]] = field(default_factory=list)
    """The arguments with which each function that resumes after a graph break was made."""
    attempts: list[Any] = field(default_factory=list)
    """The `OutputGraph` of each attempt."""
    outside: list[Any] = field(default_factory=list)
    """The custom ops, functions and Triton kernels that count by all the code behind them."""
    numbers: set[int] = field(default_factory=set)
    """The integers among the arguments of its graphs' nodes."""
    watch: Watch = field(default_factory=lambda: Watch(_is_wanted))
    doubt: str = ""
    """Why no other process can check the trace, if that is known already."""

    def traced_codes(self, root: CodeType) -> list[CodeType]:
        """The frame's own code and all that was inlined into it, each once."""
        codes = (root, *(each.code for each in self.inlined))
        return list({id(each): each for each in codes}.values())

    def refuse(self, reason: str) -> None:
        """Keep what the trace makes from being shared. The first reason stays."""
        self.doubt = self.doubt or reason

    @contextmanager
    def refusing_on_doubt(self) -> Iterator[None]:
        """If the block raises `UncertainError`, refuse for that reason and go on."""
        try:
            yield
        except UncertainError as doubt:
            self.refuse(str(doubt))

    def watch_attempts(self, call: Call) -> Any:
        """Run Dynamo's `compile_frame`, and observe it."""
        try:
            if self.attempts:
                raise UncertainError("another function is compiled while it is traced")
            self.watch.start(self.observe)
        except UncertainError as doubt:
            self.refuse(str(doubt))
            return call.proceed()
        try:
            with collections_noted():
                return call.proceed()
        finally:
            self.watch.stop()
            if self.watch.was_displaced:
                self.refuse("a debugger took over while it was traced")

    def run_node(self, call: Call) -> Any:
        """Run `get_fake_value` unobserved. The outside code that it runs is in the graph."""
        with self.watch.paused():
            self._note_node(call["node"], result := call.proceed())
            return result

    def run_constant(self, call: Call) -> Any:
        """Run `invoke_and_store_as_constant`, so that each reader calls its function again."""
        scope = call["tx"].output.global_scope
        before = set(scope)
        result = call.proceed(fn=functools.partial(self._call_constant, call["fn"]))
        self.results |= scope.keys() - before
        return result

    def _call_constant(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        with self.watch.paused():
            others = [each for each in (*args, *kwargs.values()) if not is_literal(each)]
            result = function(*args, **kwargs)
            if not (all(map(is_opaque, others)) and (type(result) in PLAIN or is_literal(result))):
                self.refuse(f"only a trace can tell the result of `{function.__name__}`")
            elif others:  # which the trace has made of what it read, so the code decides the rest
                self.outside.append(function)
            else:
                self.folded.append(Folded(function, args, tuple(kwargs.items()), repr(result)))
        return result

    def note_graph(self, module: Any, calls: Calls) -> None:
        """Note what a graph calls and holds, before a back end changes it."""
        if calls.holds_objects:
            self.refuse("its graph holds a tensor or another object")
        self.outside += calls.outside
        leaves: list[Any] = []
        for node in (node for each in module.modules() for node in each.graph.nodes):
            torch.fx.node.map_aggregate((node.args, node.kwargs), leaves.append)
        self.numbers |= {each for each in leaves if type(each) is int}

    def observe(self, frame: FrameType) -> None:
        """Note a function that is starting: one of Dynamo's, or the program's."""
        try:
            if (note := _observers().get(id(frame.f_code))) is None:
                self._note_real_run(frame)
            elif not (note is Recording.note_constant and _lists_the_process(frame)):
                note(self, frame.f_locals)
            if note is Recording.note_exception and frame.f_back:  # it may be a failed lookup
                self.note_probe(frame.f_back.f_locals)
        except UncertainError as doubt:
            self.refuse(str(doubt))
        except Exception as error:  # which would otherwise be raised inside Dynamo
            self.refuse(f"its trace could not be followed ({type(error).__name__})")

    def _note_real_run(self, frame: FrameType) -> None:
        if run := real_run_of(frame, self.patches):
            self.ran[id(run.code), id(run.owner), run.name] = run

    def note_attempt(self, arguments: dict[str, Any]) -> None:
        self.attempts.append(arguments["self"])

    def note_import(self, arguments: dict[str, Any]) -> None:
        tracer = arguments["self"]
        level, names = (each.as_python_constant() for each in tracer.stack[-2:])
        statement = arguments["inst"].argval, names or (), level, tracer.f_globals
        self.imports.append(Import(*statement, len(self.values), len(self.guards)))

    def note_value(self, arguments: dict[str, Any]) -> None:
        if not _is_made(source := arguments["self"].source):
            self.values.append((source, arguments["value"]))
        self.note_constant(arguments)

    def note_sourceless(self, arguments: dict[str, Any]) -> None:
        self.sourceless.append(arguments["value"])
        self.note_constant(arguments)

    def note_constant(self, arguments: dict[str, Any]) -> None:
        if type(value := arguments["value"]) in (str, bytes):
            self.texts.add(value if type(value) is str else value.decode(errors="replace"))

    def note_guard(self, arguments: dict[str, Any]) -> None:
        if not _is_made(source := arguments["originating_source"]):
            self.guards.append((source, arguments["create_fn"]))

    def note_class(self, arguments: dict[str, Any]) -> None:
        self.classes[id(arguments["value"])] = arguments["value"]

    def note_object(self, arguments: dict[str, Any]) -> None:
        self.classes[id(type(arguments["value"]))] = type(arguments["value"])
        self.ordinary[id(arguments["value"])] = arguments["value"]

    def note_inlining(self, arguments: dict[str, Any]) -> None:
        code, variable = arguments["code"], arguments["funcvar"]
        scope, has_source = variable.get_globals(), variable.source is not None
        while inner := vars(variable).get("vt") or vars(variable).get("im_func"):
            variable = inner.unwrap()  # that of a generator's function, or of a method's
        function = vars(variable).get("fn")
        is_real = type(function) is FunctionType and function.__code__ is code
        self.inlined.append(Inlined(code, function if is_real else None, has_source, scope))

    def note_call(self, arguments: dict[str, Any]) -> None:
        function = arguments["self"].value
        home = getattr(function, "__module__", None) if type(function) is FunctionType else None
        # Dynamo breaks the graph at the others of importlib's.
        is_search = str(home).startswith("importlib") and function.__name__ in _SEARCHES
        is_about_groups = home == _GROUPS and function.__name__.startswith(("_get", "_resolve"))
        if is_search or is_about_groups or id(function) in _folded():
            self._note_folded(function, arguments["args"], arguments["kwargs"])

    def note_polyfill(self, arguments: dict[str, Any]) -> None:
        function = arguments["self"].fn
        # Under `inspect.signature`, the limit of recursion only bounds a loop. A compile raises it.
        if arguments["tx"].f_code is inspect.unwrap.__code__:
            return
        if getattr(function, "__module__", None) in _WITH_STATE:
            if function.__name__.startswith("set"):
                self.refuse(f"it calls {function.__name__}, which only a trace would run")
            elif _ASKS_FOR_STATE.search(function.__name__):
                self._note_folded(function, arguments["args"], arguments["kwargs"])

    def _note_folded(self, function: Any, args: Any, kwargs: Any) -> None:
        """Note a call that is given Dynamo's variables, if they are all constants."""
        if all(each.is_python_constant() for each in (*args, *kwargs.values())):
            keywords = {name: each.as_python_constant() for name, each in kwargs.items()}
            self._fold(function, [each.as_python_constant() for each in args], keywords)

    def _fold(self, function: Any, args: Any, kwargs: Any) -> None:
        call = function, tuple(args), tuple(kwargs.items())
        if PLAIN.issuperset(map(type, (*args, *kwargs.values()))):
            self.folded.append(Folded(*call, result_of(*call)))
        else:
            self.refuse(f"its call of {function.__name__} cannot be repeated")

    def _note_node(self, node: Any, result: Any) -> None:
        """Note a node that has run on fake tensors, if it only asks for a switch of PyTorch's."""
        is_asking = _ASKS_FOR_STATE.search(getattr(node.target, "__name__", ""))
        if is_asking and not node.all_input_nodes and type(result) in (bool, int, list):
            self._fold(node.target, node.args, node.kwargs)

    def note_exception(self, arguments: dict[str, Any]) -> None:
        if arguments["exc_type"] is LookupError:  # Python cannot list the codecs that it has
            self.refuse("it looks for a codec or another value that is not registered")

    def note_probe(self, arguments: dict[str, Any]) -> None:
        if type(arguments.get("self")) is PythonModuleVariable:
            self.probes.add(probe(arguments["self"].value.__name__, arguments.get("name", "")))

    def note_listing(self, arguments: dict[str, Any]) -> None:
        self.listed.append(arguments["self"])

    def note_extension(self, arguments: dict[str, Any]) -> None:
        self.listed += arguments["args"]

    def note_mark(self, arguments: dict[str, Any]) -> None:
        self.marked[id(arguments["value"])] = arguments["value"]

    def note_global(self, arguments: dict[str, Any]) -> None:
        self.installed[arguments["name"]] = arguments["value"]

    def note_resume(self, arguments: dict[str, Any]) -> None:
        place = (arguments[name] for name in ("code", "lineno", "init_offset"))
        self.resumes.append((*place, *arguments["key"]))


@functools.cache
def _observers() -> dict[int, Callable[[Recording, dict[str, Any]], None]]:
    """By the id of its code, what to note when one of Dynamo's functions starts."""
    targets = (each for each in OBSERVED if torch.__version__ >= SINCE.get(each, "0"))
    functions = {target: inspect.unwrap(pkgutil.resolve_name(target)) for target in targets}
    return {
        id(function.__code__): getattr(Recording, f"note_{OBSERVED[target][0]}")
        for target, function in functions.items()
    }


@functools.cache
def _folded() -> set[int]:
    """The ids of PyTorch's functions that Dynamo calls as it traces, if their arguments allow."""
    return set(map(id, constant_fold_functions))


def _is_made(source: Any) -> bool:
    """Whether a source starts at the result of a call that the trace made, and not at a read.

    That is a constant function's result, or an input that the new bytecode makes for the graph.
    """
    while isinstance(source, ChainedSource):
        source = source.base
    return type(source) in (ConstantSource, SyntheticLocalSource)


def _lists_the_process(frame: FrameType) -> bool:
    """Whether a constant is being made for one of the keys of `os.environ` or `sys.modules`.

    Dynamo wraps them all when the program asks for one, and the others differ between hosts.
    """
    caller = frame.f_back and frame.f_back.f_back
    if caller is None or caller.f_code.co_name != "build_key_value":
        return False
    while caller and caller.f_code.co_name != "_wrap":
        caller = caller.f_back
    mapping = caller and caller.f_locals.get("value")
    return mapping is sys.modules or mapping is vars(os.environ).get("_data")


def _is_wanted(frame: FrameType) -> bool:
    return id(frame.f_code) in _observers() or is_the_programs(frame)
