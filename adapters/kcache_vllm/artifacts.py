"""An artifact as a folder: vLLM's `model` file, the pieces that lie beside it, and a manifest.

vLLM's own folders are named by its own key, which is not complete, so artifacts have their own.
"""

import shutil
import tempfile
from contextlib import suppress
from enum import Enum
from pathlib import Path
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType, NoneType
from typing import Any

import torch

from kcache_remote import UncertainError, digest, scoped
from kcache_traces.reads.objects import is_literal

from .pieces import in_use

MANIFEST_FILE = "manifest.pickle"
_MODEL_FILE = "model"
_HOLDS_NO_DATA = NoneType | int | float | str | Enum | torch.dtype | torch.device
_HOLDS_NO_DATA |= type | CodeType | FunctionType | BuiltinFunctionType | ModuleType


def new_draft(parent: Path) -> Path:
    """Make an empty folder for an artifact that is not whole yet."""
    parent.mkdir(parents=True, exist_ok=True)
    draft = Path(tempfile.mkdtemp(dir=parent, prefix="."))
    draft.chmod(parent.stat().st_mode)
    return draft


def can_write_in(parent: Path) -> bool:
    """Whether an artifact can be put in this folder."""
    try:
        new_draft(parent).rmdir()
    except OSError:
        return False
    return True


def finish(draft: Path) -> Path:
    """Give a whole artifact its name, which is its variant, and return its folder."""
    folder = draft.with_name(digest((draft / MANIFEST_FILE).read_bytes()))
    with suppress(OSError):  # another process has put an equal one there
        draft.rename(folder)
    shutil.rmtree(draft, ignore_errors=True)
    return folder


def kept_in(parent: Path) -> list[Path]:
    """The folders of the whole artifacts that this host has for one key."""
    return sorted(parent.glob("[!.]*"))


def save(model: Any, function: Any, folder: Path) -> None:
    """Have vLLM write a function's `model` file here. Raises `UncertainError` if it cannot."""
    environment, scope = function._artifacts.runtime_env, model.forward.__globals__
    # Loading takes these from the module again, and one may be a tensor.
    for name in environment.used_globals.keys() & scope.keys():
        if not name.startswith("__"):
            del environment.used_globals[name]
    model.aot_compiled_fn = function
    model._aot_cache_dir, model._aot_compilation_path = str(folder), str(folder / _MODEL_FILE)
    model.save_aot_compiled_function()
    model.was_aot_compile_fn_loaded_from_disk = True  # or vLLM would save it once more
    if not (folder / _MODEL_FILE).exists():
        raise UncertainError("vLLM could not save it")


def doubt_of_data(forward: FunctionType) -> str:
    """Why a function's artifact would hold data of the program's, or an empty text."""
    for value in (*(forward.__defaults__ or ()), *(forward.__kwdefaults__ or {}).values()):
        if not (isinstance(value, _HOLDS_NO_DATA) or is_literal(value)):
            return f"its `forward` has a {type(value).__name__} as a default, which would be stored"
    for name, cell in zip(forward.__code__.co_freevars, forward.__closure__ or (), strict=True):
        if not isinstance(value := cell.cell_contents, _HOLDS_NO_DATA):
            return f"its `forward` closes over `{name}`, which would be stored with it"
        if type(value) is not FunctionType or value is forward:
            continue
        if "<locals>" in value.__qualname__ and (doubt := doubt_of_data(value)):  # pickled whole
            return doubt
    return ""


def load(model: Any, folder: Path) -> Any:
    """Load an artifact as vLLM would, and return its function."""
    from vllm.compilation.counter import compilation_counter
    from vllm.config import set_current_vllm_config

    config = model.vllm_config
    with scoped(in_use, folder), set_current_vllm_config(config):
        with (folder / _MODEL_FILE).open("rb") as file:
            scope = model.forward.__globals__
            function = torch.compiler.load_compiled_function(file, f_globals=scope)
        if not config.compilation_config.dynamic_shapes_config.evaluate_guards:
            function.disable_guard_check()
        # Only vLLM's own back end has this step. On CPU, Inductor is the default one.
        if finalize := getattr(function._artifacts.compiled_fn, "finalize_loading", None):
            finalize(config)
    model.was_aot_compile_fn_loaded_from_disk = True
    compilation_counter.num_aot_artifacts_loaded += 1
    compilation_counter.num_aot_compiles -= 1  # the caller is about to count this as a compile
    return function
