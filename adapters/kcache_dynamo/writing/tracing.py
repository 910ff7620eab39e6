"""Records a trace, through the parts of it that hooks wrap, and stores the frame."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch._dynamo.exc import Unsupported
from torch._guards import Guard, TracingContext

from kcache_remote import Cache, Call, Entry, Key, UncertainError, scoped

from ..entry import variant_of_bypass
from ..frame import Frame
from ..kinds import FRAME
from .graph import Graph
from .product import Draft
from .recording import FrameRecording

_recording: ContextVar[FrameRecording | None] = ContextVar("recording", default=None)
_graph: ContextVar[Graph | None] = ContextVar("graph", default=None)
"""The graph that the back end is compiling for the frame that is being recorded."""


@dataclass
class _Waiting:
    """A frame whose AOTAutograd entries are not all saved yet, since no backward pass has run."""

    key: Key
    draft: Draft
    seconds: float
    function: str


_waiting: WeakKeyDictionary[Any, _Waiting] = WeakKeyDictionary()
"""By the `TracingContext` in which each backward graph will be compiled."""


def trace(frame: Frame, key: Key, is_stored: Callable[[Draft], bool]) -> Any:
    """Let Dynamo compile a frame, and store that unless it `is_stored` already."""
    recording, cache = FrameRecording(), frame.call.cache
    started = cache.clock.monotonic()

    def store(outcome: Any) -> None:
        seconds = cache.clock.monotonic() - started - recording.compile_seconds
        with _storing(cache, key):
            draft = Draft(frame, recording, outcome)
            if is_stored(draft):
                return
            waiting = _Waiting(key, draft, seconds, frame.label)
            if draft.graph and not draft.graph.is_settled:
                _waiting[recording.attempts[-1].tracing_context] = waiting
            else:
                _store(cache, waiting)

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


def _store(cache: Cache, frame: _Waiting) -> None:
    with _storing(cache, frame.key):
        cache.put(frame.key, frame.draft.entry(frame.seconds))


@contextmanager
def _storing(cache: Cache, key: Key) -> Iterator[None]:
    """If the block raises, count a bypass, and store its reason in the frame's place."""
    with cache.events.bypass_on_error(FRAME, "store a frame", "it could not be stored") as bypass:
        yield
    if bypass.reason:
        cache.put(key, Entry({}, variant_of_bypass(bypass.reason)))


def watched(call: Call) -> Any:
    """Run all of Dynamo's attempts at a frame, and observe them if the frame is being recorded."""
    if (recording := _recording.get()) is None:
        return call.proceed()
    return recording.watch_attempts(call)


def unwatched(call: Call) -> Any:
    """Run a node on fake tensors. The outside code that this runs is in the graph, and digested."""
    if (recording := _recording.get()) is None:
        return call.proceed()
    return recording.run_node(call)


def refuse_constant(call: Call) -> Any:
    """Run a function whose result is compiled in. A restored frame would have to call it early."""
    if recording := _recording.get():
        recording.refuse("it calls a function under `assume_constant_result`")
    return call.proceed()


def compile_graph(call: Call) -> Any:
    """Hand a graph to the back end, and note what it holds."""
    if (recording := _recording.get()) is None:
        return call.proceed()
    with recording.watch.paused():
        started, recording.has_compiled = call.cache.clock.monotonic(), True
        try:
            graph = Graph.of(call["gm"], call["example_inputs"])
            recording.note_graph(call["gm"], graph.calls)
        except Exception as doubt:
            is_known = isinstance(doubt, UncertainError)
            recording.refuse(str(doubt) if is_known else "its graph could not be surveyed")
            return call.proceed()
        try:
            with scoped(_graph, graph):
                compiled = call.proceed()
        finally:  # after an error, Dynamo may start again
            recording.compile_seconds += call.cache.clock.monotonic() - started
        graph.note_result(compiled)
        recording.graphs.append(graph)
        return compiled


def compile_piece(call: Call) -> Any:
    """Compile one of the pieces that DDP has cut a graph into, and count it."""
    result = call.proceed()
    if graph := _graph.get():
        graph.pieces += 1
    return result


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


def admit_piece(call: Call) -> Any:
    """Check that a graph can be cached, and let one of DDP's pieces pass.

    DDP runs each piece on fake tensors to compile the next, which a loaded graph cannot do. So
    PyTorch caches none. A restored frame makes no such run.
    """
    if _graph.get() and _is_run_on_fakes():
        with TracingContext.patch(fakify_first_call=False):
            return call.proceed()
    return call.proceed()


def _is_run_on_fakes() -> bool:
    return bool((context := TracingContext.try_get()) and context.fakify_first_call)


def note_lookup(call: Call) -> Any:
    """Look up an AOTAutograd entry, and note its key. One of DDP's pieces always misses."""
    if graph := _graph.get():
        graph.note_lookup(call["key"])
    return None if _is_run_on_fakes() else call.proceed()


def note_load(call: Call) -> Any:
    """Load an AOTAutograd entry, and note which variant it is."""
    result = call.proceed()
    if graph := _graph.get():
        graph.note_entry(call["self"])
    return result


def note_save(call: Call) -> Any:
    """Save an AOTAutograd entry, and then the frame that has waited for it."""
    result, context = call.proceed(), TracingContext.try_get()
    frame = _waiting.get(context) if context else None
    if graph := frame.draft.graph if frame else _graph.get():
        graph.note_entry(call["entry"], call["key"])
        if frame and graph.is_settled:
            with call.cache.events.compiling(frame.function):
                _store(call.cache, _waiting.pop(context))
    return result
