"""Finds out which entries a graph needs, so that its own entry can link to them."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from kcache_remote import Cache, Call, Hook, Key, scoped
from kcache_triton.api import KERNEL, KEY_FILE, LAUNCHER

from ..kinds import AUTOTUNE, BUNDLED_AUTOTUNE, CPP_KERNEL
from ..tuning import best_configs

_LINKED_KINDS = (CPP_KERNEL, LAUNCHER, AUTOTUNE, BUNDLED_AUTOTUNE)

DEFERRED = "deferred"
"""Stands in an AOTAutograd entry for the FX key of a backward graph that is not compiled yet."""

links = Hook("inductor.links", "links each graph to its kernels and their tuning results")
links.needs("torch._inductor.runtime.triton_heuristics:CachingAutotuner.is_statically_launchable")
links.needs("torch._inductor.runtime.runtime_utils:triton_cache_dir", "device")

_needs: ContextVar[list[Key] | None] = ContextVar("needs", default=None)
last_compiled: ContextVar[tuple[Key, ...]] = ContextVar("last_compiled", default=())
"""The keys of the entries that the graph which this thread compiled last needs."""


@contextmanager
def gathering(cache: Cache) -> Iterator[list[Key]]:
    """List the keys of the entries needed by the generated code that is loaded in the block."""
    with cache.lookups.collecting(_LINKED_KINDS) as needs, scoped(_needs, needs):
        yield needs
    if (outer := _needs.get()) is not None:
        outer += [key for key in needs if key not in outer]


@links.wraps("torch._inductor.graph:GraphLowering._compile_to_module_lines")
def _compile(call: Call) -> Any:
    """Compile and load a graph's generated code, and keep the keys it needs in `last_compiled`."""
    with gathering(call.cache) as needs:
        module = call.proceed()
    last_compiled.set(tuple(needs))
    return module


@links.wraps("torch._inductor.async_compile:AsyncCompile.wait", "scope")
def _gather_triton_needs(call: Call) -> Any:
    """Wait for a graph's kernels, and then add the keys that its Triton kernels need to `_needs`.

    Workers made those lookups, out of this process's sight, so the keys come from the autotuners.
    """
    from torch._inductor.runtime.triton_heuristics import CachingAutotuner

    result = call.proceed()
    if (needs := _needs.get()) is not None and call.cache.settings.writes:
        with call.cache.faults.catch("link a graph to its kernels"):
            for tuner in call["scope"].values():
                if isinstance(tuner, CachingAutotuner):
                    needs.extend(_needs_of(call.cache, tuner))
    return result


def _needs_of(cache: Cache, tuner: Any) -> Iterator[Key]:
    """Yield the keys of a kernel's best config and, if it has just one, of its binary.

    A kernel that is launched statically needs no link to a binary, since the graph's entry holds
    its first candidates. The candidates of any other tuned kernel are added to `unbundled`.
    """
    from torch._inductor.runtime.runtime_utils import triton_cache_dir

    folders = [] if tuner.is_statically_launchable() else [e.cache_hash for e in tuner.launchers]
    if best_config := best_configs.key_of_tuner(tuner):
        best_configs.unbundled(cache).update(folders)
        yield best_config
    if len(folders) == 1:
        root = Path(triton_cache_dir(tuner.triton_meta.get("device") or 0))
        with suppress(OSError):
            yield Key(KERNEL, (root / folders[0] / KEY_FILE).read_text())


def halves_of(entry: Any) -> tuple[str, ...]:
    """PyTorch's keys of the FX graphs in an AOTAutograd entry."""
    halves = (entry.compiled_fw, entry.compiled_bw)
    return tuple(
        half.fx_graph_cache_info[0] for half in halves if hasattr(half, "fx_graph_cache_info")
    )
