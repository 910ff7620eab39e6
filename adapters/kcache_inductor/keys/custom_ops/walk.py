"""Goes through Dynamo's graph in the order in which it runs, and digests its calls of outside code.

Equal calls are traced once, so the cost grows with the distinct calls and not with the layers.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from enum import Enum, auto
from functools import partial
from itertools import zip_longest
from typing import Any

import torch
from torch._ops import HigherOrderOperator
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.fx.node import map_arg
from torch.utils._pytree import TreeSpec, tree_flatten, tree_leaves

from kcache_remote import UncertainError

from ..fingerprint import TorchFingerprint
from ..places import place_of
from ..survey import (
    Survey,
    is_foreign,
    launches_triton,
    name_of,
    nodes_of,
    short_name,
    subgraphs_of,
    value_of,
)
from . import modes, subclasses
from .formulas import digest_code
from .tracer import Tracer, may_have_gained_grad
from .witnesses import state_of

# These change a tensor's example in place, so it no longer shows what earlier nodes received.
_RESHAPING_IN_PLACE = {"as_strided_", "detach_", "requires_grad_", "resize_", "resize_as_", "set_"}
_RESHAPING_IN_PLACE |= {"squeeze_", "swapaxes_", "swapdims_", "t_", "transpose_", "unsqueeze_"}
_FUNCTION = "autograd_function_apply"
_INLINED = {_FUNCTION, "tag_activation_checkpoint"}
_LOOPS = {"map_impl", "scan", "while_loop", "while_loop_stack_output"}


class _Region(Enum):
    """How well the examples of a graph's nodes show what AOTAutograd will trace them with."""

    FORWARD = auto()
    LOOP = auto()
    """Later rounds may have other layouts."""
    BACKWARD = auto()
    """A hand-written backward, whose gradients' layouts and autocast state are not known yet."""


def digest_calls(
    survey: Survey, graph: GraphModule, inputs: Iterable[Any], decompositions: Mapping[Any, Any]
) -> None:
    """Add to the survey what each call of outside code, or on a tensor subclass, does."""
    with modes.replaying() as replay:
        walk = _Walk(survey, graph, Tracer(decompositions), replay)
        walk.digest_inputs(graph, inputs)
        walk.visit(graph, _Region.FORWARD)
        walk.digest_classes()


class _Walk:
    """The calls of one graph that need a digest, and the digests of those that have been traced."""

    def __init__(
        self, survey: Survey, graph: GraphModule, tracer: Tracer, replay: modes.Replay
    ) -> None:
        self._survey, self._tracer, self._replay = survey, tracer, replay
        self._places = {node: place for place, node in enumerate(nodes_of(graph))}
        self._calls = {node for node in survey.foreign if not launches_triton(node)}
        self._wrapped = {
            node: found
            for node in (self._places if survey.subclasses else ())
            if (found := subclasses.among(value_of(node)))
        }
        """The nodes that give tensor subclasses from outside PyTorch, each with those tensors."""
        for node in self._wrapped:
            near = (each for each in (node, *node.users) if each.op.startswith("call_"))
            self._calls.update(each for each in near if short_name(each) not in _INLINED)
        self._arguments = {id(value_of(a)) for node in self._calls for a in node.all_input_nodes}
        self._digests: dict[tuple[Any, ...], str] = {}
        self._by_code = subclasses.classes(
            each for found in self._wrapped.values() for each in found if each.requires_grad
        )
        """The subclasses that AOTAutograd may dispatch to in ways that no traced call shows."""

    def digest_inputs(self, graph: GraphModule, inputs: Iterable[Any]) -> None:
        """Digest each input that is a tensor subclass, and what AOTAutograd itself does with it."""
        nodes = [node for node in graph.graph.find_nodes(op="placeholder") if node in self._wrapped]
        given = [(place, each) for place, each in enumerate(inputs) if subclasses.among(each)]
        for node, (place, value) in zip_longest(nodes[: len(given)], given):
            kind = type(subclasses.among(value)[0])
            with _naming(partial(subclasses.label, kind)), torch.no_grad():
                if node is None:
                    raise UncertainError("the graph has no example of it")
                example = (value_of(node),)
                digest = self._digest(subclasses.handle_as_input, example, {}, _Region.FORWARD)
                self._survey.add_digest("tensor subclasses", (place, value, digest))

    def visit(self, graph: GraphModule, region: _Region) -> None:
        """Digest the calls in a graph and in its subgraphs."""
        for node in graph.graph.nodes:
            if isinstance(node.target, HigherOrderOperator):
                self._visit_subgraphs(node, region)
            with _naming(partial(place_of, node)):
                if node in self._calls:
                    self._digest_node(node, region)
                else:
                    self._check_not_reshaped(node)
                    _check_first_order(node)
                    self._replay.follow(node)
            if node.op == "output" and region is not _Region.FORWARD:
                self._by_code |= self._classes_in(node.all_input_nodes)

    def digest_classes(self) -> None:
        """Digest by its code each subclass whose traced calls may not show all that it does."""
        for kind in self._by_code:
            with _naming(partial(subclasses.label, kind)):
                self._survey.add_digest(
                    "tensor subclasses", digest_code(kind, self._tracer.body_of)
                )

    def _visit_subgraphs(self, node: Node, region: _Region) -> None:
        name = node.target.name()
        for place, subgraph in enumerate(subgraphs_of(node)):
            if name == _FUNCTION:
                with torch.no_grad():
                    self.visit(subgraph, _Region.BACKWARD if place else region)
            elif name == "associative_scan" and self._calls.intersection(nodes_of(subgraph)):
                raise UncertainError(f"in {place_of(node)}, {name} runs outside code under vmap")
            else:
                is_first_loop = name in _LOOPS and region is _Region.FORWARD
                self.visit(subgraph, _Region.LOOP if is_first_loop else region)

    def _digest_node(self, node: Node, region: _Region) -> None:
        """Add what a node's call does to the survey, with the node's place in the graph."""
        function, args, kwargs = _call_of(node)
        classes = self._classes_in((node, *node.all_input_nodes))
        tensors = list(filter(torch.is_tensor, tree_leaves((args, kwargs))))
        if region is not _Region.FORWARD and not all(map(subclasses.among, tensors)):
            self._by_code |= classes
        digest = self._digest(function, args, kwargs, region)
        is_outside = node.op == "call_function" and is_foreign(node.target)
        name = name_of(node.target) if is_outside else "tensor subclasses"
        self._survey.add_digest(name, (self._places[node], digest))

    def _digest(self, function: Any, args: Any, kwargs: Any, region: _Region) -> str:
        """The digest of what a call does. It is traced unless an equal one was."""
        call = function, state_of(function), _signature(args, kwargs), modes.current(), region
        if call not in self._digests:
            is_outside = function is not subclasses.call_method and is_foreign(function)
            by_code = is_outside and region is not _Region.FORWARD
            trace = self._tracer.trace(function, args, kwargs, by_code_too=by_code)
            self._digests[call] = TorchFingerprint().digest(tuple(trace.steps))
            self._survey.add_values(trace.tensors)
            self._survey.depends_on_rank |= trace.has_collectives
            self._by_code |= trace.in_backward
        return self._digests[call]

    def _classes_in(self, nodes: Iterable[Node]) -> dict[type, None]:
        return subclasses.classes(each for node in nodes for each in self._wrapped.get(node, ()))

    def _check_not_reshaped(self, node: Node) -> None:
        """Raise `UncertainError` if the node reshapes an argument of a digested call in place."""
        is_reshaping = node.op.startswith("call_") and short_name(node) in _RESHAPING_IN_PLACE
        if is_reshaping and id(value_of(node.all_input_nodes[0])) in self._arguments:
            raise UncertainError(f"{short_name(node)} changes an argument of outside code in place")


def _check_first_order(node: Node) -> None:
    """Raise `UncertainError` if the node takes a gradient that may be differentiated again."""
    if node.target is torch.autograd.grad and (node.kwargs.get("create_graph") or node.args[4:]):
        raise UncertainError("a gradient through outside code is taken with create_graph")


@contextmanager
def _naming(label: Callable[[], str]) -> Iterator[None]:
    """Turn any error in the block into an `UncertainError` that names the user's code."""
    try:
        yield
    except UncertainError as doubt:
        raise UncertainError(f"in {label()}, {doubt}") from None
    except Exception as error:
        reason = f"in {label()}, a call could not be traced alone ({type(error).__name__})"
        raise UncertainError(reason) from error


def _call_of(node: Node) -> tuple[Any, Any, Any]:
    """A node's function and its fake arguments. Raises `UncertainError` if it cannot run alone."""
    name = short_name(node)
    if node.op == "call_module" or isinstance(node.target, HigherOrderOperator):
        raise UncertainError(f"{name} is given outside code or a tensor subclass")
    if name in _RESHAPING_IN_PLACE:
        raise UncertainError(f"{name} changes a tensor subclass in place")
    if not all("example_value" in each.meta for each in node.all_input_nodes):
        raise UncertainError(f"an input of {name} has no example")
    sized = (torch.Tensor, torch.SymInt, torch.SymFloat, torch.SymBool)
    if free_unbacked_symbols([v for v in tree_leaves(value_of(node)) if isinstance(v, sized)]):
        raise UncertainError(f"a size that {name} gives depends on data")
    args, kwargs = map_arg((node.args, node.kwargs), value_of)
    if node.op == "call_method":
        return subclasses.call_method, (name, *args), kwargs
    return node.target, args, kwargs


def _signature(args: Any, kwargs: Any) -> str:
    """A call's arguments as text, equal only for this graph's calls that would trace alike."""
    leaves, nesting = tree_flatten((args, kwargs))
    wants_grad = [getattr(leaf, "requires_grad", None) for leaf in leaves]
    wants_grad.append(may_have_gained_grad(leaves))
    leaves = [id(leaf) if callable(leaf) or isinstance(leaf, TreeSpec) else leaf for leaf in leaves]
    return TorchFingerprint().text((tuple(leaves), wants_grad, repr(nesting)))
