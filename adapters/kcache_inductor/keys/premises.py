"""What a graph's key holds besides the graph and its inputs, read again without either.

A caller that knows by other means that it would get the same graph compares these instead.
"""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

from kcache_remote import Key, UncertainError, digest
from kcache_triton.api import kernels_are_overridden

from ..host import traits
from ..host.traits import rank as rank
from .pickles import keying


class Needs(NamedTuple):
    """Which of a host's traits a graph depends on."""

    cpu: bool = False
    gpus: tuple[str, ...] = ()
    rank: bool = False


class Contents(NamedTuple):
    """What one of Dynamo's graphs holds that its code does not spell out."""

    gpus: tuple[str, ...]
    outside: list[Any]
    """The custom ops, functions, checkpoint policies and Triton kernels that it names."""


def contents_of(graph: Any, inputs: Iterable[Any]) -> Contents:
    """Survey one of Dynamo's graphs. Raises `UncertainError` if it holds data of the program's."""
    from torch.fx import GraphModule

    from . import survey
    from .fingerprint import triton_launch

    (found := survey.Survey()).add_graph(graph, inputs)
    held = (
        getattr(node.graph.owning_module, node.target, None)
        for node in survey.nodes_of(graph)
        if node.op in ("get_attr", "call_module")
    )
    if found.subclasses or not all(isinstance(each, GraphModule) for each in held):
        raise UncertainError("its graph holds a tensor, a tensor subclass or another object")
    outside = []
    for node in found.foreign:
        if survey.launches_triton(node):
            outside.append(triton_launch(node.kwargs)[0])
        else:
            outside += [node.target] * survey.is_foreign(node.target)
            outside += survey.foreign_arguments(node)
    for module in graph.modules():
        outside += filter(survey.is_foreign, _callables_in(module.meta.get(survey.POLICY)))
    return Contents(tuple(sorted(map(str, found.gpus))), outside)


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


def needs_of(key: Key, contents: Contents) -> Needs:
    """The traits that a graph's completed key holds. Raises `UncertainError` for an unknown GPU."""
    if "gpu" in key.parts and not contents.gpus:
        raise UncertainError("only its outside code uses a GPU")
    return Needs("cpu" in key.parts, contents.gpus, "rank" in key.parts)


def premises(needs: Needs) -> dict[str, str]:
    """By subject, this process's traits, switches, settings and changes to PyTorch.

    Call it under the back end's options. Raises `UncertainError` if one cannot be told.
    """
    import torch
    from torch._inductor.codecache import FxGraphCachePickler, FxGraphHashDetails
    from torch._inductor.decomposition import select_decomp_table
    from torch.utils._triton import has_triton_package

    from . import switches
    from .patches import changes

    found = {"the torch build": traits.torch_build(), "torch's install": traits.torch_install()}
    found["the default or autocast dtype"] = traits.numerics()
    if needs.cpu:
        found["the CPU or thread count"] = traits.cpu()
    if needs.gpus:
        if has_triton_package() and kernels_are_overridden():
            raise UncertainError("TRITON_KERNEL_OVERRIDE is set")
        found["the GPU"] = traits.gpus(map(torch.device, needs.gpus))
        found["Triton's build or variables"] = digest(traits.triton_build())
    if needs.rank:
        found["the rank"] = traits.rank()
    switched = switches.of_process(on_cpu=needs.cpu, on_gpu=bool(needs.gpus)) | switches.of_region()
    found |= {f"the switch {name}": value for name, value in switched.items()}
    changed = changes.find(decompositions=select_decomp_table())
    if changed.unknown:  # a compile is watched for these, but what ran before it was not
        raise UncertainError(min(changed.unknown.values()))
    found |= changed.of_process | changed.of_call
    empty = torch.fx.GraphModule({}, torch.fx.Graph())
    with keying():
        details = FxGraphHashDetails(empty, [], {}, [])
        stock = FxGraphCachePickler(empty).get_hash(details)
    return found | {"a setting of Inductor's, or one of torch's files": stock}


def digest_of_code(value: Any) -> str:
    """Digest a custom op, a function or a Triton kernel with all that a compile can read of it.

    Raises `UncertainError` if some of that is out of Python's sight.
    """
    from .custom_ops.definitions import digest_definition

    return digest_definition(value)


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
