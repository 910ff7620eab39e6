"""Completes PyTorch's graph keys.

The completed key is handed back to PyTorch, so that it guards Inductor's disk cache as well.
"""

from __future__ import annotations

import os
import re
import uuid
from typing import TYPE_CHECKING, Any

from kcache_remote import Cache, Call, Hook, Key, Kind, UncertainError
from kcache_triton.digests import digest

from . import traits
from .explaining import explained
from .pickles import stable_pickles

if TYPE_CHECKING:
    from .survey import Survey

FX_GRAPH = Kind("fx-graph")
AOT_AUTOGRAD = Kind("aot-autograd")
_KINDS = {"f": FX_GRAPH, "a": AOT_AUTOGRAD}
# PyTorch's letter for the kind, our digest, and a tag for the CPU that it was made for.
_COMPLETED = re.compile(r"([fa])([0-9a-f]{64})-(any|[0-9a-f]{8})")

graph_keys = Hook("inductor.graph-keys", "adds custom ops, host traits and ranks to graph keys")
graph_keys.needs("torch._inductor.codecache:BypassFxGraphCache")
graph_keys.needs("torch._inductor.cpu_vec_isa:pick_vec_isa")
graph_keys.needs("torch._inductor.cpu_vec_isa:x86_isa_checker")
graph_keys.needs("torch._inductor.lowering:lowerings")
graph_keys.needs("torch._inductor.lowering:maybe_layout_constraints")
graph_keys.needs("torch._higher_order_ops.triton_kernel_wrap:kernel_side_table")

_made: dict[str, Key] = {}


def shared_key(text: str) -> Key | None:
    """The key behind PyTorch's key string, or None for one that was not derived here."""
    match = _COMPLETED.fullmatch(text)
    return match and (_made.get(text) or Key(_KINDS[match[1]], match[2]))


def suits_this_cpu(text: str) -> bool:
    """An AOTAutograd entry names its FX entries by key, so those keys are not derived again."""
    match = _COMPLETED.fullmatch(text)
    return match is None or match[3] == "any" or match[3] == _tag(traits.cpu())


@graph_keys.wraps("torch._inductor.codecache:compiled_fx_graph_hash", "gm", "example_inputs")
def _fx_key(call: Call) -> Any:
    from torch._inductor.codecache import BypassFxGraphCache

    with stable_pickles():
        stock_key, debug_lines = call.proceed()
    reason = "its key could not be completed"
    with call.cache.contained("complete an FX graph's key"):
        from .custom_code import digest_lowered

        try:
            survey = _survey(call["gm"], call["example_inputs"])
            digest_lowered(survey)
            return _complete(call.cache, "f", stock_key, survey), debug_lines
        except UncertainError as doubt:
            reason = str(doubt)
    raise BypassFxGraphCache(reason)


@graph_keys.wraps(
    "torch._functorch._aot_autograd.autograd_cache:autograd_cache_key", "example_inputs", "config"
)
def _aot_key(call: Call) -> Any:
    with stable_pickles():
        stock_key, debug_lines = call.proceed()
    module = call.get("gm") if call.get("mod") is None else call["mod"]
    graph = module if hasattr(module, "graph") else module.gm
    decompositions = call["config"].decompositions or {}
    key = complete_aot_key(call.cache, stock_key, graph, call["example_inputs"], decompositions)
    return key, debug_lines


def complete_aot_key(
    cache: Cache, stock_key: str, graph: Any, inputs: Any, decompositions: Any
) -> str:
    reason = "its key could not be completed"
    with cache.contained("complete an AOTAutograd graph's key"):
        try:
            if not stock_key.startswith("a"):
                raise UncertainError("PyTorch gave it a random key")
            survey = _survey(graph, inputs)
            if survey.foreign or survey.subclasses:
                from .custom_code import digest_traced

                digest_traced(survey, graph, decompositions)
            return _complete(cache, "a", stock_key, survey)
        except UncertainError as doubt:
            reason = str(doubt)
    # A key that nothing can match, not an error: some callers insist that an entry is saved.
    cache.bypass(AOT_AUTOGRAD, reason)
    return f"a{uuid.uuid4().hex}"


def _survey(graph: Any, inputs: Any) -> Survey:
    from .survey import Survey

    survey = Survey()
    survey.add_graph(graph, inputs)
    if survey.gpus and os.environ.get("TRITON_KERNEL_OVERRIDE", "0") != "0":
        raise UncertainError("TRITON_KERNEL_OVERRIDE is set")
    return survey


def _complete(cache: Cache, letter: str, stock_key: str, survey: Survey) -> str:
    parts = {
        "graph": stock_key,
        "python": traits.python(),
        "torch": traits.torch_build(),
        "numerics": traits.numerics(),
    }
    if survey.computes_on_cpu:
        parts["cpu"] = traits.cpu()
    if survey.gpus:
        parts |= {"gpu": traits.gpus(survey.gpus), "triton": traits.triton_build()}
    if survey.depends_on_rank:
        parts["rank"] = traits.rank()
    for name, digests in survey.digests.items():
        parts[f"code of {name}"] = digest(" ".join(digests))
    key = cache.key(_KINDS[letter], parts)
    text = f"{letter}{key.digest}-{_tag(parts['cpu']) if 'cpu' in parts else 'any'}"
    _made[text] = explained(key)
    return text


def _tag(cpu: str) -> str:
    return digest(cpu)[:8]
