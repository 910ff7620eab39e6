"""This adapter's checks for `kcache doctor`."""

import shutil
import sysconfig
from collections.abc import Iterator, Mapping
from importlib.metadata import entry_points
from importlib.util import find_spec
from pathlib import Path

from kcache_remote import Compiler, Finding

_SWITCHES = {
    "TORCH_DEVICE_BACKEND_AUTOLOAD": ("0", "Unset it, or call kcache_remote.enable()."),
    "TORCHDYNAMO_DISABLE": ("1", "Unset it."),
    "TORCH_COMPILE_DISABLE": ("1", "Unset it."),
    "TORCHINDUCTOR_FORCE_DISABLE_CACHES": ("1", "Unset it."),
    "TORCH_COMPILE_FORCE_DISABLE_CACHES": ("1", "Unset it."),
}


def check_switches(environment: Mapping[str, str]) -> Iterator[Finding]:
    """Fail for each thing that keeps torch from starting the cache, or from using it."""
    if not entry_points(group="torch.backends", name="kcache"):
        yield Finding.fail("import torch", "does not start kcache. Install it with pip.")
    for name, (value, remedy) in _SWITCHES.items():
        if environment.get(name) == value:
            yield Finding.fail(name, f"is {value}, which keeps the cache off. {remedy}")


def check_compilers(environment: Mapping[str, str]) -> Iterator[Finding]:
    """Yield a finding for each tool that Inductor needs here.

    CPU graphs need a C++ compiler even to hit, since their keys hold what it can build. GPU graphs
    need a C compiler only after a miss.
    """
    if find_spec("torch") is None:
        return
    import torch

    has_gpu = torch.cuda.is_available()
    lacks = Finding.note if has_gpu else Finding.fail
    command = environment.get("CXX", "g++")
    try:
        yield Finding.ok("C++ compiler", Compiler(command, "c++").version())
    except Exception:
        yield lacks(
            "C++ compiler",
            f"{command} does not run, and CPU graphs need it even when the "
            "store has them. Install the one that the writers have, or set CXX to it.",
        )
    folders = (sysconfig.get_path("include"), sysconfig.get_config_var("INCLUDEPY"))
    if not any(Path(folder, "Python.h").exists() for folder in folders if folder):
        remedy = "Install them, as with Debian's python3-dev."
        yield lacks("Python's headers", f"are missing, and kernels are built with them. {remedy}")
    if has_gpu and not any(map(shutil.which, _c_compilers(environment))):
        remedy = "Install gcc, or set CC."
        yield Finding.note("C compiler", f"is missing, so a GPU graph that misses fails. {remedy}")


def _c_compilers(environment: Mapping[str, str]) -> list[str]:
    """Those that Triton would try."""
    return [environment["CC"]] if "CC" in environment else ["gcc", "clang"]
