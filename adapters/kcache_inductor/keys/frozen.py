"""What the FX key of a graph with frozen weights must hold, and which entries would hold weights.

PyTorch leaves frozen weights out of the key and the entry: each host folds and packs its own.
Only a scalar, or a vector of up to 8 numbers, is written into the code, and so is in both.
"""

from itertools import filterfalse
from operator import attrgetter
from typing import Any

import torch
from torch._inductor.freezing_utils import has_frozen_params, is_frozen_param
from torch.fx import GraphModule

from kcache_remote import UncertainError

from .survey import Survey


def is_packed(tensor: torch.Tensor) -> bool:
    """Whether the tensor is a frozen weight in oneDNN's own layout."""
    return bool(is_frozen_param(tensor) and tensor.is_mkldnn)


def digest_weights(survey: Survey, graph: GraphModule) -> None:
    """Add to the survey what Inductor reads of frozen weights, and PyTorch's key does not hold.

    It writes the value of each scalar into the code, and loads weights that are tied just once.
    """
    if has_frozen_params(graph):
        weights = list(filter(is_frozen_param, _constants(graph)))
        first: dict[int, int] = {}
        ties = [
            place if each.is_mkldnn else first.setdefault(each.data_ptr(), place)
            for place, each in enumerate(weights)
        ]
        scalars = [each for each in weights if each.dim() == 0]
        survey.add_digest("frozen weights", (tuple(ties), tuple(scalars)))


def storable_constants(graph: GraphModule) -> list[torch.Tensor] | None:
    """The constants that the entry of a graph with frozen weights may hold. Otherwise None."""
    return [*filterfalse(is_frozen_param, _constants(graph))] if has_frozen_params(graph) else None


def check_no_weights_in(compiled: Any, storable: list[torch.Tensor]) -> None:
    """Raise `UncertainError` if Inductor has made a constant of its own, as from a frozen weight.

    The entry would hold it, and the key would not.
    """
    if not set(map(id, compiled.constants.values())) <= set(map(id, storable)):
        raise UncertainError("Inductor has copied frozen weights into the compiled graph")


def _constants(graph: GraphModule) -> list[torch.Tensor]:
    """The tensors that a graph and its subgraphs hold."""
    found = [
        attrgetter(node.target)(module)
        for module in graph.modules()
        if isinstance(module, GraphModule)
        for node in module.graph.find_nodes(op="get_attr")
    ]
    return list(filter(torch.is_tensor, found))
