"""Loads a stored frame's graph from the AOTAutograd entries that it names."""

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from types import SimpleNamespace
from typing import Any

import torch

from kcache_inductor.api import load_graph
from kcache_remote import scoped
from kcache_traces.checking import MismatchError

from ..entry import Product
from ..frame import Frame

wanted_variant: ContextVar[str | None] = ContextVar("wanted_variant", default=None)
"""The guards of the AOTAutograd entry that is being loaded for a frame."""


def graph_of(frame: Frame, product: Product, variants: Mapping[str, str]) -> Any:
    """The graph as the new bytecode calls it. Raises `MismatchError` if an entry misses."""
    pieces = [_load(frame, key, variants[key]) for key in product.graphs]
    if product.joints is None:
        return torch.compiler.disable(pieces[0])
    scope: dict[str, Any] = {"torch": torch}
    exec(product.joints.code, scope)
    joined = SimpleNamespace()
    for (name, has_one_result), piece in zip(product.joints.pieces, pieces, strict=True):
        setattr(joined, name, _first_result_of(piece) if has_one_result else piece)
    return torch.compiler.disable(lambda *arguments: scope["forward"](joined, *arguments))


def _load(frame: Frame, key: str, variant: str) -> Callable[..., Any]:
    with frame.options(), scoped(wanted_variant, variant):
        graph = load_graph(frame.call.cache, key, getattr(frame.backend, "name", None))
    if graph is None:
        raise MismatchError("its graph could not be loaded")
    return lambda *arguments: graph(list(arguments))


def _first_result_of(piece: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *arguments: piece(*arguments)[0]
