"""Describes what a trace has made, and packs that with its read set as an entry."""

import sys
from typing import Any

from kcache_inductor.api import Needs, needs_of, shared_key
from kcache_remote import Entry, UncertainError, digest

from .. import entry
from ..entry import Guards, Product
from ..frame import Frame
from .leaks import check_for_addresses, check_for_secrets
from .read_set import inlined_files, layouts_of, read_set_of
from .recording import Recording
from .steps import kind_of_guard


class Draft:
    """A frame's entry, but for the variant of its graph, which may be known only later."""

    def __init__(self, frame: Frame, recording: Recording, outcome: Any) -> None:
        """Describe a trace that gave `outcome`: Dynamo's result, or the error that it raised.

        Raises `UncertainError` if the frame cannot be stored.
        """
        if recording.doubt or recording.watch.was_displaced:
            raise UncertainError(recording.doubt or "a debugger took over while it was traced")
        self.product = _product_of(frame, recording, outcome)
        self.graph_key, needs = None, Needs()
        if self.product.graph:
            if (key := shared_key(self.product.graph)) is None:
                raise UncertainError("its graph cannot be cached")
            self.graph_key, needs = key, needs_of(key, recording.graphs[0].calls.gpus)
        reads, values = read_set_of(frame, recording, needs)
        check_for_addresses(recording, reads, self.product, values)
        modules = _modules_by_path(frame, recording)
        self._files = {
            entry.READS: entry.dumps(reads, recording.installed, modules),
            entry.PRODUCT: entry.dumps(self.product, recording.installed, modules),
        }
        check_for_secrets(frame, recording, reads, self.product, b"".join(self._files.values()))
        self._inlined = inlined_files(recording)
        found = reads.sights, reads.relations, reads.surroundings, self.product.graph
        self._contents = digest(repr(found))
        self._replaced = ""

    def replace(self, variant: str) -> None:
        """Have the entry take the place of the stored one that has this variant."""
        self._replaced = variant

    def entry(self, graph_variant: str, seconds: float) -> Entry:
        """The entry, given the guards of the graph's AOTAutograd entry."""
        files = self._files | {entry.GRAPH_VARIANT: graph_variant.encode()}
        variant = entry.variant_of(self._inlined, digest(self._contents + graph_variant)[:24])
        links = [self.graph_key] if self.graph_key else []
        return Entry(files, self._replaced or variant, seconds, links=links)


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
    if recording.graphs and not recording.graphs[0].key:
        raise UncertainError("its graph cannot be cached")
    guards = Guards(
        [
            (each.originating_source, *kind_of_guard(each.create_fn))
            for each in recording.final_guards
        ],
        layouts_of(attempt),
        recording.shape_guards,
        list(attempt.guard_on_key_order),
        recording.input_guards,
        attempt.name_of_builtins_dict_key_in_fglobals,
    )
    graph = recording.graphs[0].key if recording.graphs else ""
    return Product(frame.profile(), outcome.guarded_code.code, guards, graph)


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
