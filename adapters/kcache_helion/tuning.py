"""Runs each of Helion's searches once for a fleet.

The hook stands where the search would start, so a pinned config and Helion's own disk cache come
first, and Helion treats the fleet's config as one that it has just found.
"""

import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from kcache_remote import Call, Entry, Hook, UncertainError, checked_parts, scoped
from kcache_triton.api import (
    function_label,
    kernel_keys,
    throwaway_kernels,
    why_kernels_are_uncached,
)

from .keys import key_parts
from .kinds import CONFIG

_FILE = "config.json"

tuning = Hook("helion.autotune", "shares the configs that Helion finds", requires=(kernel_keys,))
tuning.needs("helion.autotuner:FiniteSearch LocalAutotuneCache")
tuning.needs("helion.autotuner.base_cache:helion_key should_skip_cache")
tuning.needs("helion.autotuner.base_search:BaseSearch._search_policy_cacheable", since="1.6")
tuning.needs("helion.runtime.kernel:BoundKernel.to_triton_code")
tuning.needs("helion.runtime.settings:default_autotuner_fn")
tuning.needs("torch.utils._pytree:tree_leaves")

_request: ContextVar[Call | None] = ContextVar("request", default=None)
"""The call with which a kernel has asked for a config, until its search starts."""


@tuning.wraps(
    "helion._compiler.backend:Backend.autotune", "self", "bound_kernel", "args", "force", "kwargs"
)
def _note_request(call: Call) -> Any:
    """Let the search see what the kernel asked for."""
    with scoped(_request, call):
        return call.proceed()


@tuning.wraps("helion.autotuner.base_search:BaseSearch.autotune", "self")
def _search(call: Call) -> Any:
    """Return the fleet's config, or search here and share the winner."""
    if (request := _request.get()) is None:  # the program's own search, or a stage of another
        return call.proceed()
    search = call["self"]
    name = function_label(request["bound_kernel"].kernel.fn.__code__)

    @functools.cache  # the kernel is traced already, so no later change reaches the result
    def key() -> dict[str, str]:
        if reason := _why_uncached(request):
            raise UncertainError(reason)
        return key_parts(search, request["kwargs"])

    if not (request["force"] or search.settings.force_autotune):
        return call.cache.memoize(
            CONFIG,
            key=key,
            build=functools.partial(_run, call),
            save=_entry_of,
            load=functools.partial(_config_of, search.kernel),
            name=name,
        )
    with call.cache.events.compiling(name):
        return _run_forced(call, key)


def _run(call: Call) -> Any:
    """Search as Helion would without kcache. It builds the winner again, and that one is shared."""
    with scoped(_request, None), call.cache.uploads.paused(), throwaway_kernels():
        return call.proceed()


def _run_forced(call: Call, parts: Callable[[], dict[str, str]]) -> Any:
    """Search without a lookup, and share the winner unless the fleet has one."""
    cache, key = call.cache, None
    with cache.events.bypass_on_error(CONFIG, "derive the key of a Helion search"):
        key = cache.key(CONFIG, checked_parts(parts()))
        raise UncertainError("tuning is forced")
    started = cache.clock.monotonic()
    config = _run(call)
    if key is not None:
        cache.put(key, _entry_of(config, cache.clock.monotonic() - started))
    return config


def _entry_of(config: Any, seconds: float = 0) -> Entry:
    return Entry({_FILE: config.to_json().encode()}, compile_seconds=seconds)


def _config_of(kernel: Any, entry: Entry) -> Any:
    """Read an entry's config. Raises if Helion cannot generate the kernel's code with it."""
    from helion import Config

    config = Config.from_json(entry.files[_FILE].decode())
    kernel.to_triton_code(config)
    return config


def _why_uncached(request: Call) -> str:
    """Why the search must neither be read nor shared, or an empty text."""
    from helion.autotuner.base_cache import should_skip_cache
    from helion.runtime.kernel import BoundKernel
    from helion.runtime.settings import default_autotuner_fn
    from torch import distributed

    kernel = request["bound_kernel"]
    settings = kernel.settings
    if should_skip_cache():
        return "HELION_SKIP_CACHE is set"
    if request["self"].name != "triton":
        return "its backend is not Triton"
    if type(kernel) is not BoundKernel or type(request["args"]) not in (tuple, list):
        return "it is tuned with fused code, or for several shapes at once"
    # A rank that hit would skip the collectives in which a rank that missed waits for ever.
    if kernel.env.process_group_name is not None and distributed.get_world_size() > 1:
        return "its ranks tune together"
    if settings.autotuner_fn is not default_autotuner_fn or "AOT" in settings.autotune_cache:
        return "it has an autotuner of its own"
    if getattr(settings, "autotune_best_of_k", 1) > 1 or getattr(settings, "autotune_handoff", 0):
        return "its search is one of several steps"
    if settings.autotune_search_acf:
        return "its configs name control files for ptxas"
    return why_kernels_are_uncached()
