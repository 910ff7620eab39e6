"""Lets in the graphs that PyTorch's caches refuse only because its keys cannot tell them apart.

Each construct here is spelt out in the graph, or is digested by the completed key. Where a digest
turns out to be uncertain, the graph is bypassed after all.
"""

from contextlib import suppress
from typing import Any

from kcache_remote import Call, Hook, UncertainError

from . import pickles
from .hook import graph_keys

_AUTOGRAD_CACHE = "torch._functorch._aot_autograd.autograd_cache"
# Higher-order ops that do nothing but run the subgraphs, or the op, among their arguments.
_SPELT_OUT = {"associative_scan", "autograd_function_apply", "cond", "map_impl", "scan", "switch"}
_SPELT_OUT |= {"while_loop", "while_loop_stack_output", "with_effects", "print", "out_dtype"}
_SPELT_OUT |= {"graphsafe_run_with_rng_state"}
# PyTorch's own functions whose whole effect on a trace lies in their arguments.
_MODE_SWITCHES = {
    "torch.amp.autocast_mode._enter_autocast",
    "torch.amp.autocast_mode._exit_autocast",
    "torch.autograd.function.FunctionCtx",
    "torch.autograd.grad_mode._enter_inference_mode",
    "torch.autograd.grad_mode._exit_inference_mode",
    "torch.nn.attention._backend_from_string",
    "torch.nn.attention._sdpa_kernel",
}

admissions = Hook(
    "inductor.admissions",
    "caches autograd functions, control flow and other code that PyTorch cannot key",
    requires=(graph_keys,),
    inside=["inductor.graph-keys"],
)
admissions.needs("torch.fx._graph_pickler:GraphPickler.dumps GraphPickler.loads Options")


@admissions.wraps("torch._ops:HigherOrderOperator.cacheable", "self")
def _admit_operator(call: Call) -> bool:
    """Call one of PyTorch's higher-order ops cacheable if the graph holds all that it runs."""
    return bool(call.proceed()) or _is_spelt_out(call["self"])


@admissions.wraps(f"{_AUTOGRAD_CACHE}:check_node_safe", "node")
def _admit_node(call: Call) -> None:
    """Run PyTorch's check of a node, and overrule it for a switch of a mode or for outside code.

    PyTorch looks into no subgraph, so those of the ops that are admitted here are checked too.
    """
    nodes = [call["node"]]
    for node in nodes:
        try:
            call.proceed(node=node)
        except Exception as refusal:
            from .places import place_of

            if not _is_admitted(node):
                refusal.args = (f"in {place_of(node)}, {refusal}",)
                raise
        if _is_spelt_out(node.target):
            from .survey import subgraphs_of

            nodes += [each for subgraph in subgraphs_of(node) for each in subgraph.graph.nodes]


@admissions.wraps(f"{_AUTOGRAD_CACHE}:_get_context_fn_cache_hash", "context_fn")
def _admit_policy(call: Call) -> Any:
    """Accept a checkpoint's policy that has no `cache_hash`, since the completed key digests it."""
    return call.proceed() or "digested"


@admissions.wraps("torch._inductor.codecache:CacheabilityValidator.check_tensor", "t", since="2.13")
def _admit_packed_weight(call: Call) -> Any:
    """Accept a frozen weight in oneDNN's layout. No entry holds it, so it is never pickled."""
    from .frozen import is_packed

    return None if is_packed(call["t"]) else call.proceed()


@admissions.wraps("torch._inductor.codecache:FxGraphCachePickler.__init__", "self")
def _use_stand_ins(call: Call) -> None:
    """Make a pickler, and have it write stand-ins if it is for a key that gets completed."""
    from . import stand_ins

    call.proceed()
    if pickles.is_keying.get():
        stand_ins.use_in(call["self"])


@admissions.wraps("torch._functorch._aot_autograd.aot_autograd_result:serialize_graph_module", "gm")
def _serialize_backward(call: Call) -> Any:
    """Pickle the backward graph that an entry keeps for compiled autograd, so that it loads."""
    from .graph_pickles import pickle_wiring, unpickle_wiring
    from .survey import launches_triton

    graph, serialized = call["gm"], call.proceed()
    if list(graph.children()) or any(map(launches_triton, graph.graph.nodes)):
        with suppress(UncertainError):  # its kernel has no digest, so it is bypassed anyway
            serialized.fn, serialized.args = unpickle_wiring, pickle_wiring(graph)
    return serialized


def _is_spelt_out(target: Any) -> bool:
    """Whether the target is one of PyTorch's higher-order ops that run only their arguments."""
    kind = type(target)
    is_operator = kind.__module__.startswith("torch.") and hasattr(kind, "cacheable")
    return is_operator and target.name() in _SPELT_OUT


def _is_admitted(node: Any) -> bool:
    """Whether the node switches a mode, or calls outside code, which the completed key traces."""
    from .survey import is_foreign

    name = f"{getattr(node.target, '__module__', '')}.{getattr(node.target, '__name__', '')}"
    return node.op == "call_function" and (name in _MODE_SWITCHES or is_foreign(node.target))
