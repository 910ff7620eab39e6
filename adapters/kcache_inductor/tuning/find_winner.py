"""Files each kernel's best config under its normalized source, and finds it there.

Left alone, Inductor files a winner under the kernel's numbered name and a list of configs that
changes as it goes.
"""

import copy
import json
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

from kcache_remote import Call, Hook

from ..host import traits
from .best_configs import RemoteAutotuneCache, autotune
from .kernel_source import digest_of_file

_MODULE = "torch._inductor.runtime.triton_heuristics"
IDENTITY = "kcache_identity"
_NEVER_REFINED = ("TEMPLATE", "USER_AUTOTUNE", "FIXED")

winners = Hook(
    "inductor.winners", "tunes each kernel once, whatever its name", requires=(autotune,)
)
winners.needs(f"{_MODULE}:CachingAutotuner._make_launchers CachingAutotuner._precompile_config")
winners.needs("torch._dynamo.device_interface:CudaInterface.Worker.get_device_properties")
winners.needs("torch._inductor.codecache:get_path")
winners.needs("torch._inductor.runtime.runtime_utils:config_ctas_per_cga", since="2.16")
winners.needs(f"{_MODULE}:hash_configs")
winners.needs(f"{_MODULE}:triton_config_to_hashable unique_configs")
winners.needs(f"{_MODULE}:compiled_kernels_for_load", since="2.16")
winners.needs("torch._inductor.runtime.autotune_cache:AutotuneCache.create", "configs_hash")


class Identity(NamedTuple):
    """What a kernel's best config is filed under: its source, GPU and cache tag, and its configs.

    It is kept in the kernel's metadata as a plain tuple, so it reaches workers and cached graphs.
    """

    kernel: str
    configs_hash: str


@winners.wraps(
    f"{_MODULE}:cached_autotune",
    "configs",
    "triton_meta",
    "heuristic_type",
    "filename",
    "inductor_meta",
)
def _identify(call: Call) -> Any:
    """Put a GPU kernel's `Identity` in its metadata, or None if it has nothing to tune."""
    from torch._inductor.runtime.triton_heuristics import hash_configs, unique_configs

    meta, filename = call["inductor_meta"], call["filename"]
    configs, device = unique_configs(call["configs"]), call["triton_meta"].get("device")
    is_on = meta and filename and not meta.get("force_disable_caches")
    if not is_on or _is_placeholder(meta) or getattr(device, "type", None) not in ("cuda", "hip"):
        return call.proceed()
    if not _may_tune(call, configs):
        meta[IDENTITY] = None
        return call.proceed()
    with call.cache.faults.catch("normalize a kernel"):
        source = digest_of_file(filename, normalize=call.cache.settings.normalize)
        tag = f"{source} {traits.gpu_in_any_process(device.index)} {traits.cache_key_tag()}"
        meta[IDENTITY] = tuple(Identity(tag, hash_configs(configs)))
    return call.proceed()


def _is_placeholder(meta: dict[str, Any]) -> bool:
    """Whether this definition, in a graph's wrapper, only stands for one in a file of its own."""
    from torch._inductor.runtime import triton_heuristics

    loading = getattr(triton_heuristics, "compiled_kernels_for_load", None)
    return meta.get("kernel_name") in ((loading and loading.get()) or ())


def _may_tune(call: Call, configs: list[Any]) -> bool:
    """Whether the kernel has several configs to choose from, or may gain some later."""
    meta, kind = call["inductor_meta"], call["heuristic_type"].name
    gains_configs = kind == "REDUCTION" and meta.get("dynamic_scale_rblock", True)
    is_interpreted = os.environ.get("TRITON_INTERPRET") == "1"
    return (len(configs) > 1 or gains_configs or is_refined(meta, kind)) and not is_interpreted


def is_refined(meta: dict[str, Any], kind: str) -> bool:
    """Whether coordinate descent is on and applies to kernels of this heuristic type."""
    return bool(meta.get("coordinate_descent_tuning")) and kind not in _NEVER_REFINED


@winners.wraps(f"{_MODULE}:check_autotune_cache", "configs", "filename", "inductor_meta")
def _look_up(call: Call) -> Any:
    """Look up a kernel's best config by its `Identity`, in place of Inductor's own lookup.

    Returns what Inductor's does: the configs to build (on a hit, only the winner), the
    `AutotuneCache` to save to, and the lookup's state.
    """
    from torch._inductor.runtime.autotune_cache import AutotuneCache
    from torch._inductor.runtime.triton_heuristics import triton_config_to_hashable

    meta, configs = call["inductor_meta"], call["configs"]
    if IDENTITY not in meta:
        return call.proceed()
    if meta[IDENTITY] is None:  # nothing to tune, so nothing to ask the fleet
        return configs, None, {"autotune_cache_state": "only 1 config"}
    identity = Identity(*meta[IDENTITY])
    tuning = AutotuneCache.create(meta, call["filename"], identity.configs_hash)
    if tuning is None or not isinstance((tuning.remote_cache or [None])[0], RemoteAutotuneCache):
        return call.proceed()
    tuning.remote_cache = tuning.remote_cache[0], identity.kernel
    config = None
    with call.cache.faults.catch("read a best config"):
        best = None if call.get("skip_read") else tuning._read()
        if best and best.get("configs_hash") == identity.configs_hash:
            config = _config_of(best, configs, _launch_options())
    if config:
        tuning.kcache_candidates = configs
        state = {"autotune_cache_state": "hit", "best_config": triton_config_to_hashable(config)}
        return [config], tuning, state | {"kcache_best": best}
    return configs, tuning, {"autotune_cache_state": "miss", "num_configs": len(configs)}


def _launch_options() -> tuple[str, ...]:
    """The further options that tell configs apart, on releases that save them with the winner."""
    from torch._inductor.runtime import runtime_utils

    return ("maxnreg", "ctas_per_cga") if hasattr(runtime_utils, "config_ctas_per_cga") else ()


def _config_of(best: dict[str, Any], configs: list[Any], options: Sequence[str] = ()) -> Any:
    """Turn a stored best config into a Triton config. None if it is not clear which it means.

    The result is a copy of one of `configs`, or else one that tuning derived from them.
    """

    def fits(config: Any) -> bool:
        """Whether the stored best config has all of this config's values."""
        shape = {"num_warps": config.num_warps, "num_stages": config.num_stages, **config.kwargs}
        # Inductor drops XBLOCK from a kernel that has no such parameter, after this lookup.
        stored = {"XBLOCK": shape.get("XBLOCK")} | best
        shape |= {name: getattr(config, name, None) for name in options}
        return all(
            stored.get(name) == value for name, value in json.loads(json.dumps(shape)).items()
        )

    fitting = sorted(filter(fits, configs), key=lambda config: -len(config.kwargs))
    if len(fitting) > 1 and len(fitting[0].kwargs) == len(fitting[1].kwargs):
        return None
    config = copy.deepcopy((fitting or configs)[0])
    if not fitting:
        config.kwargs = {name: best.get(name, value) for name, value in config.kwargs.items()}
        config.num_warps, config.num_stages = best["num_warps"], best["num_stages"]
        for name in options:
            value = best.get(name)
            setattr(config, name, tuple(value) if isinstance(value, list) else value)
        if any(isinstance(value, list) for value in config.kwargs.values()):
            return None
    if "extra_options" in best:
        config.extra_options = best["extra_options"]
    return config
