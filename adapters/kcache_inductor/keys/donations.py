"""Lets a cached backward graph run under `retain_graph`, whatever the host that made it did.

A backward graph may overwrite the saved tensors that were donated to it. PyTorch donates none if
the first backward pass keeps its graph, but an entry is loaded before that is known.
"""

import functools
from collections.abc import Callable, Collection
from typing import Any

from kcache_remote import Call

from .hook import graph_keys


@graph_keys.wraps(
    "torch._functorch._aot_autograd.aot_autograd_result:GenericAOTAutogradResult.wrap_post_compile",
    "self",
)
def _protect_donated(call: Call) -> Any:
    """Load an entry so that its backward gets copies of donated tensors under `retain_graph`."""
    entry = call["self"]
    backward, metadata = entry.compiled_bw, entry.runtime_metadata
    if backward is None or not (donated := metadata.bw_donated_idxs):
        return call.proceed()
    finish = backward.post_compile
    backward.post_compile = lambda *arguments: _copying_donated(finish(*arguments), set(donated))
    metadata.bw_donated_idxs = []  # or PyTorch would refuse `retain_graph`
    try:
        return call.proceed()
    finally:
        del backward.post_compile


def _copying_donated(backward: Callable[[list[Any]], Any], donated: Collection[int]) -> Any:
    """Wrap a compiled backward, so that it gets copies of `donated` under `retain_graph`."""
    import torch
    from torch._prims_common import clone_preserve_strides

    @functools.wraps(backward, updated=())
    def run(arguments: list[Any]) -> Any:
        if torch._C._autograd._get_current_graph_task_keep_graph():
            for place in donated:
                arguments[place] = clone_preserve_strides(arguments[place])
        return backward(arguments)

    vars(run).update(_boxed_call=True)
    return torch.compiler.disable(run)  # the backward pass may be called from a compiled function
