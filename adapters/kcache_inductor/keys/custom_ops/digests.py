"""Digests of the code from outside PyTorch that a graph calls, at each of the two cache levels."""

import functools
from collections.abc import Iterable, Mapping
from types import FunctionType
from typing import Any

import torch
from torch.fx import GraphModule
from torch.utils._pytree import tree_leaves

from kcache_remote import UncertainError
from kcache_triton.api import function_label

from ..fingerprint import TorchFingerprint, triton_launch
from ..survey import (
    POLICY,
    Survey,
    foreign_arguments,
    is_foreign,
    launches_triton,
    name_of,
    value_of,
)


def digest_lowered(survey: Survey) -> None:
    """Add to the survey digests of the Triton kernels and custom ops that an FX graph names.

    The bodies and backward formulas that were traced are in the graph already.
    """
    _digest_launches(survey)
    for node in survey.foreign:
        for target in () if launches_triton(node) else (node.target, *foreign_arguments(node)):
            if is_foreign(target):
                survey.add_digest(name_of(target), (target, tuple(tree_leaves(value_of(node)))))


def digest_traced(
    survey: Survey, graph: GraphModule, inputs: Iterable[Any], decompositions: Mapping[Any, Any]
) -> None:
    """Add to the survey digests of the outside code that Dynamo's graph calls.

    There a custom op, an allowed function or a call on a tensor subclass is a name for all that
    AOTAutograd will trace. So each distinct call is run on fake inputs, under the modes that the
    graph has at that node.
    """
    _digest_launches(survey)
    if survey.subclasses or not all(map(launches_triton, survey.foreign)):
        from .walk import digest_calls

        digest_calls(survey, graph, inputs, decompositions)


def _digest_launches(survey: Survey) -> None:
    """Add to the survey a digest for each Triton launch. Each kernel is read just once."""
    digest_of = functools.cache(lambda kernel: TorchFingerprint().digest(kernel))
    for node in filter(launches_triton, survey.foreign):
        kernel, constants = triton_launch(node.kwargs)
        survey.add_digest("triton kernels", (digest_of(kernel), constants))


def digest_policies(survey: Survey, graph: GraphModule) -> None:
    """Add to the survey a digest of the policy of each region that is checkpointed selectively.

    It goes by the policy's code and all that it can read, whatever `cache_hash` it declares.
    """
    known: dict[Any, str] = {}
    for place, module in enumerate(graph.modules()):
        if policy := getattr(module, "meta", {}).get(POLICY):
            # Each layer mostly makes a `partial` of its own, of the same things.
            if (parts := tuple(map(id, _parts_of(policy)))) not in known:
                known[parts] = _digest_policy(policy)
            survey.add_digest("checkpoint policies", (place, known[parts]))


def _digest_policy(policy: Any) -> str:
    """Digest a policy. An `UncertainError` names the user's function."""
    try:
        return TorchFingerprint().digest(policy)
    except UncertainError as doubt:
        own = [each for each in _parts_of(policy) if type(each) is FunctionType]
        label = function_label(own[-1].__code__) if own else type(policy).__name__
        raise UncertainError(f"in the checkpoint policy {label}, {doubt}") from None


def _parts_of(function: Any) -> tuple[Any, ...]:
    """The function and the arguments of a `partial`, or else the function alone."""
    if not isinstance(function, functools.partial):
        return (function,)
    return function.func, *function.args, *function.keywords, *function.keywords.values()


def digest_constants(survey: Survey, graph: GraphModule) -> None:
    """Add to the survey digests of the values of the constant tensors in Dynamo's graph.

    PyTorch's key knows them by their shapes alone. Parameters and buffers become inputs, but any
    other tensor's values go into the generated code.
    """
    for module in graph.modules():
        for name, value in vars(module).items():
            if isinstance(value, torch.Tensor):
                survey.add_digest("constants", (name, value))
