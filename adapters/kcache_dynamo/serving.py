"""Restores a frame if one of its key's variants fits, and otherwise has it traced."""

import json
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import Context, copy_context
from dataclasses import dataclass, field
from typing import Any

from torch._dynamo import callback_handler, utils
from torch._dynamo.cache_size import is_recompilation
from torch._dynamo.callback import CallbackTrigger
from torch._dynamo.eval_frame import innermost_backend
from torch._dynamo.guards import get_and_maybe_log_recompilation_reasons

from kcache_remote import Call, Entry, Key, MissReason
from kcache_traces import pickles
from kcache_traces.checking import MismatchError, without_collections
from kcache_traces.reads import files

from . import entry, verifying
from .entry import Product
from .frame import Frame
from .keys import key_of
from .kinds import FRAME
from .restoring.checking import check
from .restoring.graphs import graph_of
from .restoring.installing import Installation
from .writing.product import Draft
from .writing.tracing import trace


def serve(call: Call) -> Any:
    """Do what Dynamo's `_compile` does, without a trace if the fleet has made one that fits."""
    frame, cache = Frame(call), call.cache
    if frame.is_past_limit:
        return call.proceed()
    with cache.events.compiling(frame.label):
        search = _Search(frame)
        with (
            cache.events.bypass_on_error(FRAME, "make a frame's key") as bypass,
            without_collections(),
        ):
            frame.check()
            key = key_of(frame, search.causes)
        if bypass.reason:
            return call.proceed()
        with cache.faults.catch("restore a frame"), without_collections():
            if restored := search.run(key):
                return restored
        if not (cache.settings.writes or search.held):
            return call.proceed()
        return trace(frame, key, lambda draft: search.is_confirmed(key, draft))


@dataclass
class _Search:
    """Tries the variants of one frame's key in turn."""

    frame: Frame
    causes: list[str] = field(default_factory=list)
    """Why each variant was turned down, with the one that came nearest first."""
    held: tuple[str, Product] | None = None
    """The variant and product of the entry that fits, if it is to be verified."""
    _progress: int = -1
    _tried: set[str] = field(default_factory=set)

    def run(self, key: Key) -> Any:
        """Restore the first variant that fits, and return Dynamo's result. Otherwise None."""
        cache, outside = self.frame.call.cache, copy_context()
        while not self.held:
            with cache.events.loading(FRAME) as load:
                if (found := cache.get(key, accept=self._may_fit)) is None:
                    break
                self._tried.add(found.variant)
                try:
                    if restored := self._restore(found, outside):
                        return restored
                    load.miss_reason = MissReason.BEING_VERIFIED
                except MismatchError as mismatch:
                    self._turn_down(str(mismatch), mismatch.progress)
                    load.is_repeated = True
        return None

    def is_confirmed(self, key: Key, fresh: Draft) -> bool:
        """Whether a trace equals the entry that was held for it. If not, it replaces that."""
        if self.held is None:
            return False
        cache, (variant, stored) = self.frame.call.cache, self.held
        cache.events.verified(key, difference := verifying.difference(stored, fresh.product))
        if difference:
            fresh.replace(variant)
        return not difference

    def _may_fit(self, variant: str) -> bool:
        if variant in self._tried:
            return False
        if reason := entry.bypass_in(variant):
            cause = f"a writer could not store it: {reason}"
        else:
            cause = files.changed(entry.files_in(variant), must_be_imported=False)
        if cause:
            self._turn_down(cause, 0)
        return not cause

    def _turn_down(self, cause: str, progress: int) -> None:
        self.causes.insert(0 if progress > self._progress else len(self.causes), cause)
        self._progress = max(progress, self._progress)

    def _restore(self, found: Entry, outside: Context) -> Any:
        """Restore a variant. Raises `MismatchError`. Gives None if it is held for verifying."""
        frame, suffix = self.frame, uuid.uuid4().hex[:12]
        reads, host = pickles.loads(
            found.files[entry.READS], suffix, frame.code.co_filename, frame.code.co_consts
        )
        scope = check(frame, reads, host, found.variant)
        product = pickles.loads(
            found.files[entry.PRODUCT], suffix, frame.code.co_filename, scope.walk.values
        )
        with Installation(frame, reads, product, scope) as installation, _as_a_compile():
            installation.build_guards()
            if frame.call.cache.events.wants_verifying():
                self.held = found.variant, product
                return None
            name = str(frame.call["compile_id"])
            with callback_handler.install_callbacks(CallbackTrigger.DYNAMO, name):
                # Outside the frame's own load, so that the graph's hit counts its own saving.
                variants = json.loads(found.files[entry.GRAPH_VARIANTS])
                graph = variants and outside.run(graph_of, frame, product, variants)
                _log_recompile(frame)
                return installation.finish(graph)


@contextmanager
def _as_a_compile() -> Iterator[None]:
    """Open the records of a compile, which guards and loaded graphs report to."""
    with (
        utils.chromium_event_timed("dynamo", reset_event_log_on_exit=True),
        utils.get_metrics_context(),
        utils.dynamo_timed("kcache.restore_frame", phase_name="entire_frame_compile"),
    ):
        yield


def _log_recompile(frame: Frame) -> None:
    """Say why earlier compiles of this code do not serve, as `TORCH_LOGS=recompiles` asks."""
    call = frame.call
    if is_recompilation(call["cache_size"]) and call["frame"]:
        backend = innermost_backend(call["compiler_fn"])
        get_and_maybe_log_recompilation_reasons(frame.earlier, call["frame"], backend)
