"""Caches a forward graph whose backward never runs.

PyTorch compiles a backward graph at its first use, and saves the AOTAutograd entry only then. For a
trace that is still waiting when the process exits, this stores an entry with the backward graph
uncompiled. A host that loads it compiles that graph if it turns out to need it, as it would have
with no cache.
"""

import atexit
import copy
import functools
import multiprocessing.util
from collections.abc import Callable
from contextlib import nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from kcache_remote import Cache, Call, Hook, PerProcess, UncertainError, scoped

from ..keys import compiles
from ..keys.complete import shared_key
from ..kinds import AOT_AUTOGRAD
from .entries import graphs
from .links import DEFERRED
from .pass_through import Uncompiled

_AOT = "torch._functorch._aot_autograd"

deferred = Hook(
    "inductor.deferred-backward",
    "caches forward graphs whose backward never runs",
    requires=(graphs,),
    encloses=[
        "inductor.graphs",
        "inductor.graph-keys",
        "inductor.debug-texts",
        "inductor.pass-through",
    ],
)
deferred.needs("torch.fx._graph_pickler:GraphPickler.dumps GraphPickler.loads Options")
deferred.needs("torch._guards:CompileContext.try_get compile_context tracing")
deferred.needs("torch._C:_DisableAutocast _is_any_autocast_enabled")
deferred.needs("torch._dynamo.utils:get_metrics_context")
deferred.needs("torch._subclasses.fake_tensor:unset_fake_temporarily")
deferred.needs(f"{_AOT}.utils:call_func_at_runtime_with_args")

_being_saved: ContextVar[Any] = ContextVar("being_saved", default=None)
"""The backward graph of the entry that is being saved."""
_backward: ContextVar[Uncompiled | None] = ContextVar("backward", default=None)
"""What stands in for the backward graph of the entry that is being loaded."""


@dataclass(eq=False)
class _Waiting:
    """A trace whose backward graph has not been compiled yet."""

    cache: Cache
    trace: compiles.Trace
    backward: Any
    """What PyTorch keeps for that compile: the graph, its inputs and the tracing context."""
    save: Callable[[Any, Any], Any]
    """PyTorch's function that saves the entry, given the compiled backward and its graph."""

    has_cuda_graphs: bool

    def store(self) -> None:
        """Save the entry with its backward graph uncompiled, or else count a bypass."""
        from ..keys.places import place_of

        action, reason = "store a backward graph", "its backward never ran, and could not be stored"
        with self.cache.events.bypass_on_error(AOT_AUTOGRAD, action, reason):
            try:
                self._save()
            except UncertainError as doubt:
                nodes = list(self.backward.bw_module.graph.nodes)
                place = place_of(next((n for n in nodes if "stack_trace" in n.meta), nodes[0]))
                raise UncertainError(f"in {place}, the backward never ran, and {doubt}") from None

    def _save(self) -> None:
        from torch._guards import tracing
        from torch._subclasses.fake_tensor import unset_fake_temporarily

        from ..keys.graph_pickles import WholeGraph
        from ..keys.inputs import tells_offsets

        if self.has_cuda_graphs:
            raise UncertainError("its CUDA graphs depend on the forward's compile")
        graph, context = self.backward.bw_module, self.backward.saved_context
        self.trace.tells_offsets |= tells_offsets(graph)
        with tracing(context), unset_fake_temporarily():
            copied = copy.deepcopy(graph)  # saving strips it
            whole = WholeGraph.of(copied, self.backward.placeholder_list, context.fake_mode)
            with scoped(_being_saved, whole):
                self.save(SimpleNamespace(_fx_graph_cache_key=DEFERRED), copied)


def _waiting_until_exit() -> list[_Waiting]:
    """An empty list, whose traces are stored before the exit steps that upload entries."""
    atexit.register(_store_waiting)  # which is also before PyTorch unregisters its ops
    # A child of multiprocessing skips atexit. The cache's own exit steps have the priority 0.
    multiprocessing.util.Finalize(None, _store_waiting, exitpriority=1)
    return []


_waiting = PerProcess(_waiting_until_exit)


def _store_waiting() -> None:
    while _waiting():
        _waiting().pop(0).store()


@deferred.observes("torch._dynamo:reset")
def _store_before_reset(call: Call) -> Any:
    """Store the traces that wait, so that they do not keep alive what Dynamo is about to drop."""
    _store_waiting()
    return call.proceed()


@deferred.wraps(
    f"{_AOT}.graph_compile:_aot_stage2c_make_autograd_function",
    *("aot_config", "fw_metadata", "compiled_fw_func", "compiled_bw_func"),
    *("lazy_backward_info", "try_save_cache_entry"),
)
def _wait_for_backward(call: Call) -> Any:
    """Make a trace's autograd function, and keep the trace until its backward graph is compiled."""
    from torch.compiler import disable  # a compiled function may call the backward pass

    trace, save = compiles.trace.get(), call["try_save_cache_entry"]
    if not (save and trace and shared_key(trace.key) and call.cache.settings.writes):
        return call.proceed(try_save_cache_entry=save and disable(save))
    metadata, config = call["fw_metadata"], call["aot_config"]
    waiting = _Waiting(
        call.cache,
        trace,
        call["lazy_backward_info"],
        save=lambda compiled, graph: save(compiled, graph, metadata, config),
        has_cuda_graphs=bool(getattr(call["compiled_fw_func"], "cudagraph_info", None)),
    )

    def save_compiled(*arguments: Any) -> Any:
        if waiting in _waiting():
            _waiting().remove(waiting)
        return save(*arguments)

    function = call.proceed(try_save_cache_entry=disable(save_compiled))
    _waiting().append(waiting)
    return function


@deferred.wraps(f"{_AOT}.autograd_cache:AOTAutogradCache.save", "entry")
def _attach_graph(call: Call) -> Any:
    """Save an entry, with the uncompiled backward graph if it is one that waited."""
    if graph := _being_saved.get():
        call["entry"].kcache_backward = graph
    return call.proceed()


@deferred.wraps(f"{_AOT}.aot_autograd_result:GenericAOTAutogradResult.wrap_post_compile", "self")
def _load_entry(call: Call) -> Any:
    """Load an entry. An uncompiled backward graph in it is compiled at its first call."""
    entry, trace = call["self"], compiles.trace.get()
    if not (trace and hasattr(entry, "kcache_backward") and entry.kcache_backward.is_loadable):
        return call.proceed()
    with scoped(_backward, _compiled_at_first_call(entry, trace.compilers[1])):
        return call.proceed()


@deferred.wraps("torch._inductor.codecache:FxGraphCache.load_with_key", "key")
def _load_backward(call: Call) -> Any:
    """Load an FX graph, or give the stand-in for a backward graph that is not compiled.

    With no stand-in, the entry is a miss.
    """
    return (_backward.get(), {}) if call["key"] == DEFERRED else call.proceed()


def _compiled_at_first_call(entry: Any, compiler: Callable[..., Any]) -> Uncompiled:
    """The entry's backward, which compiles itself in the context of the frame that is loading."""
    import torch
    from torch._dynamo.utils import get_metrics_context
    from torch._functorch._aot_autograd.utils import call_func_at_runtime_with_args
    from torch._guards import CompileContext, compile_context, tracing

    graph, metadata = entry.kcache_backward, copy.copy(entry.runtime_metadata)
    context, frame = compiles.tracing_context(), CompileContext.try_get()
    no_autocast = torch._C._DisableAutocast if torch._C._is_any_autocast_enabled() else nullcontext

    def compile_graph() -> Any:
        with tracing(context), compile_context(frame), no_autocast(), get_metrics_context():
            context.fw_metadata = metadata
            return compiler(*graph.load(context.fake_mode))

    compiled = functools.cache(torch.compiler.disable(compile_graph))
    return Uncompiled(
        lambda arguments: call_func_at_runtime_with_args(compiled(), arguments, steal_args=True)
    )
