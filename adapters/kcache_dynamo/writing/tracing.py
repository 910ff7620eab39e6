"""Records a trace, through the parts of it that hooks wrap, and stores the frame."""

import sys
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch._dynamo.exc import Unsupported
from torch._guards import Guard, TracingContext

from kcache_inductor.api import is_whole, outside_calls, shared_key
from kcache_remote import Cache, Call, Key, UncertainError, scoped

from ..frame import Frame
from ..kinds import FRAME
from .product import Draft
from .recording import Graph, Recording

_recording: ContextVar[Recording | None] = ContextVar("recording", default=None)


@dataclass
class _Waiting:
    """A frame whose AOTAutograd entry is not saved yet, since no backward pass has run."""

    key: Key
    draft: Draft
    seconds: float
    function: str


_waiting: WeakKeyDictionary[Any, _Waiting] = WeakKeyDictionary()
"""By the `TracingContext` in which each backward graph will be compiled."""


def trace(frame: Frame, key: Key, is_stored: Callable[[Draft], bool]) -> Any:
    """Let Dynamo compile a frame, and store that unless it `is_stored` already."""
    recording, cache = Recording(frozenset(sys.modules)), frame.call.cache
    started = cache.clock.monotonic()

    def store(outcome: Any) -> None:
        seconds = cache.clock.monotonic() - started - recording.compile_seconds
        action, reason = "describe a frame", "it could not be described"
        with cache.events.bypass_on_error(FRAME, action, reason) as bypass:
            with torch._C.DisableTorchFunction():
                draft = Draft(frame, recording, outcome)
            if not is_stored(draft):
                _store(cache, _Waiting(key, draft, seconds, frame.label), recording)
        if bypass.reason:
            cache.events.excuse(key)

    try:
        with scoped(_recording, recording):
            result = frame.call.proceed()
    except Unsupported as error:
        box = frame.call["convert_frame_box"]
        if not (frame.call["one_graph"] or box is None or box.error_on_graph_break):
            store(error)  # the caller takes it as a sign to skip the frame
        raise
    store(result)
    return result


def _store(cache: Cache, frame: _Waiting, recording: Recording) -> None:
    """Store a frame now, or once its graph is."""
    variant = recording.graphs[0].variant if frame.draft.graph_key else ""
    if variant is not None:
        cache.put(frame.key, frame.draft.entry(variant, frame.seconds))
    else:
        _waiting[recording.attempts[-1].tracing_context] = frame


def watched(call: Call) -> Any:
    """Run all of Dynamo's attempts at a frame, and observe them if the frame is being recorded."""
    if (recording := _recording.get()) is None:
        return call.proceed()
    try:
        if recording.attempts:
            raise UncertainError("another function is compiled while it is traced")
        recording.watch.start()
    except UncertainError as doubt:
        recording.refuse(str(doubt))
        return call.proceed()
    try:
        return call.proceed()
    finally:
        recording.watch.stop()


def unwatched(call: Call) -> Any:
    """Run a node on fake tensors. The outside code that this runs is in the graph, and digested."""
    if (recording := _recording.get()) is None:
        return call.proceed()
    with recording.watch.paused():
        return call.proceed()


def compile_graph(call: Call) -> Any:
    """Hand a graph to the back end, and note what it holds."""
    if (recording := _recording.get()) is None:
        return call.proceed()
    clock, graph, inputs = call.cache.clock, call["gm"], call["example_inputs"]
    with recording.watch.paused():
        started, recording.has_compiled, known = clock.monotonic(), True, len(recording.graphs)
        recording.refuse(_why_not_loadable(graph, inputs))
        try:
            if (calls := outside_calls(graph, inputs)).holds_objects:
                raise UncertainError("its graph holds a tensor or another object")
            recording.graphs.append(Graph(calls, _numbers_in(graph)))
        except Exception as doubt:
            is_known = isinstance(doubt, UncertainError)
            recording.refuse(str(doubt) if is_known else "its graph could not be surveyed")
        try:
            return call.proceed()
        except BaseException:  # Dynamo may start again
            del recording.graphs[known:]
            raise
        finally:
            recording.compile_seconds += clock.monotonic() - started


def _numbers_in(graph: Any) -> set[int]:
    """The integers that the nodes of a graph and of its subgraphs are given."""
    leaves: list[Any] = []
    for node in (node for module in graph.modules() for node in module.graph.nodes):
        torch.fx.node.map_aggregate((node.args, node.kwargs), leaves.append)
    return {each for each in leaves if type(each) is int}


def _why_not_loadable(graph: Any, inputs: list[Any]) -> str:
    """What Inductor does for this graph around its AOTAutograd entry, or an empty text."""
    if any(isinstance(each, list | tuple | dict) for each in inputs):
        return "its graph takes a list"
    return "it overrides `cudagraphs`" if graph.meta.get("cudagraph_annotation") else ""


def note_guards(call: Call) -> Any:
    """Build a frame's guards, and note them before Dynamo lets go of them."""
    result = call.proceed()
    if recording := _recording.get():
        output = call["output_graph"]
        fakes = output.shape_env.tracked_fakes or ()
        recording.symbols = [each.source for each in fakes if isinstance(each.fake, torch.SymInt)]
        recording.input_guards = list(output.aotautograd_guards)
        recording.shape_guards = call["self"].shape_code_parts
        recording.final_guards = sorted(output.guards, key=Guard.sort_key)
    return result


def keep_shape_guards(call: Call) -> Any:
    """Build the guards on sizes, and have Dynamo keep their code, as it does for `precompile`."""
    builder = call["self"]
    before, builder.save_guards = builder.save_guards, builder.save_guards or bool(_recording.get())
    try:
        return call.proceed()
    finally:
        builder.save_guards = before


def _current_graph() -> Graph | None:
    recording = _recording.get()
    return recording.graphs[-1] if recording and recording.graphs else None


def note_lookup(call: Call) -> Any:
    """Look up an AOTAutograd entry, and note its key."""
    if graph := _current_graph():
        graph.key = call["key"]
    return call.proceed()


def note_load(call: Call) -> Any:
    """Load an AOTAutograd entry, and note which variant it is."""
    result = call.proceed()
    if (recording := _recording.get()) and (graph := _current_graph()):
        graph.variant = call["self"].guards_expr or ""
        recording.refuse(_why_not_linked(graph.key, graph.key, call["self"]))
    return result


def note_save(call: Call) -> Any:
    """Save an AOTAutograd entry, and then the frame that has waited for it."""
    result, saved, cache = call.proceed(), call["entry"], call.cache
    context = TracingContext.try_get()
    if frame := context and _waiting.pop(context, None):
        with cache.events.compiling(frame.function):
            if reason := _why_not_linked(frame.draft.product.graph, call["key"], saved):
                cache.events.bypass(FRAME, reason)
                cache.events.excuse(frame.key)
            else:
                cache.put(frame.key, frame.draft.entry(saved.guards_expr or "", frame.seconds))
    elif (recording := _recording.get()) and (graph := _current_graph()):
        graph.variant = saved.guards_expr or ""
        recording.refuse(_why_not_linked(graph.key, call["key"], saved))
    return result


def _why_not_linked(looked_up: str, key: str, saved: Any) -> str:
    """Why a frame cannot refer to this AOTAutograd entry, or an empty text."""
    if key != looked_up or shared_key(key) is None:
        return "its graph cannot be cached"
    return "" if is_whole(saved) else "its backward never ran"
