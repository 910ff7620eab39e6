"""The key of one runner's timings on one set of inputs."""

import dataclasses
import enum
import functools
import json
import os
import re
from collections.abc import Mapping
from importlib import metadata
from typing import Any

from kcache_remote import Call, Fingerprint, UncertainError, digest, gpu_model

# Those that say where things are, what is logged or whether to build. All others are in the key.
_HARMLESS_VARIABLES = re.compile(
    r"FLASHINFER_(.*_(DIR|LAUNCHER|THREADS|JOBS)|(LOG|DUMP_|TRACE_|CUBIN|DISABLE_JIT).*"
    r"|NO_DOWNLOAD|NVCC|WORKSPACE_BASE)"
)
_PLAIN = (type(None), bool, int, float, str)
_DEEPEST = 6


class _RunnerFingerprint(Fingerprint):
    libraries = Fingerprint.libraries | {"flashinfer", "torch"}


def key_parts(operation: str, timing: Call, profile: Any) -> dict[str, str]:
    """The parts of the key for all tactics of the runner that `timing` is about to time."""
    import flashinfer
    import torch

    tuner, runner, inputs = timing["self"], timing["runner"], timing["inputs"]
    policy = getattr(tuner, "_effective_measure_policy", None)
    described = {
        "runner": (_code_of(runner), _options_of(runner), runner.get_cache_key_extras(inputs)),
        "inputs": (inputs, timing["kwargs"]),
        "method": (tuner.warmup, tuner.repeat, _plain_fields(timing["tuning_config"]), policy),
        "variables": _variables(),
    }
    tactics = runner.get_valid_tactics(inputs, profile)
    return {
        "operation": f"{operation} {type(runner).__name__}",
        **{name: digest(repr(_outline(value))) for name, value in described.items()},
        "tactics": digest(" ".join(map(name_of, tactics))),
        "flashinfer": f"{flashinfer.__version__} {flashinfer.__git_version__}",
        "libraries": _libraries(),
        "gpu": gpu_model(torch.cuda.get_device_properties()),
    }


def name_of(tactic: Any) -> str:
    """A tactic as JSON, which is the same text on every host."""
    from flashinfer.autotuner import _tactic_to_json

    try:
        return json.dumps(_tactic_to_json(tactic))
    except TypeError:
        raise UncertainError("its tactics are not plain data") from None


def _code_of(runner: Any) -> str:
    """FlashInfer's own runners count by name. Any other counts by all that its code can read."""
    kind = type(runner)
    if kind.__module__.startswith("flashinfer."):
        return f"{kind.__module__}.{kind.__qualname__}"
    return _RunnerFingerprint().digest(kind)


def _options_of(runner: Any) -> dict[str, Any]:
    """A runner's attributes, without the caches that it fills as it runs."""
    return {name: value for name, value in vars(runner).items() if not name.endswith("_cache")}


def _plain_fields(config: Any) -> dict[str, Any]:
    """A tuning config's switches. Its other fields make the inputs, which are in the key."""
    return {name: value for name, value in vars(config).items() if isinstance(value, _PLAIN)}


def _outline(value: Any, depth: int = 0) -> Any:
    """Reduce a value to plain data: a tensor to its layout, and a handle to its type.

    What this leaves out can make the fleet's choice a slower one, but no wrong one: the tactics
    are those that the runner offers on this host, and the quickest is tried before it is taken.
    """
    import torch

    if isinstance(value, enum.Enum | torch.dtype):
        return str(value)
    if isinstance(value, _PLAIN):
        return value
    if isinstance(value, torch.Tensor):
        return str(value.dtype), tuple(value.shape), value.stride()
    if depth > _DEEPEST:
        return type(value).__name__
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        value = sorted(value.items(), key=lambda item: str(_outline(item[0])))
        return [(_outline(name), _outline(each, depth + 1)) for name, each in value]
    if isinstance(value, list | tuple):
        return [_outline(each, depth + 1) for each in value]
    return type(value).__name__


def _variables() -> dict[str, str]:
    ours = (name for name in os.environ if name.startswith("FLASHINFER_"))
    return {name: os.environ[name] for name in ours if not _HARMLESS_VARIABLES.fullmatch(name)}


@functools.cache
def _libraries() -> str:
    """The releases of the compilers and libraries whose kernels the runners launch."""
    import torch
    from flashinfer.autotuner import _collect_metadata
    from flashinfer.jit.cpp_ext import get_cuda_version

    releases = {name: each for name, each in _collect_metadata().items() if "version" in name}
    releases |= {"torch": torch.__version__, "nvcc": get_cuda_version(), "dsl": _cute_dsl()}
    return ", ".join(f"{name.removesuffix('_version')} {each}" for name, each in releases.items())


def _cute_dsl() -> str:
    try:
        return metadata.version("nvidia-cutlass-dsl")
    except metadata.PackageNotFoundError:
        return "none"
