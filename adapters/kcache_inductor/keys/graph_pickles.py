"""Pickles backward graphs node by node, for a host that hits and then needs the graph itself.

PyTorch pickles a graph as code, and traces that code to load it. Control flow cannot be traced so,
and a Triton launch would keep the number that its kernel had in the writer's process.
"""

import copy
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import torch
from torch._higher_order_ops.triton_kernel_wrap import kernel_side_table
from torch._ops import HigherOrderOperator
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx import GraphModule
from torch.fx._graph_pickler import GraphPickler, Options
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from kcache_remote import KcacheError, UncertainError

from .fingerprint import TorchFingerprint, namespace_of, triton_launch
from .survey import launches_triton, nodes_of

# They say where a node came from, with the program's own text, and change no generated code.
_ORIGINS = ("stack", "stack_trace", "from_node")

Launches = list[tuple[str, str]]
"""For each Triton launch in a graph, the digests of its kernel and of its constants."""


def pickle_wiring(graph: GraphModule) -> tuple[bytes, Launches]:
    """The arguments with which `unpickle_wiring` makes the graph again, without its examples."""
    launches = [triton_launch(node.kwargs) for node in nodes_of(graph) if launches_triton(node)]
    digests = [(_digest(kernel), _digest(constants)) for kernel, constants in launches]
    return GraphPickler.dumps(graph, Options(None, lambda _: False)), digests


def unpickle_wiring(pickled: bytes, launches: Launches) -> GraphModule:
    """Make a graph again, with this process's numbers for its Triton kernels and their constants.

    Entries name this function. The kernels are there, since the key was made by tracing them.
    """
    graph = GraphPickler.loads(pickled, None)
    kernels = _numbers(kernel_side_table.id_to_kernel) if launches else {}
    constants = _numbers(kernel_side_table.constant_args) if launches else {}
    nodes = filter(launches_triton, nodes_of(graph))
    for node, (kernel, constant) in zip(nodes, launches, strict=True):
        if kernel not in kernels or constant not in constants:
            raise KcacheError(
                "a Triton kernel in this cached backward graph has changed since the forward pass. "
                "Call torch.compiler.reset() after you change a kernel."
            )
        node.update_kwarg("kernel_idx", kernels[kernel])
        node.update_kwarg("constant_args_idx", constants[constant])
    return copy.deepcopy(graph)  # the copy has a `forward` again


def _numbers(table: Mapping[int, Any]) -> dict[str, int]:
    """The numbers of a table's values, by their digests."""
    numbers = {}
    for number, value in table.items():
        with suppress(UncertainError):
            numbers[_digest(value)] = number
    return numbers


def _digest(value: Any) -> str:
    return TorchFingerprint().digest(value)


class _StaticPickler(GraphPickler):  # type: ignore[misc]
    """Pickles fake tensors of static sizes. A symbolic one would replace the loading frame's."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, ShapeEnv):
            raise UncertainError("it has a dynamic size, as a saved random state does")
        if type(value) is FakeTensor and value._is_view():  # whose base would not pickle
            value = value.detach()
        return super().reducer_override(value)


@dataclass(frozen=True)
class WholeGraph:
    """A pickled graph with all that Inductor needs to compile it. Entries name this class."""

    pickled: bytes
    ops: tuple[str, ...]
    """Those that it calls, by their names under `torch.ops`."""

    @classmethod
    def of(cls, graph: GraphModule, inputs: list[Any], fake_mode: Any) -> "WholeGraph":
        """Pickle a graph and its fake inputs. Raises `UncertainError` unless they load again."""
        if any(map(launches_triton, nodes_of(graph))):
            raise UncertainError("it launches a Triton kernel")
        targets = {node.target for node in nodes_of(graph)}
        ops = [str(each) for each in targets if namespace_of(each)]
        ops += [f"higher_order.{e.name()}" for e in targets if isinstance(e, HigherOrderOperator)]
        options = Options(None, lambda name: not name.endswith(_ORIGINS))
        try:
            whole = cls(_StaticPickler.dumps((graph, inputs), options), tuple(sorted(ops)))
            whole.load(fake_mode)
        except UncertainError:
            raise
        except Exception as error:
            reason = f"it does not pickle ({type(error).__name__})"
            raise UncertainError(reason) from error
        return whole

    @property
    def is_loadable(self) -> bool:
        """Whether this process has all its ops. A module that tracing imports may define one."""
        try:
            return all(attrgetter(name)(torch.ops) for name in self.ops)
        except AttributeError:
            return False

    def load(self, fake_mode: Any) -> tuple[GraphModule, list[Any]]:
        """The graph and its inputs, as tensors of this fake mode."""
        graph, inputs = GraphPickler.loads(self.pickled, fake_mode)
        return copy.deepcopy(graph), inputs
