"""Completes PyTorch's graph keys.

The completed key is handed back to PyTorch, so that it guards Inductor's disk cache as well.
"""

import re
from typing import Any

from kcache_remote import Call, Hook, Key, Kind

from . import traits

FX_GRAPH = Kind("fx-graph")
AOT_AUTOGRAD = Kind("aot-autograd")
_LETTERS = {FX_GRAPH: "f", AOT_AUTOGRAD: "a"}

graph_keys = Hook("inductor.graph-keys", "adds what PyTorch's graph keys leave out")
graph_keys.needs("torch._inductor.cpu_vec_isa:x86_isa_checker")

_made: dict[str, Key] = {}


def shared_key(text: str) -> Key | None:
    """The key behind PyTorch's key string, or None for one that was not completed here."""
    for kind, letter in _LETTERS.items():
        if match := re.fullmatch(letter + r"([0-9a-f]{64})-k", text):
            return _made.get(text) or Key(kind, match[1])
    return None


@graph_keys.wraps("torch._inductor.codecache:compiled_fx_graph_hash", "gm", "example_inputs")
def _fx_key(call: Call) -> Any:
    return _complete(FX_GRAPH, *call.proceed())


@graph_keys.wraps(
    "torch._functorch._aot_autograd.autograd_cache:autograd_cache_key", "example_inputs"
)
def _aot_key(call: Call) -> Any:
    stock_key, debug_lines = call.proceed()
    if not stock_key.startswith("a"):  # a random number, for a graph that has no key
        return stock_key, debug_lines
    return _complete(AOT_AUTOGRAD, stock_key, debug_lines)


def _complete(kind: Kind, stock_key: str, debug_lines: list[str]) -> tuple[str, list[str]]:
    parts = {"python": traits.python(), "torch": traits.torch_build(), "cpu": traits.cpu()}
    key = Key.of(kind, {"graph": stock_key, **parts})
    text = f"{_LETTERS[kind]}{key.digest}-k"
    _made[text] = key
    return text, debug_lines
