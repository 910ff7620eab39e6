"""Describes what a trace has made, and packs that with its read set as an entry."""

import json
import sys
from dataclasses import replace
from enum import Enum
from types import CodeType
from typing import Any

from kcache_inductor.api import Needs, needs_of
from kcache_remote import Entry, UncertainError, digest

from .. import entry
from ..entry import Guards, Product
from ..frame import Frame
from .leaks import check_for_addresses, check_for_secrets
from .read_set import inlined_files, layouts_of, read_set_of
from .recording import Recording
from .steps import kind_of_guard


class Draft:
    """A frame's entry, but for its graph's variants, which may be known only later."""

    def __init__(self, frame: Frame, recording: Recording, outcome: Any) -> None:
        """Describe a trace that gave `outcome`: Dynamo's result, or the error that it raised.

        Raises `UncertainError` if the frame cannot be stored.
        """
        if recording.doubt or recording.watch.was_displaced:
            raise UncertainError(recording.doubt or "a debugger took over while it was traced")
        self.product = _product_of(frame, recording, outcome)
        self.graph = recording.graphs[0] if self.product.graphs else None
        self._links = list(dict(self.graph.entry_keys()).values()) if self.graph else []
        needs = needs_of(self._links, self.graph.calls.gpus) if self.graph else Needs()
        reads, values = read_set_of(frame, recording, needs, self.product.code)
        check_for_addresses(frame, recording, reads, self.product, values)
        modules = _modules_by_path(frame, recording)
        # A resume function's code depends on which of its arguments are the code's own constants.
        constants = {n: e for n, e in enumerate(frame.code.co_consts) if type(e) is str}
        classes = {n: e for n, e in enumerate(values) if issubclass(type(e), type | Enum)}
        self._files = {
            entry.READS: entry.dumps(reads, recording.installed, modules, constants),
            entry.PRODUCT: entry.dumps(self.product, recording.installed, modules, classes),
        }
        check_for_secrets(frame, recording, reads, self.product, b"".join(self._files.values()))
        self._inlined = inlined_files(recording)
        found = reads.sights, reads.relations, reads.surroundings, self.product.graphs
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
        files = self._files | {entry.GRAPH_VARIANTS: guards.encode()}
        variant = entry.variant_of(self._inlined, digest(self._contents + guards)[:24])
        return Entry(files, self._replaced or variant, seconds, links=self._links)


def _product_of(frame: Frame, recording: Recording, outcome: Any) -> Product:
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
        layouts_of(attempt),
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


def _without_comments(guards: Any) -> Any:
    """The guards on sizes without their comments, which quote the program's lines and paths."""
    return guards and replace(guards, verbose_code_parts=guards.python_code_parts)


def _product_of_skip(frame: Frame, recording: Recording, outcome: Any) -> Product:
    """Describe a frame that Dynamo leaves to Python."""
    if recording.has_compiled:
        raise UncertainError("Dynamo gave up on it after its graph")
    strategy = outcome.frame_exec_strategy
    if not getattr(outcome, "apply_to_code", True):
        raise UncertainError("Dynamo skips it only this once")
    actions = strategy and (int(strategy.cur_action), int(strategy.recursive_action))
    return Product(frame.profile(), actions=actions)


def _modules_by_path(frame: Frame, recording: Recording) -> dict[str, str]:
    """The name of the module for each file that was traced, with "" for the frame's own."""
    names = {each.scope.get("__name__") or "" for each in recording.inlined}
    paths = {getattr(sys.modules.get(name), "__file__", None): name for name in names}
    return {path: name for path, name in paths.items() if path} | {frame.code.co_filename: ""}
