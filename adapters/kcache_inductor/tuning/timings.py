"""The timings behind max-autotune's choices, which Inductor keeps on local disk alone.

The fleet's are read first, so that every host makes the same choices.
"""

import json
import math
import re
import time
from collections import Counter
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

from kcache_remote import Cache, Call, Entry, Hook, Key, Kind, Policy
from kcache_triton.digests import digest, whole

from ..host import toolchain, traits
from ..remote_cache import follows_local
from .kernel_source import digest_of_file

TIMINGS = Kind("timings", Policy.CHOICE)
_FILE = "timings.json"
_BENCHMARKING = "torch._inductor.runtime.benchmarking"
_COLLECTIVE = re.compile(r"(?<![0-9a-z])(c10d|symm_mem)(?![0-9a-z])")  # a digest may hold "c10d"

timings = Hook("inductor.timings", "shares GEMM, template, fusion and padding timings")
timings.needs("torch._inductor.config:autotune_local_cache autotune_remote_cache")
quiet = Hook("inductor.quiet", "holds back uploads while kernels are timed")

_misses: Counter[tuple[Cache, Key]] = Counter()
_known: dict[tuple[Cache, Key | None], Any] = {}
"""What this process has fetched or measured. Inductor asks again at every layer."""


@quiet.wraps(f"{_BENCHMARKING}:Benchmarker.benchmark_cpu")
@quiet.wraps(f"{_BENCHMARKING}:TritonBenchmarker.benchmark_gpu")
@quiet.wraps(f"{_BENCHMARKING}:InductorBenchmarker.benchmark_gpu")
def _time_quietly(call: Call) -> Any:
    with call.cache.quiet():
        return call.proceed()


@timings.wraps(
    "torch._inductor.codecache:PersistentCache.lookup",
    "choices",
    "op",
    "inputs",
    "benchmark",
    "hint_override",
)
def _choices(call: Call) -> Any:
    import torch

    choices, key = call["choices"], None
    with call.cache.contained("derive the key of a GEMM's timings"):
        names = [_name_of(call.cache, choice) for choice in choices]
        # Ranks time a collective together, so one of them must not skip it.
        is_collective = any(map(_COLLECTIVE.search, names))
        devices = {device for device in ("cpu", "cuda") if f"'{device}'" in call["inputs"]}
        if names and devices and not is_collective:
            problem = [call["op"], call["inputs"], call["hint_override"], names]
            precision = torch.backends.cuda.matmul.fp32_precision
            key = _key(call.cache, [*problem, precision], on_cpu="cuda" not in devices)
    if key and (known := _get_sparingly(call.cache, key, is_due=bool(call["benchmark"]))):
        return dict(zip(choices, known, strict=True))
    started = time.monotonic()
    with call.cache.quiet() if call["benchmark"] else nullcontext():
        measured = call.proceed()
    # When nothing ran, that may be this host's bad moment, such as a full GPU.
    if all(choice in measured for choice in choices) and any(map(math.isfinite, measured.values())):
        _put(call.cache, key, [measured[choice] for choice in choices], time.monotonic() - started)
    return measured


def _get_sparingly(cache: Cache, key: Key, *, is_due: bool) -> Any:
    """After a miss the fleet is asked once more, before timing."""
    if _misses[cache, key] < (2 if is_due else 1) and _get(cache, key) is None:
        _misses[cache, key] += 1
    return _known.get((cache, key))


def _name_of(cache: Cache, choice: Any) -> str:
    request = getattr(choice, "bmreq", None)
    if path := getattr(request, "module_path", None):
        return digest_of_file(path, normalize=cache.settings.normalize)
    return str(choice.hash_key())


@timings.wraps("torch._inductor.codegen.triton:TritonScheduling.benchmark_codegened_module", "mod")
def _fusion(call: Call) -> Any:
    if call.get("skip_perf_cache"):  # the caller needs the kernel to have run
        return call.proceed()
    path, key = call["mod"].__file__, None
    with call.cache.contained("derive the key of a fused kernel's timing"):
        source = digest_of_file(path, normalize=call.cache.settings.normalize)
        key = _key(call.cache, [source, call.get("n_spills_threshold")])
    if (known := _get(call.cache, key)) is not None:
        return known, path
    started = time.monotonic()
    with call.cache.quiet():
        result = call.proceed()
    if math.isfinite(result[0]):
        _put(call.cache, key, result[0], time.monotonic() - started)
    return result


@dataclass(frozen=True)
class _SharedPadCache:
    cache: Cache
    disk: Any

    def lookup(self, problem: str) -> Any:
        own = self.disk.lookup(problem)
        with self.cache.contained("look up a padding decision"):
            key = _key(self.cache, ["padding", problem])
            if (shared := _get(self.cache, key)) is not None:
                return shared
            if own is not None:
                _put(self.cache, key, own)
        return own

    def set_value(self, problem: str, *, value: Any) -> None:
        self.disk.set_value(problem, value=value)
        with self.cache.contained("store a padding decision"):
            _put(self.cache, _key(self.cache, ["padding", problem]), value)


@timings.wraps("torch._inductor.fx_passes.pad_mm:get_pad_cache")
def _padding(call: Call) -> Any:
    return _SharedPadCache(call.cache, call.proceed())


def _key(cache: Cache, problem: list[Any], *, on_cpu: bool = False) -> Key | None:
    import torch
    from torch._inductor import config

    if not follows_local(config.autotune_remote_cache, config.autotune_local_cache):
        return None
    parts = {"problem": digest(json.dumps(problem))}
    if on_cpu:
        parts |= {"cpu": traits.cpu(), **toolchain.parts()}
    elif torch.cuda.is_available():
        parts |= {
            "gpu": traits.gpus([torch.cuda.current_device()]),
            "triton": traits.triton_build(),
        }
    else:
        return None
    return cache.key(TIMINGS, whole(parts | {"torch": traits.torch_build()}))


def _get(cache: Cache, key: Key | None) -> Any:
    if key and (cache, key) not in _known and (entry := cache.get(key)):
        _known[cache, key] = json.loads(entry.files[_FILE])
    return _known.get((cache, key))


def _put(cache: Cache, key: Key | None, value: Any, seconds: float = 0.0) -> None:
    if key:
        cache.put(key, Entry({_FILE: json.dumps(value).encode()}, compile_seconds=seconds))
        _known[cache, key] = value
