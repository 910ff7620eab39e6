"""Gives the kernel in a cubin another name. Only ELF's tables change, never the machine code."""

import re
import struct

_FILE_HEADER = struct.Struct("<16sHHIQQQIHHHHHH")
_SECTION = struct.Struct("<IIQQQQIIQQ")
_NAME, _TYPE, _OFFSET, _SIZE, _LINK = 0, 1, 4, 5, 6
_SYMBOL_TABLE, _SYMBOL_BYTES = 2, 24
_SEGMENT_OFFSET_AT = 8


def rename(cubin: bytes, old: str, new: str) -> bytes:
    """Return the cubin with the kernel `old` called `new`. Raises `ValueError` if it cannot.

    Longer string tables are added after the data, so every existing offset keeps its meaning.
    """
    header = list(_FILE_HEADER.unpack_from(cubin))
    ident, *_, segments_at, sections_at, _, _, segment_bytes, segments, _, count, names = header
    if not ident.startswith(b"\x7fELF\x02\x01") or segments_at < sections_at:
        raise ValueError("the cubin is not laid out as ptxas does it")
    data, tail = bytearray(cubin[:sections_at]), bytearray(cubin[sections_at:])
    sections = [list(each) for each in _SECTION.iter_unpack(tail[: count * _SECTION.size])]
    tables: dict[int, bytearray] = {}
    named = re.compile(
        rb"(\.(?:rela?\.)?(?:text|nv\.(?:info|shared|local|constant\d+))\.)?"
        + re.escape(old.encode())
    )

    def renamed(table: int, at: int) -> int:
        """The offset to use for the string at `at`. If it names the kernel, a new one is added."""
        start, size = sections[table][_OFFSET : _SIZE + 1]
        strings = tables.setdefault(table, data[start : start + size])
        if (match := named.fullmatch(strings, at, strings.index(0, at))) is None:
            return at
        prefix, end = bytes(match[1] or b""), len(strings)
        strings += prefix + new.encode() + b"\0"
        return end

    symbols_renamed = 0
    for section in sections:
        section[_NAME] = renamed(names, section[_NAME])
        if section[_TYPE] == _SYMBOL_TABLE:
            for at in range(section[_OFFSET], section[_OFFSET] + section[_SIZE], _SYMBOL_BYTES):
                (name,) = struct.unpack_from("<I", data, at)
                struct.pack_into("<I", data, at, new_name := renamed(section[_LINK], name))
                symbols_renamed += new_name != name
    if not symbols_renamed:
        raise ValueError(f"the cubin has no symbol {old}")

    for index, strings in tables.items():
        sections[index][_OFFSET : _SIZE + 1] = len(data), len(strings)
        data += strings
    data += bytes((sections_at - len(data)) % 64)
    shift = len(data) - sections_at
    tail[: count * _SECTION.size] = b"".join(_SECTION.pack(*section) for section in sections)
    for segment in range(segments):
        at = segments_at - sections_at + segment * segment_bytes + _SEGMENT_OFFSET_AT
        (offset,) = struct.unpack_from("<Q", tail, at)
        if offset == segments_at:  # the segments that map their own table
            struct.pack_into("<Q", tail, at, offset + shift)
    header[5:7] = segments_at + shift, sections_at + shift
    _FILE_HEADER.pack_into(data, 0, *header)
    return bytes(data + tail)
