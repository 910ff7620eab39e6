"""The hook around the ninja run of `load` and `load_inline`."""

import sysconfig
from contextvars import ContextVar
from dataclasses import replace
from pathlib import Path
from typing import Any

import kcache_remote as kcache

_MODULE = "torch.utils.cpp_extension"

EXTENSION = kcache.Kind(
    "cpp-extension",
    wording=replace(
        kcache.BUILD_WORDING, parts={**kcache.BUILD_WORDING.parts, "torch": "the torch build"}
    ),
    disk_cache="TORCH_EXTENSIONS_DIR",
)
builds = kcache.Hook("cpp_extension.builds", "shares the extensions of `load` and `load_inline`")

_extension: ContextVar[str] = ContextVar("extension", default="")
"""The name of the extension that this thread builds."""


@builds.wraps(f"{_MODULE}:_write_ninja_file_and_build_library", "name")
def _build_library(call: kcache.Call) -> Any:
    """Mark the ninja run inside as an extension's. That of a `setup.py` only makes objects."""
    with kcache.scoped(_extension, call["name"]):
        return call.proceed()


@builds.wraps(f"{_MODULE}:_run_ninja_build", "build_directory")
def _run_ninja(call: kcache.Call) -> Any:
    """Fetch the extension in place of running ninja. PyTorch holds the folder's lock."""
    import torch

    if not (name := _extension.get()):
        return call.proceed()
    return kcache.memoize_ninja(
        call.cache,
        EXTENSION,
        call["build_directory"],
        build=call.proceed,
        library_folders=_library_folders(),
        parts={"torch": f"{torch.__version__} {torch.version.git_version}"},
        name=name,
    )


def _library_folders() -> list[Path]:
    """The folders of the headers that PyTorch adds to a build: its own, Python's and CUDA's."""
    import torch
    from torch.utils.cpp_extension import CUDA_HOME

    python = Path(sysconfig.get_path("include", scheme="posix_prefix"))
    cuda = [Path(CUDA_HOME, "include")] if CUDA_HOME else []
    return [Path(torch.__file__).parent / "include", python, *cuda]
