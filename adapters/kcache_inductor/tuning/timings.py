"""The timings behind max-autotune's choices, which Inductor keeps on local disk alone.

The fleet's are read first, so that every host makes the same choices.
"""

import json
import math
import re
from collections import Counter
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any

from kcache_remote import Cache, Call, Entry, Hook, Key, PerCache, digest

from ..host import toolchain, traits
from ..kinds import TIMINGS
from ..remote_cache import follows_local
from .kernel_source import digest_of_file

Parts = dict[str, str]

_FILE = "timings.json"
_BENCHMARKING = "torch._inductor.runtime.benchmarking"
_COLLECTIVE = re.compile(r"(?<![0-9a-z])(c10d|symm_mem)(?![0-9a-z])")  # a digest may hold "c10d"

timings = Hook("inductor.timings", "shares GEMM, template, fusion and padding timings")
timings.needs("torch._inductor.config:autotune_local_cache autotune_remote_cache")
quiet = Hook("inductor.quiet", "holds back uploads while kernels are timed")


@dataclass
class _Asked:
    """What this process has asked the fleet already. Inductor asks again at every layer."""

    values: dict[Key, Any] = field(default_factory=dict)
    misses: Counter[Key] = field(default_factory=Counter)


_asked = PerCache(_Asked)


@quiet.wraps(f"{_BENCHMARKING}:Benchmarker.benchmark_cpu")
@quiet.wraps(f"{_BENCHMARKING}:TritonBenchmarker.benchmark_gpu")
@quiet.wraps(f"{_BENCHMARKING}:InductorBenchmarker.benchmark_gpu")
def _time_quietly(call: Call) -> Any:
    """Pause uploads while Inductor times a kernel."""
    with call.cache.uploads.paused():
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
    """Take the fleet's time for each of a GEMM's choices, or time them here if Inductor asks to."""
    choices, parts, measured = call["choices"], None, None
    with call.cache.events.bypass_on_error(TIMINGS, "derive the key of a GEMM's timings"):
        parts = _parts_of_choices(call)

    def measure() -> list[float] | None:
        """Run Inductor's lookup, and return its times in order, or None not to share them."""
        nonlocal measured
        with call.cache.uploads.paused() if call["benchmark"] else nullcontext():
            measured = call.proceed()
        # When nothing ran, that may be this host's bad moment, such as a full GPU.
        is_whole = all(choice in measured for choice in choices)
        is_sound = is_whole and any(map(math.isfinite, measured.values()))
        return [measured[choice] for choice in choices] if is_sound else None

    # After a miss the fleet is asked once more, just before the timing.
    times = _shared(call.cache, parts, measure, most_misses=2 if call["benchmark"] else 1)
    return dict(zip(choices, times, strict=True)) if measured is None else measured


def _parts_of_choices(call: Call) -> Parts | None:
    """The key parts for timing a GEMM's choices. None if ranks must time them together."""
    import torch

    names = [_name_of(call.cache, choice) for choice in call["choices"]]
    devices = {device for device in ("cpu", "cuda") if f"'{device}'" in call["inputs"]}
    if not (names and devices) or any(map(_COLLECTIVE.search, names)):
        return None
    precision = torch.backends.cuda.matmul.fp32_precision
    problem = [call["op"], call["inputs"], call["hint_override"], names, precision]
    return _parts(problem, on_cpu="cuda" not in devices)


def _name_of(cache: Cache, choice: Any) -> str:
    """A choice's name in the key: the digest of its generated module, or else Inductor's hash."""
    request = getattr(choice, "bmreq", None)
    if path := getattr(request, "module_path", None):
        return digest_of_file(path, normalize=cache.settings.normalize)
    return str(choice.hash_key())


@timings.wraps("torch._inductor.codegen.triton:TritonScheduling.benchmark_codegened_module", "mod")
def _fusion(call: Call) -> Any:
    """Take the fleet's time for a fused kernel, or time it here."""
    if call.get("skip_perf_cache"):  # the caller needs the kernel to have run
        return call.proceed()
    path, parts, measured = call["mod"].__file__, None, None
    with call.cache.events.bypass_on_error(TIMINGS, "derive the key of a fused kernel's timing"):
        source = digest_of_file(path, normalize=call.cache.settings.normalize)
        parts = _parts([source, call.get("n_spills_threshold")])

    def measure() -> float | None:
        """Time the kernel with uploads paused. Returns milliseconds, or None if it failed."""
        nonlocal measured
        with call.cache.uploads.paused():
            measured = call.proceed()
        return measured[0] if math.isfinite(measured[0]) else None

    milliseconds = _shared(call.cache, parts, measure)
    return measured or (milliseconds, path)


@dataclass(frozen=True)
class _SharedPadCache:
    """Stands in for Inductor's disk cache of whether padding speeds up a matmul."""

    cache: Cache
    disk: Any

    def lookup(self, problem: str) -> Any:
        """The fleet's decision, or else this host's, which is then shared. None without either."""
        own = self.disk.lookup(problem)
        with self.cache.faults.catch("look up a padding decision"):
            return _shared(self.cache, _parts(["padding", problem]), lambda: own)
        return own

    def set_value(self, problem: str, *, value: Any) -> None:
        """Keep a decision on disk, and share it."""
        self.disk.set_value(problem, value=value)
        with self.cache.faults.catch("store a padding decision"):
            _shared(self.cache, _parts(["padding", problem]), lambda: value, most_misses=0)


@timings.wraps("torch._inductor.fx_passes.pad_mm:get_pad_cache")
def _padding(call: Call) -> Any:
    """Put a `_SharedPadCache` around Inductor's disk cache of padding decisions."""
    return _SharedPadCache(call.cache, call.proceed())


def _parts(problem: list[Any], *, on_cpu: bool = False) -> Parts | None:
    """The key parts for timing a problem on this host. None if autotune caches are off."""
    import torch
    from torch._inductor import config

    if not follows_local(config.autotune_remote_cache, config.autotune_local_cache):
        return None
    parts = {"problem": digest(json.dumps(problem)), "torch": traits.torch_build()}
    if on_cpu:
        return parts | {"cpu": traits.cpu(), **toolchain.parts()}
    if not torch.cuda.is_available():
        return None
    gpu = traits.gpus([torch.cuda.current_device()])
    return parts | {"gpu": gpu, "triton": traits.triton_build()}


def _shared(
    cache: Cache, parts: Parts | None, measure: Callable[[], Any], most_misses: float = math.inf
) -> Any:
    """Return this process's or the fleet's value for a problem, or else `measure` and share one.

    `measure` gives None for a result that is not to be kept. The fleet is asked no more once the
    key has missed `most_misses` times.
    """
    if parts is None:
        return measure()
    asked, key = _asked(cache), cache.key(TIMINGS, parts)
    if most_misses and key in asked.values:
        return asked.values[key]
    if asked.misses[key] < most_misses:
        asked.misses[key] += 1
        value = cache.memoize(
            TIMINGS,
            key=parts,
            build=measure,
            save=_entry_of,
            load=lambda entry: json.loads(entry.files[_FILE]),
            single_flight=False,  # it runs inside a graph's compile, which has the lease
        )
    elif entry := _entry_of(value := measure()):
        cache.put(key, entry)
    if value is not None:
        asked.values[key] = value
    else:
        cache.events.excuse(key)
    return value


def _entry_of(value: Any) -> Entry | None:
    return None if value is None else Entry({_FILE: json.dumps(value).encode()})
