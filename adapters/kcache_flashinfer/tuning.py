"""Answers the timings that FlashInfer's autotuner asks for with the fleet's.

The autotuner still lists the tactics, picks the quickest and keeps it, so its own cache files come
first and get the result, and it can only pick a tactic that this host offers.
"""

import inspect
import json
import math
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from kcache_remote import Call, Entry, Hook, Key, PerCache, UncertainError, scoped

from .kinds import TIMINGS
from .tuning_keys import key_parts, name_of

_FILE = "timings.json"
_TUNER = "flashinfer.autotuner:AutoTuner"
_CHOICE = "custom_op", "runners", "inputs"
# The runners in these packages of FlashInfer's launch no collectives.
_LOCAL_PACKAGES = {"fused_moe", "gemm", "grouped_mm", "mla", "trtllm_low_latency_gemm"}

tuning = Hook("flashinfer.autotune", "shares the timings of FlashInfer's autotuner")
tuning.needs("flashinfer.autotuner:_collect_metadata _tactic_to_json is_in_profile_measurement")
tuning.needs("flashinfer.autotuner.autotuner:_profile_measurement_scope", since="0.7")
tuning.needs(f"{_TUNER}.is_tuning_mode")
tuning.needs("flashinfer.autotuner:get_autotune_process_group", since="0.7")
tuning.needs(f"{_TUNER}._effective_measure_policy", since="0.7")
tuning.needs("flashinfer.jit.cpp_ext:get_cuda_version")

Milliseconds = dict[str, list[float]]
"""By a tactic's name, what each of its timings gave. A tactic that failed has none."""


@dataclass
class _Timings:
    """One runner's timings on one set of inputs."""

    key: Key | None = None
    """None if they are not to be shared."""
    fetched: Milliseconds = field(default_factory=dict)
    measured: Milliseconds = field(default_factory=dict)
    seconds: float = 0


@dataclass
class _Tuning:
    """The state of one choice, which times each runner for each profile of shapes."""

    choice: Call
    profile: Any = None
    by_runner: dict[int, _Timings] = field(default_factory=dict)
    """Those of the current profile, by the runner's id."""
    missed: list[_Timings] = field(default_factory=list)


_tuning: ContextVar[_Tuning | None] = ContextVar("tuning", default=None)
_used: PerCache[set[Key]] = PerCache(set)
_cleared: PerCache[set[Key]] = PerCache(set)


def _is_tuning(tuner: Any, /, *arguments: Any, **options: Any) -> bool:
    """Whether the autotuner may time anything. Each launch of a tuned operation asks it too."""
    return getattr(tuner, "is_tuning_mode", False)


@tuning.wraps(f"{_TUNER}.rank_tactics", *_CHOICE, since="0.7", when=_is_tuning)
@tuning.wraps(f"{_TUNER}.choose_one", *_CHOICE, when=_is_tuning)
def _choose(call: Call) -> Any:
    """Let FlashInfer choose, and then share what it timed."""
    with scoped(_tuning, state := _Tuning(call)):
        choice = call.proceed()
    call.cache.faults.raise_if_strict()  # FlashInfer takes any error for a tactic's, and goes on
    for timings in state.missed:
        if timings.key is None:
            continue
        if timings.measured:
            files = {_FILE: json.dumps(timings.measured).encode()}
            call.cache.put(timings.key, Entry(files, compile_seconds=timings.seconds))
        else:  # none of the runner's tactics works, so no host has anything to store
            call.cache.events.excuse(timings.key)
    return choice


@tuning.wraps(f"{_TUNER}._prepare_input_tensors", "profile", "inputs")
def _begin_profile(call: Call) -> Any:
    """Note the profile that is timed next. FlashInfer makes inputs only if it has no result."""
    if (state := _tuning.get()) and call["inputs"] is state.choice["inputs"]:
        state.profile, state.by_runner = call["profile"], {}
    return call.proceed()


@tuning.wraps(
    f"{_TUNER}._profile_single_kernel",
    "self",
    "runner",
    "inputs",
    "tactic",
    "tuning_config",
    "kwargs",
)
def _time(call: Call) -> Any:
    """Return the fleet's timing of a tactic, or time it here."""
    state = _tuning.get()
    # A runner may have others timed, for a shortlist of its own tactics.
    if state is None or not any(each is call["runner"] for each in state.choice["runners"]):
        return call.proceed()
    if (timings := state.by_runner.get(id(call["runner"]))) is None:
        timings = state.by_runner[id(call["runner"])] = _Timings()
        with call.cache.events.compiling(state.choice["custom_op"]):
            _look_up(call, state, timings)
    if timings.key is None:
        return call.proceed()
    if fetched := timings.fetched.get(name_of(call["tactic"])):
        return fetched.pop(0)
    return _measure(call, timings)


@tuning.wraps(f"{_TUNER}.clear_cache")
def _clear(call: Call) -> Any:
    """Have what this process has tuned be timed again, as the program asks."""
    _cleared(call.cache).update(_used(call.cache))
    return call.proceed()


def _look_up(call: Call, state: _Tuning, timings: _Timings) -> None:
    """Fill in the key of a runner's timings, and those of the fleet if it has some."""
    cache = call.cache
    with cache.events.bypass_on_error(TIMINGS, "derive the key of FlashInfer's timings"):
        if _needs_other_ranks(call["runner"]):
            raise UncertainError("its ranks may tune together")
        key = cache.key(TIMINGS, key_parts(state.choice["custom_op"], call, state.profile))
        if key in _cleared(cache):
            raise UncertainError("the program cleared the autotuner's cache")
        timings.key = key
    if timings.key is not None:
        _used(cache).add(timings.key)
        fetched = cache.load(timings.key, partial(_timings_of, call, state.profile))
        if fetched is None:
            state.missed.append(timings)
        else:
            timings.fetched = fetched


def _timings_of(call: Call, profile: Any, entry: Entry) -> Milliseconds:
    """Read an entry's timings, and run the quickest tactic once. Raises if it does not fit."""
    import torch
    from flashinfer.autotuner import AutoTuner

    module: Any = inspect.getmodule(AutoTuner)
    runner, inputs = call["runner"], call["inputs"]
    offered = {name_of(each): each for each in runner.get_valid_tactics(inputs, profile)}
    stored = json.loads(entry.files[_FILE])
    timings = {name: [float(each) for each in times] for name, times in stored.items()}
    quickest = min(timings, key=lambda name: timings[name][0])
    try:
        with module._profile_measurement_scope():
            runner(inputs, tactic=offered[quickest], **call["kwargs"])
    except torch.cuda.OutOfMemoryError:
        return {}  # no fault of the entry's: FlashInfer meets it too, and falls back
    return timings


def _measure(call: Call, timings: _Timings) -> Any:
    """Time a tactic here, and note the result."""
    import torch

    started = call.cache.clock.monotonic()
    try:
        with call.cache.uploads.paused():
            milliseconds = call.proceed()
    except (torch.cuda.OutOfMemoryError, MemoryError):
        timings.key = None  # FlashInfer gives up, so the other tactics stay untimed
        raise
    timings.seconds += call.cache.clock.monotonic() - started
    if math.isfinite(milliseconds):
        timings.measured.setdefault(name_of(call["tactic"]), []).append(milliseconds)
    return milliseconds


def _needs_other_ranks(runner: Any) -> bool:
    """Whether a timing may hold a collective, in which a rank that missed would wait for ever."""
    from flashinfer import autotuner
    from torch import distributed

    if not (distributed.is_available() and distributed.is_initialized()):
        return False
    is_averaged = getattr(autotuner, "get_autotune_process_group", lambda: None)() is not None
    library, package, *_ = *type(runner).__module__.split("."), ""
    is_local = library == "flashinfer" and package in _LOCAL_PACKAGES
    return distributed.get_world_size() > 1 and (is_averaged or not is_local)
