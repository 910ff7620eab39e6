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

_ASKED_FOR = (CPP_KERNEL, LAUNCHER, AUTOTUNE, BUNDLED_AUTOTUNE)

links = Hook("inductor.links", "links each graph to its kernels and their tuning results")
links.needs("torch._inductor.runtime.triton_heuristics:CachingAutotuner.is_statically_launchable")
links.needs("torch._inductor.runtime.runtime_utils:triton_cache_dir", "device")

_needs: ContextVar[list[Key] | None] = ContextVar("needs", default=None)
last_compiled: ContextVar[tuple[Key, ...]] = ContextVar("last_compiled", default=())
"""What the graph that this thread compiled last needs."""


@contextmanager
def gathering(cache: Cache) -> Iterator[list[Key]]:
    """The entries that the generated code which is loaded inside needs."""
    with cache.lookups.collecting(_ASKED_FOR) as needs, scoped(_needs, needs):
        yield needs


@links.wraps("torch._inductor.graph:GraphLowering._compile_to_module_lines")
def _compile(call: Call) -> Any:
    with gathering(call.cache) as needs:
        module = call.proceed()
    last_compiled.set(tuple(needs))
    return module


@links.wraps("torch._inductor.async_compile:AsyncCompile.wait", "scope")
def _kernels_are_loaded(call: Call) -> Any:
    """Workers did the asking for Triton kernels, so the kernels themselves are asked here."""
    from torch._inductor.runtime.triton_heuristics import CachingAutotuner

    result = call.proceed()
    if (needs := _needs.get()) is not None and call.cache.settings.writes:
        with call.cache.faults.catch("link a graph to its kernels"):
            for tuner in call["scope"].values():
                if isinstance(tuner, CachingAutotuner):
                    needs.extend(_needs_of(call.cache, tuner))
    return result


def _needs_of(cache: Cache, tuner: Any) -> Iterator[Key]:
    """The graph's entry holds the first candidates of a kernel that is launched statically."""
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
