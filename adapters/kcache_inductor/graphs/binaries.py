"""Keeps a graph's entry to the binaries that loading it needs."""

import pickle
from dataclasses import replace
from typing import Any

from kcache_remote import Cache, Call, Hook, Key, PerCache
from kcache_triton.api import BINARIES, KEY_FILE, kernels

from ..keys.pickles import stable_pickles

bundles = Hook(
    "inductor.bundles", "leaves IRs and timed candidates out of graph entries", requires=(kernels,)
)
bundles.needs("torch._inductor.output_code:CompiledFxGraph._triton_bundle")
bundles.needs("torch._inductor.utils:should_use_remote_fx_graph_cache")
bundles.needs("torch._inductor.runtime.runtime_utils:triton_hash_to_path_key")

_graph_of_binary: PerCache[dict[str, tuple[Key, str]]] = PerCache(dict)
"""By Triton's hash, the key and variant of the fetched graph that brought each binary."""


@bundles.wraps("torch._inductor.triton_bundler:TritonBundler.collect")
def _collect(call: Call) -> Any:
    """Trim Inductor's Triton bundle to the binaries of the kernels that are launched statically.

    Inductor bundles every file of every kernel that it built, though each has an entry of its own.
    A kernel that has no such entry stays whole.
    """
    from torch._inductor.utils import should_use_remote_fx_graph_cache

    bundle, metadata = call.proceed()
    if not (call.cache.settings.writes and should_use_remote_fx_graph_cache()):
        return bundle, metadata
    launched = {each for static in bundle.static_autotuners for each in _hashes(static)}
    kept = []
    for kernel in bundle.kernel_artifacts:
        if not any(file.filename == KEY_FILE for file in kernel.artifacts):
            kept.append(kernel)
        elif kernel.kernel_hash in launched:
            needed = (KEY_FILE, *BINARIES)
            files = [file for file in kernel.artifacts if file.filename.endswith(needed)]
            kept.append(replace(kernel, artifacts=files))
    return replace(bundle, kernel_artifacts=kept), metadata


def note_fetched(cache: Cache, key: Key, graph: Any) -> None:
    """Record which binaries a fetched graph brought, for `remove_from_graph`."""
    if bundle := getattr(graph, "_triton_bundle", None):
        brought_by = key, graph.guards_expr or ""
        _graph_of_binary(cache).update(
            {kernel.kernel_hash: brought_by for kernel in bundle.kernel_artifacts}
        )


def remove_from_graph(cache: Cache, triton_hash: str) -> None:
    """Take a bad binary out of its graph's entry. Hosts then use the kernel's own entry."""
    if triton_hash not in _graph_of_binary(cache):
        return
    key, variant = _graph_of_binary(cache).pop(triton_hash)
    with cache.faults.catch("repair a graph's entry"):
        if entry := cache.get(key, accept=variant.__eq__):
            ((name, pickled),) = entry.files.items()
            graph = pickle.loads(pickled)
            graph._triton_bundle = _without(graph._triton_bundle, triton_hash)
            cache.reject(key, "it holds a binary that does not work", variant=variant)
            with stable_pickles():
                cache.put(key, replace(entry, files={name: pickle.dumps(graph)}))


def _without(bundle: Any, triton_hash: str) -> Any:
    """Inductor's Triton bundle without one binary and the autotuners that launch it."""
    return replace(
        bundle,
        kernel_artifacts=[k for k in bundle.kernel_artifacts if k.kernel_hash != triton_hash],
        static_autotuners=[s for s in bundle.static_autotuners if triton_hash not in _hashes(s)],
    )


def _hashes(static: Any) -> set[str]:
    """The folder names, in Triton's cache, of a statically launched kernel's candidates."""
    from torch._inductor.runtime.runtime_utils import triton_hash_to_path_key

    return {triton_hash_to_path_key(each.kernel.hash) for each in static.kernel.compile_results}
