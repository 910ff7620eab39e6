"""Cuts a model's weights out of an object file or a library, and puts a host's own in their place.

They lie in one piece between two symbols, and no other byte depends on them but the build id.
"""

import hashlib
import mmap
import re
import struct
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from kcache_remote import UncertainError

_SYMBOLS = (b"_binary_constants_bin_start", b"_binary_constants_bin_end")
_ELF_64_LITTLE = b"\x7fELF\x02\x01"
_SYMBOL_TABLES = (2, 11)
# The header of an ELF note of type 3 from "GNU", and then the build id.
_BUILD_ID = rb"(?s)(\x04\0\0\0\x14\0\0\0\x03\0\0\0GNU\0).{20}"
_NO_ID = bytes(20)


class _Section(NamedTuple):
    kind: int
    address: int
    offset: int
    size: int
    names: int
    """For a table of symbols, the number of the section that has their names."""


@contextmanager
def weights_in(path: Path) -> Iterator[memoryview]:
    """Yield the weights in a file, without reading them into memory."""
    with _mapped(path) as content, memoryview(content)[_place(content)] as weights:
        yield weights


def cut(path: Path, weights: bytes | memoryview) -> dict[str, bytes]:
    """What lies before and after the weights in a file, which must hold exactly these."""
    with weights_in(path) as found:
        if hashlib.sha256(found).digest() != hashlib.sha256(weights).digest():
            raise UncertainError("its weights do not lie in one piece")
    return around_weights(path)


def around_weights(path: Path) -> dict[str, bytes]:
    """What lies before and after the weights in a file, without the build id."""
    with _mapped(path) as content:
        place = _place(content)
        head = re.sub(_BUILD_ID, lambda note: note[1] + _NO_ID, content[: place.start], count=1)
        return {"head": head, "tail": content[place.stop :]}


def fill(files: Mapping[str, bytes], weights: bytes | memoryview, path: Path) -> None:
    """Write a file from what `cut` gave, with these weights and a build id that covers them."""
    head, tail = files["head"], files["tail"]
    if note := re.search(_BUILD_ID, head):
        build_id = hashlib.sha256(head + tail)
        build_id.update(weights)
        head = head[: note.end(1)] + build_id.digest()[: len(_NO_ID)] + head[note.end() :]
    with path.open("wb") as file:
        file.writelines((head, weights, tail))


@contextmanager
def _mapped(path: Path) -> Iterator[mmap.mmap]:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        yield content


def _place(content: mmap.mmap) -> slice:
    """Where in an ELF file the weights lie."""
    if content[: len(_ELF_64_LITTLE)] != _ELF_64_LITTLE:
        raise UncertainError("it is not a 64-bit, little-endian ELF file")
    start, count = struct.unpack_from("<40xQ12xH", content)
    headers = struct.iter_unpack("<4xI8xQQQI20x", content[start : start + 64 * count])
    sections = [_Section(*header) for header in headers]
    offsets = {}
    for table in (each for each in sections if each.kind in _SYMBOL_TABLES):
        names = sections[table.names].offset
        symbols = struct.iter_unpack("<I2xHQ8x", content[table.offset : table.offset + table.size])
        for name_at, number, address in symbols:
            name = content[names + name_at : content.find(b"\0", names + name_at)]
            if name in _SYMBOLS and 0 < number < count:
                offsets[name] = sections[number].offset + address - sections[number].address
    if len(offsets) < len(_SYMBOLS):
        raise UncertainError("no symbols say where its weights lie")
    return slice(*(offsets[name] for name in _SYMBOLS))
