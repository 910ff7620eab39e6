"""Lets in the graphs that PyTorch's caches refuse only because its keys cannot tell them apart.

Each construct here is spelt out in the graph, or is digested by the completed key. Where a digest
turns out to be uncertain, the graph is bypassed after all.
"""

from typing import Any

from kcache_remote import Call, Hook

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
admissions.needs(f"{_AUTOGRAD_CACHE}:BypassAOTAutogradCache")


@admissions.wraps("torch._ops:HigherOrderOperator.cacheable", "self")
def _admit_operator(call: Call) -> bool:
    """Call one of PyTorch's higher-order ops cacheable if the graph holds all that it runs."""
    return bool(call.proceed()) or _is_spelt_out(call["self"])


@admissions.wraps(f"{_AUTOGRAD_CACHE}:check_node_safe", "node")
def _admit_node(call: Call) -> None:
    """Run PyTorch's check of a node, unless it switches a mode or calls outside code.

    The completed key traces outside code. PyTorch looks into no subgraph, so those of the ops that
    are admitted here are checked too.
    """
    from .survey import is_foreign, subgraphs_of

    nodes = [call["node"]]
    for node in nodes:
        if _is_spelt_out(node.target):
            nodes += [each for subgraph in subgraphs_of(node) for each in subgraph.graph.nodes]
        is_call = node.op == "call_function"
        if not (is_call and (_full_name(node.target) in _MODE_SWITCHES or is_foreign(node.target))):
            _check(call, node)


def _check(call: Call, node: Any) -> None:
    """Run PyTorch's check of one node. Its refusal gains the place in the user's code."""
    from torch._functorch._aot_autograd.autograd_cache import BypassAOTAutogradCache

    from .places import place_of

    try:
        call.proceed(node=node)
    except BypassAOTAutogradCache as refusal:
        refusal.args = (f"in {place_of(node)}, {refusal}",)
        raise


@admissions.wraps(f"{_AUTOGRAD_CACHE}:_get_context_fn_cache_hash", "context_fn")
def _admit_policy(call: Call) -> Any:
    """Accept a checkpoint's policy that has no `cache_hash`, since the completed key digests it."""
    return call.proceed() or "digested"


@admissions.wraps("torch._inductor.codecache:CacheabilityValidator.check_tensor", "t", since="2.13")
def _admit_packed_weight(call: Call) -> Any:
    """Accept a frozen weight in oneDNN's layout. No entry holds it, so it is never pickled."""
    from .frozen import is_packed

    return None if is_packed(call["t"]) else call.proceed()


def _is_spelt_out(target: Any) -> bool:
    from torch._ops import HigherOrderOperator

    is_pytorch_s = type(target).__module__.startswith("torch.")
    return isinstance(target, HigherOrderOperator) and is_pytorch_s and target.name() in _SPELT_OUT


def _full_name(target: Any) -> str:
    return f"{getattr(target, '__module__', '')}.{getattr(target, '__name__', '')}"
