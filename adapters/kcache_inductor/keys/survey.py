"""What a graph depends on that PyTorch's key does not hold, found in one walk of its nodes."""

import functools
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch._library.fake_class_registry import FakeScriptObject
from torch._ops import HigherOrderOperator
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx import GraphModule, Node
from torch.utils._python_dispatch import is_traceable_wrapper_subclass
from torch.utils._pytree import tree_leaves

from kcache_remote import UncertainError

from .fingerprint import COLLECTIVES, TorchFingerprint, inner_tensors, is_custom_op, namespace_of

POLICY = "_checkpoint_context_fn"
"""Where Dynamo notes the policy of a checkpointed region, in its subgraph's `meta`."""
_BUILTIN_HOMES = {"torch", "builtins", "operator", "_operator", "math"}
_ANNOTATIONS = ("custom", "low_precision_pointwise_barrier", "user_visible_output_idxs")


@dataclass
class Survey:
    """A graph's devices, use of ranks, outside code and annotations, as its key needs them."""

    computes_on_cpu: bool = False
    """Whether it has a CPU tensor. A scalar does not count: no vector code is generated for it."""
    gpus: set[torch.device] = field(default_factory=set)
    depends_on_rank: bool = False
    subclasses: set[type] = field(default_factory=set)
    """Tensor subclasses from outside PyTorch, whose own code is traced into the graph."""
    foreign: list[Node] = field(default_factory=list)
    """The nodes that call or hold code from outside PyTorch."""
    digests: dict[str, list[str]] = field(default_factory=dict)
    """The digests of outside code and of constants, by name."""
    module_classes: dict[type, None] = field(default_factory=dict)
    """The classes of the modules that the graph calls whole, with their bases."""
    annotations: list[str] = field(default_factory=list)
    """What earlier steps have noted on nodes for later ones. PyTorch's key holds only the code."""

    def add_graph(self, graph: GraphModule, inputs: Iterable[Any]) -> None:
        """Note what a graph's inputs and nodes depend on, including the nodes of its subgraphs."""
        self.add_values(inputs)
        for place, node in enumerate(nodes_of(graph)):
            self.add_values([value_of(node)])
            if notes := _annotations_of(node):
                self.annotations.append(f"{place} {TorchFingerprint().text(notes)}")
            if node.op == "call_function":
                _check_effect(node)
                self.depends_on_rank |= _is_distributed(node.target)
                if is_foreign(node.target) or launches_triton(node) or any(foreign_arguments(node)):
                    self.foreign.append(node)
            elif node.op == "call_module":
                module = node.graph.owning_module.get_submodule(node.target)
                kinds = [kind for each in module.modules() for kind in type(each).__mro__[:-1]]
                self.module_classes |= dict.fromkeys(kinds)
                if not all(_is_builtin(type(each)) for each in module.modules()):
                    self.foreign.append(node)

    def add_values(self, values: Iterable[Any]) -> None:
        """Note the devices, tensor subclasses and distributed objects among these values."""
        for value in values:
            if type(value) is FakeTensor:
                self._add_device(value, value.fake_device)
            elif isinstance(value, tuple | list):
                self.add_values(value)
            elif value is not None:
                self.depends_on_rank |= type(value).__module__.startswith("torch.distributed")
                if is_traceable_wrapper_subclass(value):
                    self.add_values(inner_tensors(value))
                    if is_outside_subclass(value):
                        self.subclasses.add(type(value))
                elif isinstance(value, torch.Tensor):
                    self._add_device(value, value.device)

    def add_digest(self, name: str, value: Any) -> None:
        """Digest a value, and add that to the key part for the code of `name`."""
        self.digests.setdefault(name, []).append(TorchFingerprint().digest(value))

    def _add_device(self, tensor: torch.Tensor, device: torch.device) -> None:
        """Note a tensor's device. Raises `UncertainError` unless it is a CPU, CUDA or meta one."""
        if device.type == "cuda":
            self.gpus.add(device)
        elif device.type == "cpu":
            self.computes_on_cpu = self.computes_on_cpu or tensor.dim() > 0
        elif device.type != "meta":
            raise UncertainError(f"no key holds the traits of {device.type} devices")


def _check_effect(node: Node) -> None:
    """Raise `UncertainError` if the node has an effect on an object, or through unknown code."""
    if isinstance(node.target, HigherOrderOperator) and node.target.name() == "with_effects":
        op, values = node.args[1], map(value_of, node.all_input_nodes)
        is_opaque = isinstance(op, HigherOrderOperator) and not op.cacheable()
        if is_opaque or any(isinstance(v, FakeScriptObject | torch.ScriptObject) for v in values):
            raise UncertainError(f"{name_of(op)} has an effect on an object of the program's")


def _annotations_of(node: Node) -> tuple[Any, ...]:
    """The names and values in a node's `meta` that steer later steps of the compile."""
    meta = node.meta
    notes = [(name, meta[name]) for name in _ANNOTATIONS if name in meta]
    if is_static := meta.get("tensor_dict", {}).get("_dynamo_static_input_type"):
        notes.append(("static", is_static))
    return tuple(notes)


def nodes_of(graph: GraphModule) -> Iterator[Node]:
    """Yield the nodes of a graph and of its subgraphs, such as checkpointed regions."""
    for module in graph.modules():
        if isinstance(module, GraphModule):
            yield from module.graph.nodes


def subgraphs_of(node: Node) -> Iterator[GraphModule]:
    """Yield the subgraphs among a node's arguments, in their order."""
    for each in node.all_input_nodes:
        if each.op == "get_attr":
            value = getattr(node.graph.owning_module, each.target, None)
            if isinstance(value, GraphModule):
                yield value


def value_of(node: Node) -> Any:
    """A node's fake result, or None. Dynamo and AOTAutograd keep it under different names."""
    meta = node.meta
    return meta["example_value"] if "example_value" in meta else meta.get("val")


def launches_triton(node: Node) -> bool:
    """Whether the node launches a user's Triton kernel."""
    return isinstance(node.target, HigherOrderOperator) and "kernel_idx" in node.kwargs


def holds_outside_object(node: Node) -> bool:
    """Whether the node launches a Triton kernel, or calls an outside function that is no op."""
    is_function = node.op == "call_function" and not namespace_of(node.target)
    return is_function and (launches_triton(node) or is_foreign(node.target))


def is_outside_subclass(value: Any) -> bool:
    """Whether the value is a tensor that wraps others, of a class from outside PyTorch."""
    return is_traceable_wrapper_subclass(value) and not _is_builtin(type(value))


def foreign_arguments(node: Node) -> Iterator[Any]:
    """Yield the custom ops and other outside callables that a higher-order op takes by name."""
    if isinstance(node.target, HigherOrderOperator):
        arguments = tree_leaves((node.args, node.kwargs))
        yield from (each for each in arguments if callable(each) and is_foreign(each))


def is_foreign(target: Any) -> bool:
    """Whether the target is a custom op, or another callable from outside PyTorch."""
    return is_custom_op(target) if namespace_of(target) else not _is_builtin(target)


def name_of(target: Any) -> str:
    """The name of an op or callable, for key parts and messages."""
    return str(target) if namespace_of(target) else getattr(target, "__name__", "a callable")


def short_name(node: Node) -> str:
    """The name of what a node calls, without an op's namespace and overload."""
    name: str = node.target if isinstance(node.target, str) else name_of(node.target)
    return name.split(".")[1] if namespace_of(node.target) else name


def _is_builtin(target: Any) -> bool:
    """Whether a callable or class is from PyTorch, or Python's `builtins`, `operator` or `math`."""
    if isinstance(target, functools.partial):
        return False
    home = _home_of(target)
    if getattr(target, "__closure__", None):  # a decorator of PyTorch's around the user's code?
        module = str(target.__module__)
        is_exported = getattr(sys.modules.get(module), target.__name__, None) is target
        home = module if is_exported else ""
    return home.partition(".")[0] in _BUILTIN_HOMES


def _is_distributed(target: Any) -> bool:
    """Whether the target is a collective op, or a callable from `torch.distributed`."""
    namespace = namespace_of(target)
    return (
        namespace in COLLECTIVES if namespace else _home_of(target).startswith("torch.distributed")
    )


def _home_of(target: Any) -> str:
    """The name of the module that defines a callable or class."""
    if hasattr(target, "__globals__"):  # `__module__` may be that of a function it wraps
        return str(target.__globals__.get("__name__"))
    owner = getattr(target, "__objclass__", None) or getattr(target, "__self__", None)
    return str(getattr(target, "__module__", None) or getattr(owner, "__module__", None))
