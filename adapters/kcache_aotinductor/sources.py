"""What stands for AOTInductor's generated sources in a key: their code, less paths and weights."""

import os
import re
import struct
from collections.abc import Iterable
from pathlib import Path

from kcache_remote import UncertainError

# AOTInductor adds its commands to a source after a build, and a later build finds them there.
_OLD_COMMANDS = rb"(?:\n// Compile cmd\n(?://.*\n)+)+\Z"
_COMMENT = rb"(?m)^[ \t]*(//|# kernel path:).*"
_CUBIN = rb'(loadKernel\w*\(")[^"\n]*/'
_PLAIN_LINE = r"\s*\.(section|balign|globl)\s.*|\w+:"


def portable_code(source: Path, folders: Iterable[Path], *, is_packaged: bool) -> bytes:
    """A C++ source, without the paths under `folders` that its comments mention.

    A package's loader finds GPU kernels in the package, so there their folders go too.
    """
    paths = b"|".join(re.escape(os.fsencode(folder)) + rb"/[\w./-]*" for folder in folders)
    code = re.sub(_OLD_COMMANDS, b"", source.read_bytes())
    code = re.sub(_COMMENT, lambda comment: re.sub(paths, b"", comment[0]), code)
    return re.sub(_CUBIN, rb"\1", code) if is_packaged else code


def split_assembly(source: Path) -> tuple[bytes, bytes]:
    """The assembly source that reserves room for the weights: its form, and the bytes it gives.

    For up to 1 KiB those are the weights. For more they are a mark, over which AOTInductor writes.
    """
    form, data = [], []
    for line in source.read_text().splitlines():
        match line.split():
            case [".byte", value]:
                data.append(bytes([int(value)]))
            case [".quad", "0x1234567899abcdef" as mark]:
                data.append(struct.pack("<Q", int(mark, 16)))
            case [".space", size]:
                data.append(bytes(int(size)))
            case _ if not re.fullmatch(_PLAIN_LINE, line):
                raise UncertainError("the assembly code for its weights has an unknown form")
        form.append(re.sub(r"\.byte\s.*", ".byte 0", line))
    return "\n".join(form).encode(), b"".join(data)
