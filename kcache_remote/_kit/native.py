"""Key parts for native code: the host's ABI, a shared library's identity, nvcc and the GPU."""

import functools
import hashlib
import os
import platform
import re
import struct
import subprocess
import sysconfig
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from .._base.errors import UncertainError
from .._format.key import digest

PART_WORDS = {
    "compiler": "the compiler",
    "defaults": "an option that the compiler adds by itself",
    "flags": "the list of flags",
    "gpu": "the GPU",
    "headers": "a header",
    "libc": "libc",
    "machine": "the machine that the compiler targets",
    "nvcc": "the nvcc release",
    "nvcc-variables": "one of nvcc's variables",
    "preprocessed": "a header, or a macro that the source uses,",
    "python": "the Python version",
    "source": "the source",
}
"""What `kcache explain` calls the kit's key parts, unless a kind's `Wording` has other words."""

_ASK_SECONDS = 60
_NVCC_VARIABLES = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN")
_NOTE_SEGMENT = 4
# An ELF note of type 3 from "GNU", with a 20-byte digest.
_BUILD_ID = re.compile(rb"\x04\0\0\0\x14\0\0\0\x03\0\0\0GNU\0(.{20})", re.DOTALL)


def abi_parts() -> dict[str, str]:
    """The key parts "libc" and "python": what a Python extension module is linked against."""
    libc = " ".join(platform.libc_ver()).strip() or sysconfig.get_config_var("HOST_GNU_TYPE")
    return {"libc": libc, "python": sysconfig.get_config_var("SOABI")}


def nvcc_parts(nvcc: str = "nvcc") -> dict[str, str]:
    """The key parts "nvcc" and "nvcc-variables": its build, and the flags that it reads itself.

    Add the host compiler's parts, the headers and the target architectures.
    """
    if not (build := re.search(r"^Build (\S+)", ask_tool([nvcc, "--version"]), re.MULTILINE)):
        raise UncertainError("nvcc does not say which build it is")
    variables = [os.environ.get(name, "") for name in _NVCC_VARIABLES]
    return {"nvcc": build[1], "nvcc-variables": digest(repr(variables))}


def gpu_model(properties: Any) -> str:
    """The key part "gpu", from what `torch.cuda.get_device_properties` gives.

    It holds the multiprocessor count, which tells a MIG slice from the whole card.
    """
    capability = f"{properties.major}.{properties.minor}"
    return f"{properties.name} {capability} x{properties.multi_processor_count}"


def library_identity(library: str | os.PathLike[str]) -> str:
    """A key part for a shared library: the linker's build id and the size, or else its digest."""
    status = Path(library).stat()
    return _library_identity(Path(library), status.st_size, status.st_mtime_ns)


def ask_tool(command: Sequence[str], environment: Iterable[tuple[str, str]] = ()) -> str:
    """Run a tool with these further variables, and return all that it prints, in English."""
    variables = os.environ | dict(environment) | {"LC_ALL": "C"}
    answer = subprocess.run(
        command, capture_output=True, text=True, timeout=_ASK_SECONDS, check=True, env=variables
    )
    return answer.stdout + answer.stderr


@functools.cache
def _library_identity(library: Path, size: int, modified: int) -> str:
    """Read a library's identity. It is remembered for as long as its size and time stay."""
    with library.open("rb") as file:
        start, count = struct.unpack("<32xQ16xH", file.read(58))  # of the ELF program headers
        file.seek(start)
        for kind, offset, length in struct.iter_unpack("<I4xQ16xQ16x", file.read(56 * count)):
            file.seek(offset)
            if kind == _NOTE_SEGMENT and (note := _BUILD_ID.search(file.read(length))):
                return f"{note[1].hex()} {size}"
        file.seek(0)
        return hashlib.file_digest(file, "sha256").hexdigest()
