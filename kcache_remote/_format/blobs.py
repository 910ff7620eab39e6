"""An entry's files as compressed pieces, each named by its digest. No I/O happens here.

Pieces keep every transfer and every retry small, and hold memory to the entry plus one piece.
"""

import hashlib
import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import zstandard

from .._base.errors import EntryError, Refusal

PIECE_BYTES = 16 << 20
MAX_BLOB_BYTES = PIECE_BYTES + (1 << 20)  # zstd adds under 0.4% to what it cannot shrink
MAX_ENTRY_BYTES = 2 << 30
_MAX_NAME_BYTES = 255


@dataclass(frozen=True)
class BlobRef:
    """The digest and size of a blob as stored, so that it is checked before it is decompressed."""

    sha256: str
    size: int

    @classmethod
    def of(cls, blob: bytes) -> Self:
        """The reference to a blob with these bytes."""
        return cls(hashlib.sha256(blob).hexdigest(), len(blob))

    def check(self, blob: bytes) -> None:
        """Raise `EntryError` unless these are the bytes that it refers to."""
        if len(blob) < self.size:
            raise EntryError(Refusal.CUT, f"a blob has {len(blob)} of its {self.size} bytes")
        if self.of(blob) != self:
            raise EntryError(Refusal.CHANGED, "a blob does not match its signed digest")


def check_listing(sizes: Mapping[str, int]) -> None:
    """Refuse names that are more than one path component, and entries above the cap."""
    for name in sizes:
        plain = name.isprintable() and "/" not in name and "\\" not in name
        if not plain or name in ("", ".", "..") or len(name.encode()) > _MAX_NAME_BYTES:
            raise EntryError(Refusal.UNSAFE_NAME, f"{name[:80]!r} is not a plain file name")
    if (total := sum(sizes.values())) > MAX_ENTRY_BYTES:
        raise EntryError(Refusal.TOO_LARGE, f"{total} bytes is above the cap of {MAX_ENTRY_BYTES}")


def pack(files: Mapping[str, bytes]) -> Iterator[bytes]:
    """Lay the files' bytes end to end, cut them into pieces, and yield each one compressed."""
    compressor = zstandard.ZstdCompressor()
    piece = bytearray()
    for content in files.values():
        rest = memoryview(content)
        while rest:
            room = PIECE_BYTES - len(piece)
            piece += rest[:room]
            rest = rest[room:]
            if len(piece) == PIECE_BYTES:
                yield compressor.compress(piece)
                piece.clear()
    if piece:
        yield compressor.compress(piece)


def unpack(blobs: Iterable[bytes], listing: Sequence[tuple[str, int]]) -> dict[str, bytes]:
    """Rebuild the listed files from blobs that passed `BlobRef.check`. Raises `EntryError`."""
    pieces = map(_decompress, blobs)
    rest = memoryview(b"")
    files = {}
    for name, size in listing:
        content = io.BytesIO()
        while wanted := size - content.tell():
            rest = rest or memoryview(next(pieces, b""))
            if not rest:
                raise EntryError(Refusal.MALFORMED, "the blobs hold less than the record lists")
            content.write(rest[:wanted])
            rest = rest[wanted:]
        files[name] = content.getvalue()
    if rest or next(pieces, None) is not None:
        raise EntryError(Refusal.TOO_LARGE, "the blobs hold more than the record lists")
    return files


def _decompress(blob: bytes) -> bytes:
    try:
        if not 0 <= zstandard.frame_content_size(blob) <= PIECE_BYTES:
            raise EntryError(Refusal.TOO_LARGE, f"a blob may expand beyond {PIECE_BYTES} bytes")
        return zstandard.ZstdDecompressor().decompress(blob, allow_extra_data=False)
    except zstandard.ZstdError as error:
        raise EntryError(Refusal.MALFORMED, f"a blob is not one zstd frame ({error})") from None
