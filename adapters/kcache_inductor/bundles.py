"""Keeps a graph's entry to the binaries that loading it needs."""

from dataclasses import replace
from typing import Any

from kcache_remote import Call, Hook
from kcache_triton.kernels import BINARIES, KEY_FILE, kernels

bundles = Hook(
    "inductor.bundles", "leaves IRs and timed candidates out of graph entries", requires=(kernels,)
)
bundles.needs("torch._inductor.runtime.runtime_utils:triton_hash_to_path_key")


@bundles.wraps("torch._inductor.triton_bundler:TritonBundler.collect")
def _collect(call: Call) -> Any:
    """Inductor bundles every file of every kernel it built. Each of those has its own entry."""
    from torch._inductor.runtime.runtime_utils import triton_hash_to_path_key

    bundle, metadata = call.proceed()
    if not call.cache.settings.writes:  # what this host built is nowhere else
        return bundle, metadata
    launched = {
        triton_hash_to_path_key(result.kernel.hash)
        for static in bundle.static_autotuners
        for result in static.kernel.compile_results
    }
    kept = []
    for kernel in bundle.kernel_artifacts:
        if not any(file.filename == KEY_FILE for file in kernel.artifacts):
            kept.append(kernel)
        elif kernel.kernel_hash in launched:
            needed = (KEY_FILE, *BINARIES)
            files = [file for file in kernel.artifacts if file.filename.endswith(needed)]
            kept.append(replace(kernel, artifacts=files))
    return replace(bundle, kernel_artifacts=kept), metadata
