"""Tracks each graph's compile from its key to its entry, for the entry's guards or a bypass.

AOTAutograd's entry is saved only after the backward graph's compile, which may come much later.
"""

from __future__ import annotations

import uuid
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from kcache_remote import Call, digest, scoped

from . import stable_digests
from .hook import graph_keys
from .patches.watch import Watch

if TYPE_CHECKING:
    from .patches.changes import Changes

UNSAVED = "-unsaved"
"""How an `unsaved_key` ends."""
_COMPILERS = ("fw_compiler", "bw_compiler", "inference_compiler", "partition_fn")


@dataclass
class Lowering:
    """Inductor's compile of one FX graph."""

    traces: Sequence[Trace]
    """The AOTAutograd traces that the graph may belong to."""
    watch: Watch = field(default_factory=Watch)
    guards_before: int = 0
    """How many guards on sizes there were when its key was made."""
    storable: list[Any] | None = None
    """If the graph has frozen weights, its other constants, whose values are in its key."""

    def doubt_traces(self, reason: str) -> None:
        """Mark each of its traces for bypass. One that already has a reason keeps it."""
        for each in self.traces:
            each.doubt = each.doubt or reason


@dataclass
class Trace:
    """AOTAutograd's compile of one graph of Dynamo's, forward and backward."""

    compilers: Sequence[Any] = ()
    watch: Watch = field(default_factory=Watch)
    key: str = ""
    doubt: str = ""
    """Why its entry must be bypassed, or "" if it can be shared."""
    changes: Changes | None = None
    switches: Mapping[str, str] = field(default_factory=dict)
    inputs: Sequence[Any] | None = None
    """The example inputs, kept only until the forward graph is loaded or compiled."""
    sources: Sequence[Any] = ()
    """Dynamo's source of each input."""
    numbers: Sequence[Any] = ()
    """The symbolic sizes and floats among the inputs."""
    placement: str = ""
    """A digest of where the inputs lie in their storages."""
    shares_memory: bool = False
    tells_offsets: bool = False
    """Whether one of its FX graphs depends on the storage offsets of its inputs."""
    input_guards: slice = field(default_factory=lambda: slice(len(input_guards()), None))
    """Which of the frame's `input_guards` it has added."""


lowering: ContextVar[Lowering | None] = ContextVar("lowering", default=None)
trace: ContextVar[Trace | None] = ContextVar("trace", default=None)
_by_frame: WeakKeyDictionary[Any, list[Trace]] = WeakKeyDictionary()


def traces_of_frame() -> list[Trace]:
    """The live list of the traces that got a key in Dynamo's current frame.

    A backward graph is compiled in the context of its forward graph's frame, and so finds them too.
    """
    context = tracing_context()
    return [] if context is None else _by_frame.setdefault(context, [])


def tracing_context() -> Any:
    """PyTorch's current `TracingContext`, or None outside a compile."""
    from torch._guards import TracingContext

    return TracingContext.try_get()


def shape_env() -> Any:
    """The `ShapeEnv` of the current compile, or None."""
    mode = getattr(tracing_context(), "fake_mode", None)
    return mode and mode.shape_env


def input_guards() -> list[Any]:
    """The guards on how inputs relate that AOTAutograd has handed to Dynamo, for this frame."""
    context = tracing_context()
    guards: list[Any] = [] if context is None else context.guards_context.aotautograd_guards
    return guards


def unmatched_key(letter: str) -> str:
    """A random key string for a bypassed graph, which no lookup can match.

    It is used instead of an error, since some of PyTorch's callers insist on an entry.
    """
    return f"{letter}{uuid.uuid4().hex}"


def unsaved_key(*parts: object) -> str:
    """A key string for a bypassed AOTAutograd graph, which is equal where these parts are.

    No entry is saved under it, so every lookup misses.
    """
    return f"a{digest(repr(parts))[:32]}{UNSAVED}"


@graph_keys.wraps("torch._functorch.aot_autograd:aot_module_simplified", *_COMPILERS)
def _track_trace(call: Call) -> Any:
    """Run AOTAutograd with a new `Trace` as the current one, and then let go of its inputs."""
    current = Trace([getattr(call[name], "compiler_fn", call[name]) for name in _COMPILERS])
    try:
        with scoped(trace, current), stable_digests.compiling():
            return call.proceed()
    finally:
        current.watch.stop()
        current.inputs, current.compilers = None, ()
        current.input_guards = slice(current.input_guards.start, len(input_guards()))


@graph_keys.wraps("torch._inductor.compile_fx:_compile_fx_inner", "gm")
def _track_lowering(call: Call) -> Any:
    """Run Inductor's compile of an FX graph with a new `Lowering` as the current one.

    Its traces learn whether the graph depends on storage offsets. They are marked for bypass if the
    compile runs a change to PyTorch that has no digest.
    """
    outer = trace.get()
    current = Lowering([outer] if outer else traces_of_frame())
    tells = True
    with call.cache.faults.catch("look for storage offsets in a graph"):
        from .inputs import tells_offsets

        tells = tells_offsets(call["gm"])
    for each in current.traces:
        each.tells_offsets |= tells
    try:
        with scoped(lowering, current), stable_digests.compiling():
            return call.proceed()
    finally:
        current.watch.stop()
        if reason := current.watch.reached():
            current.doubt_traces(reason)
