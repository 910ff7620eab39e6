"""Caches the traces that have a forward or backward graph which computes nothing.

Inductor does not compile such a graph, so it has no FX key, and PyTorch saves no AOTAutograd entry.
Here it gets a key that spells it out.
"""

import json
from collections.abc import Callable
from typing import Any

from kcache_remote import Call, Hook

from .entries import graphs

_PREFIX = "passes "

pass_through = Hook(
    "inductor.pass-through",
    "caches graphs whose forward or backward computes nothing",
    requires=(graphs,),
    encloses=["inductor.graphs", "inductor.graph-keys", "inductor.explaining", "inductor.flights"],
)
pass_through.needs("torch._inductor.output_code:OutputCode._fx_graph_cache_key")


class Uncompiled:
    """Stands in for a loaded FX graph, and runs a function that takes the list of its arguments."""

    def __init__(self, function: Callable[[list[Any]], Any]) -> None:
        self._function = function
        self._boxed_call = True

    def __call__(self, arguments: list[Any]) -> Any:
        return self._function(arguments)

    def post_compile(self, *arguments: Any) -> None:
        """Do nothing: there is no generated code to prepare."""


@pass_through.wraps("torch._inductor.compile_fx:_compile_fx_inner", "gm")
def _give_key(call: Call) -> Any:
    """Compile a graph. If it only hands on its arguments, give it a key that says which."""
    outputs = _outputs(call["gm"].graph)
    compiled = call.proceed()
    if outputs is not None and not hasattr(compiled, "_fx_graph_cache_key"):
        compiled._fx_graph_cache_key = _PREFIX + json.dumps(outputs)
    return compiled


def _outputs(graph: Any) -> list[dict[str, Any]] | None:
    """For each output, the place of its argument or its constant. None if the graph does more."""
    *inputs, output = graph.nodes
    if any(node.op != "placeholder" for node in inputs):
        return None
    places = {node: {"argument": place} for place, node in enumerate(inputs)}
    results = output.args[0]
    if not all(type(each) in (type(None), bool, int) or each in places for each in results):
        return None
    return [places.get(each, {"constant": each}) for each in results]


@pass_through.wraps("torch._inductor.codecache:FxGraphCache.load_with_key", "key")
def _load(call: Call) -> Any:
    """Load an FX graph, or make the one that such a key spells out."""
    if not call["key"].startswith(_PREFIX):
        return call.proceed()
    outputs = json.loads(call["key"].removeprefix(_PREFIX))

    def run(arguments: list[Any]) -> list[Any]:
        return [arguments[o["argument"]] if "argument" in o else o["constant"] for o in outputs]

    return Uncompiled(run), {}
