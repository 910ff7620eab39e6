"""Describes what a trace has made, and packs that with its read set as an entry."""

import json
import sys
from collections.abc import Iterator
from dataclasses import replace
from enum import Enum
from types import CodeType
from typing import Any

import torch
from torch._dynamo.guards import convert_to_concrete_values

from kcache_inductor.api import Needs, needs_of
from kcache_remote import Entry, UncertainError, digest
from kcache_traces import pickles
from kcache_traces.reads import files
from kcache_traces.reads.tensors import Dynamic
from kcache_traces.writing.leaks import check_for_addresses, check_for_secrets
from kcache_traces.writing.read_set import read_set_of
from kcache_traces.writing.steps import kind_of_guard

from .. import attention, entry
from ..entry import Guards, Host, Product
from ..frame import Frame
from .recording import FrameRecording


class Draft:
    """A frame's entry, but for its graph's variants, which may be known only later."""

    def __init__(self, frame: Frame, recording: FrameRecording, outcome: Any) -> None:
        """Describe a trace that gave `outcome`: Dynamo's result, or the error that it raised.

        Raises `UncertainError` if the frame cannot be stored.
        """
        if recording.doubt:
            raise UncertainError(recording.doubt)
        self.product = _product_of(frame, recording, outcome)
        self.graph = recording.graphs[0] if self.product.graphs else None
        self._links = list(dict(self.graph.entry_keys()).values()) if self.graph else []
        needs = needs_of(self._links, self.graph.calls.gpus) if self.graph else Needs()
        code = self.product.code
        reads, values = read_set_of(frame, recording, code, _symbolic(recording))
        if doubt := _doubt_of_subclasses(values) or recording.doubt:
            raise UncertainError(doubt)
        settles_attention = attention.order() != recording.attention
        host = Host(tuple(needs), frame.surroundings(needs), settles_attention)
        check_for_addresses(frame, recording, reads, code, values)
        modules = _modules_by_path(frame, recording)
        # A resume function's code depends on which of its arguments are the code's own constants.
        constants = {n: e for n, e in enumerate(frame.code.co_consts) if type(e) is str}
        classes = {n: e for n, e in enumerate(values) if issubclass(type(e), type | Enum)}
        self._files = {
            entry.READS: pickles.dumps((reads, host), recording.installed, modules, constants),
            entry.PRODUCT: pickles.dumps(self.product, recording.installed, modules, classes),
        }
        check_for_secrets(frame, recording, reads, code, b"".join(self._files.values()))
        self._inlined = files.digests_of(each.scope for each in recording.inlined)
        found = reads.sights, reads.relations, host.surroundings, self.product.graphs
        self._contents = digest(repr(found))
        self._replaced = ""

    def replace(self, variant: str) -> None:
        """Have the entry take the place of the stored one that has this variant."""
        self._replaced = variant

    def entry(self, seconds: float) -> Entry:
        """The entry, once the graph `is_settled`. Raises `UncertainError`."""
        if self.graph and self.graph.doubt:
            raise UncertainError(self.graph.doubt)
        guards = json.dumps(self.graph.variants if self.graph else {}, sort_keys=True)
        packed = self._files | {entry.GRAPH_VARIANTS: guards.encode()}
        variant = entry.variant_of(self._inlined, digest(self._contents + guards)[:24])
        return Entry(packed, self._replaced or variant, seconds, links=self._links)


def _product_of(frame: Frame, recording: FrameRecording, outcome: Any) -> Product:
    """Describe the new bytecode and its guards, or Dynamo's choice to skip the frame."""
    if isinstance(outcome, Exception) or outcome.guarded_code is None:
        return _product_of_skip(frame, recording, outcome)
    attempt = recording.attempts[-1]
    is_wrapped = getattr(attempt, "torch_function_subclass_inlined", False)
    if is_wrapped or attempt.shape_env.specializations or len(recording.graphs) > 1:
        raise UncertainError("Dynamo wraps its graph, or has made several")
    if recording.final_guards is None or getattr(attempt, "compile_on_one_rank", False):
        raise UncertainError("its guards were not built as usual")
    guards = Guards(
        [
            (each.originating_source, *kind_of_guard(each.create_fn))
            for each in recording.final_guards
        ],
        _layouts_of(attempt),
        _without_comments(recording.shape_guards),
        list(attempt.guard_on_key_order),
        recording.input_guards,
        attempt.name_of_builtins_dict_key_in_fglobals,
    )
    # torch 2.11 holds the code of some resume functions as a constant, and knows it by identity.
    names = {id(each): name for name, each in recording.installed.items() if type(each) is CodeType}
    code = outcome.guarded_code.code
    code = code.replace(co_consts=tuple(names.get(id(each), each) for each in code.co_consts))
    product = Product(frame.profile(), code, guards)
    for graph in recording.graphs:
        product.graphs, product.joints = tuple(text for text, _ in graph.entry_keys()), graph.joints
    return product


def _layouts_of(attempt: Any) -> dict[Any, dict[str, list[int | None]]]:
    """By source, each input's sizes and strides, with None for a symbol."""
    return {
        source: {name: convert_to_concrete_values(layout[name]) for name in ("size", "stride")}
        for source, layout in attempt.input_source_to_sizes_strides.items()
    }


def _symbolic(recording: FrameRecording) -> Iterator[tuple[Any, Dynamic | bool]]:
    """Yield the source of each input with its symbolic sizes, and of each symbolic integer."""
    for attempt in recording.attempts:  # the last one has the last word
        for source, layout in _layouts_of(attempt).items():
            masks = (tuple(each is None for each in layout[name]) for name in ("size", "stride"))
            yield source, Dynamic(*masks)
    yield from ((source, True) for source in recording.symbols)


def _doubt_of_subclasses(values: list[Any]) -> str:
    """Name a tensor subclass among these values. Dynamo wraps the graph of a frame with one."""
    kinds = {type(each) for each in values} - {torch.Tensor, torch.nn.Parameter}
    names = [each.__name__ for each in kinds if issubclass(each, torch.Tensor)]
    return f"it reads a {min(names)}, which is a tensor subclass" if names else ""


def _without_comments(guards: Any) -> Any:
    """The guards on sizes without their comments, which quote the program's lines and paths."""
    return guards and replace(guards, verbose_code_parts=guards.python_code_parts)


def _product_of_skip(frame: Frame, recording: FrameRecording, outcome: Any) -> Product:
    """Describe a frame that Dynamo leaves to Python."""
    if recording.has_compiled:
        raise UncertainError("Dynamo gave up on it after its graph")
    strategy = outcome.frame_exec_strategy
    if not getattr(outcome, "apply_to_code", True):
        raise UncertainError("Dynamo skips it only this once")
    actions = strategy and (int(strategy.cur_action), int(strategy.recursive_action))
    return Product(frame.profile(), actions=actions)


def _modules_by_path(frame: Frame, recording: FrameRecording) -> dict[str, str]:
    """The name of the module for each file that was traced, with "" for the frame's own."""
    names = {each.scope.get("__name__") or "" for each in recording.inlined}
    paths = {getattr(sys.modules.get(name), "__file__", None): name for name in names}
    return {path: name for path, name in paths.items() if path} | {frame.code.co_filename: ""}
