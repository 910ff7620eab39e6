"""The winners of `@triton.autotune` on hand-written kernels."""

import inspect
import json
import math
import time
from typing import Any

from kcache_remote import Cache, Call, Entry, Hook, Key, Kind, Policy, UncertainError

from .kernel_keys import KERNEL, build_parts, kernel_keys
from .kernels import switched_off

TUNING = Kind("triton-autotune", Policy.CHOICE)
_FILE = "timings.json"

tuning = Hook("triton.autotune", "shares the winners of @triton.autotune", requires=(kernel_keys,))
tuning.needs("triton.compiler.compiler:make_backend")
tuning.needs("triton.knobs:runtime.interpret")
tuning.needs("triton.runtime:JITFunction driver")


@tuning.wraps("triton.runtime.autotuner:Autotuner.__init__", "self")
def _route_through_cache(call: Call) -> None:
    """Only tuning then comes here. Launches stay untouched."""
    from triton import knobs

    call.proceed()
    tuner = call["self"]
    tuner.kcache_uses_disk, tuner.cache_results = tuner.cache_results, not knobs.runtime.interpret


@tuning.wraps(
    "triton.runtime.autotuner:Autotuner.check_disk_cache",
    "self",
    "tuning_key",
    "configs",
    "bench_fn",
)
def _tune(call: Call) -> bool:
    cache, tuner, configs, key = call.cache, call["self"], call["configs"], None
    with cache.contained("look up a Triton kernel's best config"):
        try:
            key = None if switched_off() else _key(call)
        except UncertainError as doubt:
            cache.bypass(TUNING, str(doubt))
        if key and (entry := cache.get(key)):
            timings = dict(zip(configs, json.loads(entry.files[_FILE]), strict=True))
            tuner.cache[call["tuning_key"]] = min(timings, key=timings.__getitem__)
            tuner.configs_timings = timings
            return True
    started = time.monotonic()
    with cache.quiet(), cache.sweeping(KERNEL):
        uses_disk = getattr(tuner, "kcache_uses_disk", True)
        was_on_disk = call.proceed() if uses_disk else call.instead(call["bench_fn"])
    if key:
        _share(cache, key, tuner, configs, time.monotonic() - started)
    return bool(was_on_disk)


def _share(cache: Cache, key: Key, tuner: Any, configs: list[Any], seconds: float) -> None:
    with cache.contained("store a Triton kernel's best config"):
        by_text = {str(config.all_kwargs()): ms for config, ms in tuner.configs_timings.items()}
        timings = json.dumps([by_text[str(config.all_kwargs())] for config in configs])
        if not any(
            math.isfinite(min(ms) if isinstance(ms, list | tuple) else ms)
            for ms in by_text.values()
        ):
            return  # every config failed, which may be this host's bad moment
        notes = {"name": tuner.base_fn.__name__}
        cache.put(key, Entry({_FILE: timings.encode()}, compile_seconds=seconds, notes=notes))


def _key(call: Call) -> Key:
    import torch
    from triton._C.libtriton import get_cache_invalidating_env_vars
    from triton.compiler.compiler import make_backend
    from triton.runtime import JITFunction, driver

    from .fingerprint import TritonFingerprint, gpu_model

    tuner = kernel = call["self"]
    while not isinstance(kernel, JITFunction):
        kernel = kernel.fn
    # A winner may not even fit under other constants, whether or not the tuning key lists them.
    given = tuner.nargs | inspect.getclosurevars(call["bench_fn"]).nonlocals["kwargs"]
    constants = tuple((p.name, given.get(p.name)) for p in kernel.params if p.is_constexpr)
    backend = make_backend(driver.active.get_current_target())
    parts = {
        "kernel": TritonFingerprint().digest(kernel),
        "problem": TritonFingerprint().digest((call["tuning_key"], constants)),
        "configs": TritonFingerprint().digest([config.all_kwargs() for config in call["configs"]]),
        "gpu": gpu_model(torch.cuda.get_device_properties()),
    }
    return call.cache.key(TUNING, parts | build_parts(backend, get_cache_invalidating_env_vars()))
