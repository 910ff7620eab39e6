"""Tells Inductor's compile workers what they cannot see from their environment."""

from typing import Any

from kcache_remote import Call, Hook

workers = Hook("inductor.workers", "keeps compile workers uncached when a program disables caches")


@workers.wraps(
    "torch._inductor.runtime.triton_heuristics:CachingAutotuner._precompile_config", "self"
)
def _compile_kernel(call: Call) -> Any:
    """A switch that was set in code reaches a worker only inside each kernel's metadata."""
    from torch.compiler import config

    if config.force_disable_caches or not call["self"].inductor_meta.get("force_disable_caches"):
        return call.proceed()
    with config.patch(force_disable_caches=True):
        return call.proceed()
