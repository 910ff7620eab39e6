"""The code from outside PyTorch behind a graph, for a library that loads it without a trace.

Each function imports its helpers, and so torch, only when it runs.
"""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

from kcache_remote import UncertainError


class Calls(NamedTuple):
    """What one of Dynamo's graphs needs that its code does not spell out."""

    outside: list[Any]
    """Each custom op, outside function, checkpoint policy and Triton kernel, once."""
    computes_on_cpu: bool
    gpus: set[Any]
    holds_objects: bool
    """Whether it has a tensor, a module or another object as an attribute."""


def outside_calls(graph: Any, inputs: Iterable[Any]) -> Calls:
    """Survey one of Dynamo's graphs. Raises `UncertainError` if only a trace could key it."""
    from . import survey
    from .fingerprint import triton_launch

    (found := survey.Survey()).add_graph(graph, inputs)
    if found.subclasses:
        name = min(each.__name__ for each in found.subclasses)
        raise UncertainError(f"only a trace shows what the tensor subclass {name} does")
    outside = []
    for node in found.foreign:
        if survey.launches_triton(node):
            outside.append(triton_launch(node.kwargs)[0])
        elif node.op == "call_function":
            outside += filter(survey.is_foreign, (node.target, *survey.foreign_arguments(node)))
        else:
            raise UncertainError(f"its graph calls the module {node.target} whole")
    for module in graph.modules():
        policy = getattr(module, "meta", {}).get(survey.POLICY)
        outside += filter(survey.is_foreign, _callables_in(policy))
    distinct = list({id(each): each for each in outside}.values())
    return Calls(distinct, found.computes_on_cpu, found.gpus, _holds_objects(graph))


def _holds_objects(graph: Any) -> bool:
    from torch.fx import GraphModule

    from .survey import nodes_of

    nodes = (node for node in nodes_of(graph) if node.op in ("get_attr", "call_module"))
    held = (getattr(node.graph.owning_module, node.target, None) for node in nodes)
    return not all(isinstance(each, GraphModule) for each in held)


def _callables_in(value: Any) -> Iterator[Any]:
    """Yield a policy's function, or the callables that a `partial` is made of."""
    if type(value) is partial:
        value = [value.func, *value.args, *value.keywords.values()]
    if type(value) in (list, tuple):
        for each in value:
            yield from _callables_in(each)
    elif callable(value):
        yield value
    elif type(value) not in (type(None), bool, int, float, str):
        raise UncertainError("a checkpoint policy is given an object")


def digest_rules(value: Any) -> tuple[str, list[Any]]:
    """Digest an op, a function or a kernel by all the code that a compile can run for it.

    Also returns the Python functions of each custom op among that. Raises `UncertainError`.
    """
    from .custom_ops.rules import RuleFingerprint

    fingerprint = RuleFingerprint()
    return fingerprint.digest(value), fingerprint.functions


def is_custom_op(value: Any) -> bool:
    """Whether the value is an op that PyTorch itself does not define."""
    from . import fingerprint

    return fingerprint.is_custom_op(value)


def is_own_module(name: object) -> bool:
    """Whether a module is PyTorch's, the standard library's, kcache's or one that PyTorch uses."""
    from .patches import provenance

    return provenance.is_own_module(name)


def outside_code(values: Iterable[Any]) -> list[Any]:
    """The callables from outside PyTorch among these values, or inside PyTorch's wrappers there."""
    from .patches import provenance

    return provenance.outside_code(values)
