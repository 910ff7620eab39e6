"""The winners of `@triton.autotune` on hand-written kernels."""

import inspect
import json
import math
from functools import partial
from typing import Any

from kcache_remote import Call, Entry, Hook, gpu_model

from .fingerprint import TritonFingerprint
from .kernel_keys import build_parts, kernel_keys
from .kinds import KERNEL, TUNING
from .switches import why_kernels_are_uncached

_FILE = "timings.json"

tuning = Hook("triton.autotune", "shares the winners of @triton.autotune", requires=(kernel_keys,))
tuning.needs("triton.compiler.compiler:make_backend")
tuning.needs("triton.knobs:runtime.interpret")
tuning.needs("triton.runtime:JITFunction driver")


@tuning.wraps("triton.runtime.autotuner:Autotuner.__init__", "self")
def _route_through_cache(call: Call) -> None:
    """Make the autotuner, and turn on its `cache_results` so that each tuning calls `_tune`.

    The program's own setting is kept in `kcache_uses_disk`. Launches stay untouched.
    """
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
    """Take the fleet's timings of the configs, or time them here. Returns whether it was a hit."""
    return call.cache.memoize(
        TUNING,
        key=lambda: None if why_kernels_are_uncached() else _key_parts(call),
        build=partial(_time_configs, call),
        save=lambda _: _entry_of(call["self"], call["configs"]),
        load=partial(_adopt_timings, call),
        single_flight=False,  # ranks may have to launch a kernel together
    )


def _time_configs(call: Call) -> bool:
    """Tune as Triton would without kcache. Returns whether its own disk cache had the timings."""
    with call.cache.uploads.paused(), call.cache.lookups.sweep(KERNEL):
        uses_disk = getattr(call["self"], "kcache_uses_disk", True)
        return bool(call.proceed() if uses_disk else call.instead(call["bench_fn"]))


def _adopt_timings(call: Call, entry: Entry) -> bool:
    """Give the tuner the fetched timings, and the quickest config as its choice."""
    timings = dict(zip(call["configs"], json.loads(entry.files[_FILE]), strict=True))
    call["self"].cache[call["tuning_key"]] = min(timings, key=timings.__getitem__)
    call["self"].configs_timings = timings
    return True


def _entry_of(tuner: Any, configs: list[Any]) -> Entry | None:
    """The timings of a finished tuning. None if every config failed, as on a GPU that was full."""
    by_text = {str(config.all_kwargs()): ms for config, ms in tuner.configs_timings.items()}
    timings = [by_text[str(config.all_kwargs())] for config in configs]
    if not any(math.isfinite(min(ms) if isinstance(ms, list | tuple) else ms) for ms in timings):
        return None
    return Entry({_FILE: json.dumps(timings).encode()}, notes={"name": tuner.base_fn.__name__})


def _key_parts(call: Call) -> dict[str, str]:
    """The parts of a tuning's key: the kernel, the problem, the configs, the GPU and the build."""
    from triton.runtime import JITFunction

    tuner = kernel = call["self"]
    while not isinstance(kernel, JITFunction):
        kernel = kernel.fn
    # A winner may not even fit under other constants, whether or not the tuning key lists them.
    given = tuner.nargs | inspect.getclosurevars(call["bench_fn"]).nonlocals["kwargs"]
    constants = tuple((p.name, given.get(p.name)) for p in kernel.params if p.is_constexpr)
    return {
        "kernel": TritonFingerprint().digest(kernel),
        "problem": TritonFingerprint().digest((call["tuning_key"], constants)),
        "configs": TritonFingerprint().digest([config.all_kwargs() for config in call["configs"]]),
        **timing_parts(),
    }


def timing_parts() -> dict[str, str]:
    """The key parts for what any Triton kernel's speed depends on: the GPU and Triton's build."""
    import torch
    from triton._C.libtriton import get_cache_invalidating_env_vars
    from triton.compiler.compiler import make_backend
    from triton.runtime import driver

    backend = make_backend(driver.active.get_current_target())
    gpu = gpu_model(torch.cuda.get_device_properties())
    return {"gpu": gpu} | build_parts(backend, get_cache_invalidating_env_vars())
