"""What decides the machine code that the host's C++ compiler makes, without any path."""

import functools
import platform
import shlex
import sysconfig
from collections.abc import Iterable
from pathlib import Path

from kcache_remote import Compiler, HeaderScanner, abi_parts

from . import traits

_NATIVE = ["-mcpu=native" if platform.machine().startswith("ppc") else "-march=native"]
# Like Inductor itself, a process takes the headers not to change while it runs.
_scanner = HeaderScanner()
_split = functools.cache(shlex.split)


def parts() -> dict[str, str]:
    """The key parts of every host binary: the compiler, the CPU, the ABI and torch's install."""
    of_torch = {"torch": traits.torch_build(), "install": traits.torch_install()}
    return _parts_of(_compiler()) | of_torch


def headers_digest(sources: Iterable[str], command: str) -> str:
    """A digest of the headers that these sources could include under this command line."""
    folders = _compiler().include_folders(_split(command))
    return _scanner.digest([source.encode() for source in sources], folders)


def portable(command: str) -> str:
    """A compiler's command line, with each install path replaced by its role."""
    import torch
    from torch._inductor.cpp_builder import get_cpp_compiler

    roles = {
        get_cpp_compiler() + " ": "<compiler> ",
        str(Path(torch.__file__).parent): "<torch>",
        sysconfig.get_path("include"): "<python-include>",
        sysconfig.get_config_var("INCLUDEPY"): "<python-include>",
        sysconfig.get_config_var("LIBDIR"): "<python-lib>",
    }
    for path in sorted(filter(None, roles), key=len, reverse=True):
        command = command.replace(path, roles[path])
    return command


def _compiler() -> Compiler:
    """The C++ compiler that Inductor is set to use now."""
    from torch._inductor.cpp_builder import get_cpp_compiler

    return Compiler(get_cpp_compiler(), "c++")


@functools.cache
def _parts_of(compiler: Compiler) -> dict[str, str]:
    """The key parts for a compiler: its version, native target, default options and the ABI."""
    return {
        "compiler": compiler.version(),
        "native": compiler.machine(_NATIVE),
        "defaults": compiler.default_options(_NATIVE),
        **abi_parts(),
    }
