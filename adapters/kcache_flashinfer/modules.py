"""Fetches FlashInfer's JIT modules in place of building them.

The hook stands where ninja would run, so prebuilt packages and FLASHINFER_DISABLE_JIT come first,
and FlashInfer holds the module's lock.
"""

import subprocess
import sysconfig
from pathlib import Path
from typing import Any

import kcache_remote as kcache

from .kinds import MODULE

modules = kcache.Hook("flashinfer.jit", "shares the modules that FlashInfer builds")
modules.needs("flashinfer.jit.cpp_ext:get_cuda_path")
modules.needs("flashinfer.jit.env:FLASHINFER_CUBIN_DIR FLASHINFER_DATA FLASHINFER_GEN_SRC_DIR")


# Not `JitSpec.build`: its module may be half imported when it imports torch, which installs hooks.
@modules.wraps("flashinfer.jit.cpp_ext:run_ninja", "workdir", "ninja_file")
def _run_ninja(call: kcache.Call) -> Any:
    """Put the fleet's module in its build folder, or build it here and share it."""
    import flashinfer

    folder, file = Path(call["workdir"]).resolve(), Path(call["ninja_file"]).resolve()
    # A miss rebuilds objects of unknown origin, which is only worth minutes if the fleet gains.
    if not call.cache.settings.writes and _is_built(folder, file):
        return call.proceed()
    return kcache.memoize_ninja(
        call.cache,
        MODULE,
        folder,
        build=call.proceed,
        file=file,
        library_folders=_library_folders(),
        parts={"flashinfer": flashinfer.__version__},
        name=folder.name,
    )


def _is_built(folder: Path, file: Path) -> bool:
    """Whether ninja has built in the folder before, and would now do nothing."""
    if not (folder / ".ninja_log").exists():
        return False
    answer = subprocess.run(["ninja", "-n", "-f", file], cwd=folder, capture_output=True)
    return b"no work to do" in answer.stdout


def _library_folders() -> list[Path]:
    """The folders of the sources and headers that FlashInfer brings, generates or adds."""
    import tvm_ffi
    from flashinfer.jit import env
    from flashinfer.jit.cpp_ext import get_cuda_path

    own = env.FLASHINFER_DATA, env.FLASHINFER_GEN_SRC_DIR, env.FLASHINFER_CUBIN_DIR
    added = Path(tvm_ffi.__file__).parent, sysconfig.get_path("include")
    folders = [*map(Path, (*own, *added)), Path(get_cuda_path(), "include")]
    return [*folders, *(each.resolve() for each in folders)]
