"""Makes each kernel tune once for the fleet, under its normalized source.

Left alone, Inductor files a winner under the kernel's numbered name and a list of configs that
changes as it goes, saves before tuning has ended, and on some releases tunes again on a hit.
"""

import copy
import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from kcache_remote import Cache, Call, Hook

from . import traits
from .autotune import RemoteAutotuneCache, autotune
from .kernel_source import digest_of_file

_MODULE = "torch._inductor.runtime.triton_heuristics"
_IDENTITY = "kcache_identity"
_NEVER_REFINED = ("TEMPLATE", "USER_AUTOTUNE", "FIXED")

winners = Hook(
    "inductor.winners", "tunes each kernel once, whatever its name", requires=(autotune,)
)
winners.needs(f"{_MODULE}:hash_configs")
winners.needs(f"{_MODULE}:triton_config_to_hashable")
winners.needs("torch._inductor.runtime.autotune_cache:AutotuneCache.create", "configs_hash")


_saved: set[tuple[str, str]] = set()
"""The identities whose winners this process has saved."""


class Identity(NamedTuple):
    """Rides in the kernel's metadata, as a plain tuple, through workers and cached graphs."""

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
    from torch._inductor.runtime.triton_heuristics import hash_configs, unique_configs

    meta, filename = call["inductor_meta"], call["filename"]
    configs, device = unique_configs(call["configs"]), call["triton_meta"].get("device")
    is_on = meta and filename and not meta.get("force_disable_caches")
    if not is_on or getattr(device, "type", None) not in ("cuda", "hip"):
        return call.proceed()
    if not _may_tune(call, configs):
        meta[_IDENTITY] = None
        return call.proceed()
    with call.cache.contained("normalize a kernel"):
        source = digest_of_file(filename, normalize=call.cache.settings.normalize)
        tag = f"{source} {traits.gpu_in_any_process(device.index)} {traits.cache_key_tag()}"
        meta[_IDENTITY] = tuple(Identity(tag, hash_configs(configs)))
    return call.proceed()


def _may_tune(call: Call, configs: list[Any]) -> bool:
    meta, kind = call["inductor_meta"], call["heuristic_type"].name
    gains_configs = kind == "REDUCTION" and meta.get("dynamic_scale_rblock", True)
    is_interpreted = os.environ.get("TRITON_INTERPRET") == "1"
    return (len(configs) > 1 or gains_configs or _is_refined(meta, kind)) and not is_interpreted


def _is_refined(meta: dict[str, Any], kind: str) -> bool:
    return bool(meta.get("coordinate_descent_tuning")) and kind not in _NEVER_REFINED


@winners.wraps(f"{_MODULE}:check_autotune_cache", "configs", "filename", "inductor_meta")
def _look_up(call: Call) -> Any:
    from torch._inductor.runtime.autotune_cache import AutotuneCache
    from torch._inductor.runtime.triton_heuristics import triton_config_to_hashable

    meta, configs = call["inductor_meta"], call["configs"]
    if _IDENTITY not in meta:
        return call.proceed()
    if meta[_IDENTITY] is None:  # nothing to tune, so nothing to ask the fleet
        return configs, None, {"autotune_cache_state": "only 1 config"}
    identity = Identity(*meta[_IDENTITY])
    tuning = AutotuneCache.create(meta, call["filename"], identity.configs_hash)
    if tuning is None or not isinstance((tuning.remote_cache or [None])[0], RemoteAutotuneCache):
        return call.proceed()
    tuning.remote_cache = tuning.remote_cache[0], identity.kernel
    best = tuning._read()
    if (
        best
        and best.get("configs_hash") == identity.configs_hash
        and (config := _config_of(best, configs))
    ):
        state = {"autotune_cache_state": "hit", "best_config": triton_config_to_hashable(config)}
        return [config], tuning, state | {"kcache_best": best}
    return configs, tuning, {"autotune_cache_state": "miss", "num_configs": len(configs)}


def _config_of(best: dict[str, Any], configs: list[Any]) -> Any:
    """One of `configs`, or else one that tuning derived from them. None if that is not clear."""

    def fits(config: Any) -> bool:
        shape = {"num_warps": config.num_warps, "num_stages": config.num_stages, **config.kwargs}
        # Inductor drops XBLOCK from a kernel that has no such parameter, after this lookup.
        stored = {"XBLOCK": shape.get("XBLOCK")} | best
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
        if any(isinstance(value, list) for value in config.kwargs.values()):
            return None
    if "extra_options" in best:
        config.extra_options = best["extra_options"]
    return config


@winners.wraps(
    f"{_MODULE}:CachingAutotuner.recheck_autotune_cache", "self", "reload_kernel_from_src"
)
def _adopt_in_cached_graph(call: Call) -> Any:
    """A cached graph's kernels were pickled before they were tuned, with the writer's paths."""
    from torch._inductor.codecache import get_path

    tuner = call["self"]
    if _IDENTITY not in tuner.inductor_meta:
        return call.proceed()
    tuner.filename = get_path(tuner.kernel_hash, "py")[2]
    _keep_known_winner(tuner, call["reload_kernel_from_src"])
    return None


def _keep_known_winner(tuner: Any, reload_kernel: Any) -> bool:
    """Look the kernel up again, and on a hit leave it with the winner's binary alone."""
    from torch._inductor.runtime import triton_heuristics as heuristics

    built = {heuristics.triton_config_to_hashable(r.config): r for r in tuner.compile_results}
    (config, *_), tuning, tuner.autotune_cache_info = heuristics.check_autotune_cache(
        [result.config for result in tuner.compile_results], tuner.filename, tuner.inductor_meta
    )
    tuner.save_cache_hook = tuning and tuning.save
    if tuner.autotune_cache_info.get("autotune_cache_state") != "hit":
        return False
    if (result := built.get(heuristics.triton_config_to_hashable(config))) is None:
        if tuner.fn.fn is None:
            tuner.fn = reload_kernel().fn
        result = tuner._precompile_config(config)
    result.config.found_by_coordesc = getattr(config, "found_by_coordesc", False)
    tuner.compile_results = [result]
    return True


def _adopt_from_twin(cache: Cache, tuner: Any) -> bool:
    """A graph's kernels are all loaded before any is tuned, and some differ only in name."""
    if tuner.inductor_meta.get(_IDENTITY) not in _saved:
        return False
    if not _keep_known_winner(tuner, getattr(tuner, "_reload_kernel", None)):
        return False
    (result,) = tuner.compile_results
    tuner.launchers = [launcher for launcher in tuner.launchers if launcher.config is result.config]
    tuner._make_launchers()
    _settle_on_hit(cache, tuner)
    return True


@winners.wraps(f"{_MODULE}:CachingAutotuner._dynamic_scale_rblock", "self")
def _settle_without_timing(call: Call) -> Any:
    """Runs once a kernel's launchers exist, and may add more of them."""
    tuner = call["self"]
    if _settle_on_hit(call.cache, tuner):
        return None
    result = call.proceed()
    if len(tuner.launchers) == 1 and not _will_be_refined(tuner):
        _save(tuner, tuner.launchers[0])
    return result


@winners.wraps(f"{_MODULE}:CachingAutotuner.autotune_to_one_config", "self")
def _time_configs(call: Call) -> Any:
    tuner = call["self"]
    if _adopt_from_twin(call.cache, tuner):
        return None
    with _unsaved(tuner), call.cache.quiet():
        result = call.proceed()
    if not _will_be_refined(tuner):
        _save(tuner, tuner.launchers[0])
    return result


@winners.wraps(f"{_MODULE}:CachingAutotuner._coordinate_descent_tuning", "self")
def _refine(call: Call) -> Any:
    tuner, started = call["self"], time.time_ns()
    if _adopt_from_twin(call.cache, tuner):
        return tuner.launchers[0]
    with _unsaved(tuner), call.cache.quiet():
        launcher = call.proceed()
    _save(tuner, launcher, time.time_ns() - started, found_by_coordesc=True)
    return launcher


def _will_be_refined(tuner: Any) -> bool:
    if tuner.inductor_meta.get("combo_tuning_groups"):  # Inductor saves that stage's winner
        return True
    is_pinned = tuner.deterministic_mode and tuner.heuristic_type.name != "POINTWISE"
    is_pinned = is_pinned or not getattr(tuner, "_should_coordesc_tune", True)
    return _is_refined(tuner.inductor_meta, tuner.heuristic_type.name) and not is_pinned


@contextmanager
def _unsaved(tuner: Any) -> Iterator[None]:
    save, tuner.save_cache_hook = tuner.save_cache_hook, None
    try:
        yield
    finally:
        tuner.save_cache_hook = save


def _save(
    tuner: Any, launcher: Any, nanoseconds: int = 0, *, found_by_coordesc: bool = False
) -> None:
    if tuner.save_cache_hook:
        if identity := tuner.inductor_meta.get(_IDENTITY):
            _saved.add(identity)
        tuner.save_cache_hook(
            launcher.config,
            tuner.autotune_time_taken_ns + nanoseconds,
            found_by_coordesc=found_by_coordesc,
            triton_cache_hash=launcher.cache_hash,
        )


def _settle_on_hit(cache: Cache, tuner: Any) -> bool:
    """If the kernel's launcher is a stored winner, see that it is tuned no further."""
    if not (best := (tuner.autotune_cache_info or {}).get("kcache_best")):
        return False
    # Marked only now, since pickling a config, as a compile worker does, drops such marks.
    launcher = tuner.launchers[0]
    launcher.config.found_by_coordesc = best.get("found_by_coordesc", False)
    launcher.config.found_by_combo_autotune = True
    # Triton's hash covers the kernel's name, so the writer's link would lead nowhere here.
    with cache.contained("write a best config"):
        if local_cache := tuner.save_cache_hook.__self__.local_cache:
            disk, path = local_cache
            if disk.get(path) != (linked := best | {"triton_cache_hash": launcher.cache_hash}):
                disk.put(path, linked)
    return True
