"""Digests of the code from outside PyTorch that a graph calls, at each of the two cache levels."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch._ops import HigherOrderOperator
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.fx.node import map_arg
from torch.utils._pytree import tree_flatten, tree_leaves

from kcache_remote import UncertainError

from ..fingerprint import TorchFingerprint, namespace_of, triton_launch
from ..survey import Survey, foreign_arguments, is_foreign, launches_triton, name_of, value_of

# These change a tensor's example in place, so it no longer shows what earlier nodes received.
_RESHAPING_IN_PLACE = {"as_strided_", "detach_", "requires_grad_", "resize_", "resize_as_", "set_"}
_RESHAPING_IN_PLACE |= {"squeeze_", "swapaxes_", "swapdims_", "t_", "transpose_", "unsqueeze_"}
_HARMLESS_CALLS = {
    "_log_api_usage_once",
    "_saved_tensors_hooks_disable",
    "_saved_tensors_hooks_enable",
}


def digest_lowered(survey: Survey) -> None:
    """Add to the survey digests of the Triton kernels and custom ops that an FX graph names.

    The bodies and backward formulas that were traced are in the graph already.
    """
    for node in survey.foreign:
        if launches_triton(node):
            survey.add_digest("triton kernels", triton_launch(node.kwargs))
            continue
        for target in (node.target, *foreign_arguments(node)):
            if is_foreign(target):
                survey.add_digest(name_of(target), (target, tuple(tree_leaves(value_of(node)))))


def digest_traced(survey: Survey, graph: GraphModule, decompositions: Mapping[Any, Any]) -> None:
    """Add to the survey digests of the outside code that Dynamo's graph calls.

    There a custom op is a name for all that AOTAutograd will trace. So each distinct call is run on
    fake inputs, under the grad and autocast modes that the graph has at that node.
    """
    for subclass in survey.subclasses:
        raise UncertainError(f"the tensor subclass {subclass.__name__} brings code of its own")
    for node in filter(launches_triton, survey.foreign):
        survey.add_digest("triton kernels", triton_launch(node.kwargs))
    if calls := {node for node in survey.foreign if not launches_triton(node)}:
        from .tracer import Tracer

        tracer, seen = Tracer(decompositions), set()
        arguments = {id(value_of(each)) for node in calls for each in node.all_input_nodes}
        with _replaying() as state:
            for node in _in_order(graph):
                if node not in calls:
                    _check_not_reshaped(node, arguments)
                    state.follow(node)
                    continue
                args, kwargs = _examples_for(node)
                if (call := (node.target, _signature(args, kwargs), state.changes)) not in seen:
                    seen.add(call)
                    _digest_call(survey, tracer, node, args, kwargs)


def digest_constants(survey: Survey, graph: GraphModule) -> None:
    """Add to the survey digests of the values of the constant tensors in Dynamo's graph.

    PyTorch's key knows them by their shapes alone. Parameters and buffers become inputs, but any
    other tensor's values go into the generated code.
    """
    for module in graph.modules():
        for name, value in vars(module).items():
            if isinstance(value, torch.Tensor):
                survey.add_digest("constants", (name, value))


def _digest_call(survey: Survey, tracer: Any, node: Node, args: Any, kwargs: Any) -> None:
    """Trace one node's call, and add its digest, devices and collectives to the survey."""
    name = name_of(node.target)
    # A checkpointed region or an autograd.Function may have turned gradients on or off.
    wants_grad = any(getattr(t, "requires_grad", False) for t in tree_leaves(value_of(node)))
    try:
        with torch.set_grad_enabled(wants_grad or torch.is_grad_enabled()):
            trace = tracer.trace(node.target, args, kwargs)
    except UncertainError:
        raise
    except Exception as error:
        reason = f"{name} could not be traced alone ({type(error).__name__})"
        raise UncertainError(reason) from error
    survey.add_digest(name, tuple(trace.steps))
    survey.add_values(trace.tensors)
    survey.depends_on_rank |= trace.has_collectives


def _check_not_reshaped(node: Node, arguments: set[int]) -> None:
    """Raise `UncertainError` if the node reshapes a custom op's argument in place.

    `arguments` has the ids of those arguments' examples.
    """
    if node.op in ("call_function", "call_method") and _short_name(node) in _RESHAPING_IN_PLACE:
        changed = node.all_input_nodes[0]
        if id(value_of(changed)) in arguments:
            raise UncertainError(f"{_short_name(node)} changes a custom op's argument in place")


def _short_name(node: Node) -> str:
    """The name of what a node calls, without an op's namespace and overload."""
    name: str = node.target if node.op == "call_method" else name_of(node.target)
    return name.split(".")[1] if namespace_of(node.target) else name


def _examples_for(node: Node) -> tuple[Any, Any]:
    """A node's arguments as fake values. Raises `UncertainError` if it cannot be run alone."""
    if node.op != "call_function" or isinstance(node.target, HigherOrderOperator):
        raise UncertainError(f"{name_of(node.target)} holds code from outside PyTorch by name")
    if not all("example_value" in each.meta for each in node.all_input_nodes):
        raise UncertainError(f"an input of {name_of(node.target)} has no example")
    sized = (torch.Tensor, torch.SymInt, torch.SymFloat, torch.SymBool)
    if free_unbacked_symbols([v for v in tree_leaves(value_of(node)) if isinstance(v, sized)]):
        raise UncertainError(f"a size that {name_of(node.target)} gives depends on data")
    return map_arg(node.args, value_of), map_arg(node.kwargs, value_of)


def _signature(args: Any, kwargs: Any) -> str:
    """A call's arguments as text, which is equal for calls that would trace alike."""
    leaves, nesting = tree_flatten((args, kwargs))
    wants_grad = tuple(getattr(leaf, "requires_grad", None) for leaf in leaves)
    return TorchFingerprint().text((tuple(leaves), wants_grad, repr(nesting)))


def _in_order(graph: GraphModule) -> Iterator[Node]:
    """Yield a graph's nodes as they run: a subgraph's come just before the node that calls it."""
    for node in graph.graph.nodes:
        for each in node.all_input_nodes:
            if each.op == "get_attr" and isinstance(
                sub := getattr(graph, each.target, None), GraphModule
            ):
                yield from _in_order(sub)
        yield node


class _ReplayedModes:
    """The grad mode and autocast regions that the graph's own nodes switch."""

    def __init__(self) -> None:
        self.autocasts: list[Any] = []
        self.changes = 0

    def follow(self, node: Node) -> None:
        """Apply the node if it switches grad mode or autocast, and count that in `changes`.

        Raises `UncertainError` for an unknown call that takes and gives no value: it may switch a
        mode.
        """
        if node.op not in ("call_function", "call_method"):
            return
        name = _short_name(node)
        has_values = any("example_value" in each.meta for each in (node, *node.all_input_nodes))
        if name == "_set_grad_enabled":
            torch.set_grad_enabled(*node.args)
        elif name == "_enter_autocast":
            self.autocasts.append(node.target(*node.args, **node.kwargs))
        elif name == "_exit_autocast" and self.autocasts:
            self.autocasts.pop().__exit__(None, None, None)
        elif has_values or name in _HARMLESS_CALLS:
            return
        else:
            raise UncertainError(f"{name} may change how a custom op is traced")
        self.changes += 1


@contextmanager
def _replaying() -> Iterator[_ReplayedModes]:
    """Let the block replay a graph's switches of grad mode and autocast, and then undo them."""
    state = _ReplayedModes()
    with torch.set_grad_enabled(torch.is_grad_enabled()):
        try:
            yield state
        finally:
            while state.autocasts:
                state.autocasts.pop().__exit__(None, None, None)
