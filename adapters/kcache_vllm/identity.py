"""What vLLM itself adds to a compile: its install, its variables and its config.

They are what vLLM's own key holds, less the paths and addresses that differ between equal pods.
"""

import copy
import functools
import json
import os
import re
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from kcache_remote import Call, HeadStart, digest, scoped

from .hook import models

# A variable with such a name says where something is, or is a secret. One that the model's code
# reads is compared all the same, as every value is that the trace read.
_OF_THE_POD = re.compile(r".*_(DIR|FOLDER|HOME|PATH|ROOT|HOST|HOSTNAME|IPS?|PORT|URL|KEY|TOKEN)")
_MODEL_PATHS = ("model", "model_weights", "generation_config", "revision", "code_revision")

_hashing = HeadStart()
_compiled_for: ContextVar[str] = ContextVar("compiled_for", default="")


def of_code() -> str:
    """A digest of all that vLLM's own passes and patches can read, for the keys of graphs."""
    return digest(f"{install()} {_compiled_for.get()}")


@models.wraps("vllm.compilation.backends:VllmBackend.__call__", "self")
def _compile_pieces(call: Call) -> Any:
    """Run vLLM's back end, with its variables and config in the keys of the graphs' passes."""
    with scoped(_compiled_for, digest(repr((variables(), settings(call["self"].vllm_config))))):
        return call.proceed()


@models.wraps("vllm.compilation.wrapper:TorchCompileWithNoGuardsWrapper.__init__")
def _start_hashing(call: Call) -> None:
    """Make a model, and hash vLLM's install while the model's weights load."""
    call.proceed()
    _hashing.start(_hash_install)


def install() -> str:
    """A digest of vLLM's Python files. Images often patch them and keep the version."""
    _hashing.wait()
    return _hash_install()


@functools.cache
def _hash_install() -> str:
    import vllm

    root = Path(vllm.__file__).parent
    files = (
        (os.path.relpath(folder, root), name, digest(Path(folder, name).read_bytes()))
        for folder, _, names in os.walk(root, followlinks=True)
        for name in names
        if name.endswith(".py")
    )
    return digest(repr(sorted(files)))


def variables() -> dict[str, str]:
    """By name, the variables that vLLM says a compile can read."""
    from vllm import envs

    return {
        name: _shown(value)
        for name, value in sorted(envs.compile_factors().items())
        if isinstance(value, bool) or not _OF_THE_POD.fullmatch(name)
    }


def settings(config: Any) -> dict[str, str]:
    """By name, the parts of a `VllmConfig` that vLLM says a compile can read.

    Where the weights come from is left out, so fine-tunes of one model share their artifact.
    """
    config = copy.copy(config)
    if config.model_config is not None:
        config.model_config = model = copy.copy(config.model_config)
        vars(model).update(dict.fromkeys(vars(model).keys() & _MODEL_PATHS, ""))
    if hasattr(config, "compile_factors"):
        return dict(_flattened(config.compile_factors()))
    return {"`compute_hash()`": _shown(config.compute_hash())}  # which is all that 0.26 gives


def _flattened(factors: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Yield the dotted name and the shown value of each factor."""
    for name, value in sorted(factors.items()):
        if isinstance(value, dict) and value:
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield prefix + name, _shown(value)


def _shown(value: Any) -> str:
    """A number or a switch as it is, and anything else as a digest, since it may be a secret."""
    if value is None or isinstance(value, int | float):
        return str(value)
    return f"#{digest(json.dumps(value, sort_keys=True))[:32]}"
