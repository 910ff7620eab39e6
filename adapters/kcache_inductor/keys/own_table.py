"""A back end's own table of decompositions, which Inductor gets as a function that does not pickle.

It is left out of PyTorch's FX key and out of the entry. The completed key holds its rules.
"""

from collections.abc import Mapping
from typing import Any

from kcache_remote import Call

from .hook import graph_keys

_ARGUMENT = "get_decomp_fn"


def among(fx_kwargs: Mapping[str, Any]) -> Mapping[Any, Any] | None:
    """The table among the arguments of a compile, or None if it is Inductor's."""
    from torch._inductor.decomposition import select_decomp_table

    function = fx_kwargs.get(_ARGUMENT, select_decomp_table)
    return None if function is select_decomp_table else function()


def left_out_of(fx_kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of a compile without the table."""
    return {name: value for name, value in fx_kwargs.items() if name != _ARGUMENT}


@graph_keys.wraps("torch._inductor.output_code:CompiledFxGraph.prepare_for_serialization", "self")
def _store_without_table(call: Call) -> Any:
    """Take the table out of the copy of a graph that will be pickled. No hit reads it."""
    call["self"].fx_kwargs = left_out_of(call["self"].fx_kwargs)
    return call.proceed()
