"""What decides the machine code that the host's C++ compiler makes, without any path."""

import functools
import itertools
import os
import platform
import re
import shlex
import subprocess
import sysconfig
from pathlib import Path

from kcache_remote import UncertainError
from kcache_triton.digests import digest

from . import traits

_NATIVE = "-mcpu=native" if platform.machine().startswith("ppc") else "-march=native"


def parts() -> dict[str, str]:
    """The key parts of every host binary."""
    from torch._inductor.cpp_builder import get_cpp_compiler

    compiler = get_cpp_compiler()
    return {
        "compiler": _version(compiler),
        "native": _native_target(compiler),
        "defaults": _default_options(compiler),
        "libc": " ".join(platform.libc_ver()),
        "python": sysconfig.get_config_var("SOABI"),
        "torch": traits.torch_build(),
        "install": traits.torch_install(),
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


def include_folders(command: str) -> tuple[str, ...]:
    """Where the compiler looks for headers under this command line, in its order."""
    from torch._inductor.cpp_builder import get_cpp_compiler

    named, system = _folders_named_by(command)
    early, late = (tuple(_folders_in(name)) for name in ("CPATH", "CPLUS_INCLUDE_PATH"))
    own = _own_folders(get_cpp_compiler(), early, late)
    return tuple(dict.fromkeys((*named, *early, *system, *own)))


@functools.cache
def _folders_named_by(command: str) -> list[list[str]]:
    words = "\0".join(["", *shlex.split(command)])
    return [re.findall(f"\0{flag}\0?([^\0]+)", words) for flag in ("-I", "-isystem")]


def _folders_in(variable: str) -> list[str]:
    folders = os.environ.get(variable, "")
    return [str(Path(each).absolute()) for each in folders.split(os.pathsep)] if folders else []


@functools.cache
def _own_folders(compiler: str, *from_variables: tuple[str, ...]) -> list[str]:
    answer = _ask(compiler, "-E", "-v", "-x", "c++", "/dev/null")
    listing = answer.partition("#include <...>")[2].partition("End of search list")[0]
    if not (folders := [line.strip() for line in listing.splitlines() if line.startswith(" /")]):
        raise UncertainError(f"{Path(compiler).name} does not say where it finds headers")
    return folders


@functools.cache
def _version(compiler: str) -> str:
    """Without the name it was called by, which comes first."""
    return _ask(compiler, "--version").partition("\n")[0].partition(" ")[2]


@functools.cache
def _native_target(compiler: str) -> str:
    """What `-march=native` resolves to here: the flag itself reads the same on every host."""
    words = _plan(compiler)
    gcc = [word for word in words if word.startswith("-m")]
    clang = [word for flag, word in itertools.pairwise(words) if flag.startswith("-target-")]
    if not (target := " ".join(gcc + clang)) or "native" in target:
        raise RuntimeError(f"{compiler} does not say what {_NATIVE} means")
    return f"{target.split()[0]} {digest(target)[:16]}"


@functools.cache
def _default_options(compiler: str) -> str:
    """Those that the compiler adds by itself, as does a script that stands in for it."""
    plan = re.sub(r"(?<!\S)-([DU]) ", r"-\1", " ".join(_plan(compiler)))
    options = re.findall(r"(?<!\S)-[DUOf](?!diagnostics)[^\s/]*(?!\S)", plan)
    return digest(" ".join(options))[:16]


@functools.cache
def _plan(compiler: str) -> list[str]:
    """The words of the commands that the compiler would run."""
    plan = _ask(compiler, _NATIVE, "-###", "-x", "c++", "-c", "/dev/null")
    return [
        word for line in plan.splitlines() if line.startswith(" ") for word in shlex.split(line)
    ]


def _ask(compiler: str, *arguments: str) -> str:
    command = [*shlex.split(compiler), *arguments]
    english = os.environ | {"LC_ALL": "C"}
    answer = subprocess.run(
        command, capture_output=True, text=True, timeout=60, check=True, env=english
    )
    return answer.stdout + answer.stderr
