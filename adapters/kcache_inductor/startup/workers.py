"""Starts Inductor's compile workers only when there is work for them.

It also passes `force_disable_caches` on to them, and imports the store's libraries once for all.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from kcache_remote import Call, Hook, scoped

_ASYNC_COMPILE = "torch._inductor.async_compile"

workers = Hook("inductor.workers", "keeps compile workers uncached when a program disables caches")
idle_workers = Hook("inductor.idle-workers", "starts no compile workers for a graph that hits")
idle_workers.needs("torch._functorch._aot_autograd.autograd_cache:should_use_remote_autograd_cache")
preloading = Hook("inductor.preloading", "imports the store's libraries once for all workers")
preloading.needs("torch._inductor.config:worker_start_method")

_deferred_start: list[Call] = []
_loads_in_process: ContextVar[bool] = ContextVar("is_needless", default=False)
_seems_new: ContextVar[Callable[[], bool]] = ContextVar("seems_new", default=lambda: False)


@workers.wraps(
    "torch._inductor.runtime.triton_heuristics:CachingAutotuner._precompile_config", "self"
)
def _compile_kernel(call: Call) -> Any:
    """Build a kernel with `force_disable_caches` set, if its metadata has that switch.

    A switch that was set in code reaches a worker only inside each kernel's metadata.
    """
    from torch.compiler import config

    if config.force_disable_caches or not call["self"].inductor_meta.get("force_disable_caches"):
        return call.proceed()
    with config.patch(force_disable_caches=True):
        return call.proceed()


@idle_workers.wraps(f"{_ASYNC_COMPILE}:AsyncCompile.wakeup")
@idle_workers.wraps(f"{_ASYNC_COMPILE}:maybe_warm_pool")
def _defer_start(call: Call) -> None:
    """Defer the workers' start until `start`, if the remote AOTAutograd cache may hit.

    Inductor would start them ahead of its first lookup. Its first kernel starts them in any case.
    """
    from torch._functorch._aot_autograd.autograd_cache import should_use_remote_autograd_cache

    # Only a writer leaves a hint, so a reader could lack one at every start and still hit.
    expects_miss = call.cache.settings.writes and _seems_new.get()()
    if should_use_remote_autograd_cache() and not expects_miss:
        _deferred_start[:] = [call]
    else:
        call.proceed()


def start() -> None:
    """Start the compile workers, if their start was deferred. Call it when a lookup has missed."""
    while _deferred_start:  # one of the calls makes the other
        _deferred_start.pop().proceed()


@contextmanager
def starting_early_if(seems_new: Callable[[], bool]) -> Iterator[None]:
    """Inside the block, have a writer start the workers without delay if `seems_new()` is true.

    Until the workers are up, Inductor builds in the program, so a late start slows a compile.
    """
    with scoped(_seems_new, seems_new):
        yield


@contextmanager
def loading_in_process() -> Iterator[None]:
    """Use no workers inside the block, since this process holds what was prefetched for kernels."""
    with scoped(_loads_in_process, True):
        yield


@idle_workers.wraps(f"{_ASYNC_COMPILE}:AsyncCompile.use_process_pool")
def _use_process_pool(call: Call) -> bool:
    """Tell Inductor to use no workers inside `loading_in_process`."""
    return not _loads_in_process.get() and bool(call.proceed())


@preloading.wraps(f"{_ASYNC_COMPILE}:pre_fork_setup")
def _prepare_to_fork(call: Call) -> Any:
    """Import the store's libraries in the pool's own process, before it forks its workers.

    Under the other start methods this runs in the program, which may never need boto3.
    """
    from torch._inductor import config

    if config.worker_start_method == "subprocess":
        call.cache.uploads.prepare_to_fork()
    return call.proceed()
