"""What decides the machine code that the host's C++ compiler makes, without any path."""

import functools
import itertools
import platform
import shlex
import subprocess
import sysconfig
from pathlib import Path

from kcache_triton.digests import digest

from . import traits


def parts() -> dict[str, str]:
    """The key parts of every host binary."""
    from torch._inductor.cpp_builder import get_cpp_compiler

    compiler = get_cpp_compiler()
    return {
        "compiler": _version(compiler),
        "native": _native_target(compiler),
        "libc": " ".join(platform.libc_ver()),
        "python": sysconfig.get_config_var("SOABI"),
        "torch": traits.torch_build(),
    }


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


@functools.cache
def _version(compiler: str) -> str:
    """Without the name it was called by, which comes first."""
    return _ask(compiler, "--version").partition("\n")[0].partition(" ")[2]


@functools.cache
def _native_target(compiler: str) -> str:
    """What `-march=native` resolves to here: the flag itself reads the same on every host."""
    flag = "-mcpu=native" if platform.machine().startswith("ppc") else "-march=native"
    plan = _ask(compiler, flag, "-###", "-x", "c++", "-c", "/dev/null")
    commands = [shlex.split(line) for line in plan.splitlines() if line.startswith(" ")]
    words = [word for command in commands for word in command]
    gcc = [word for word in words if word.startswith("-m")]
    clang = [word for flag, word in itertools.pairwise(words) if flag.startswith("-target-")]
    if not (target := " ".join(gcc + clang)) or "native" in target:
        raise RuntimeError(f"{compiler} does not say what {flag} means")
    return f"{target.split()[0]} {digest(target)[:16]}"


def _ask(compiler: str, *arguments: str) -> str:
    command = [*shlex.split(compiler), *arguments]
    answer = subprocess.run(command, capture_output=True, text=True, timeout=60, check=True)
    return answer.stdout + answer.stderr
