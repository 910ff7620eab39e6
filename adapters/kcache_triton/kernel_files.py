"""A kernel's files as they are stored, and as a host that calls it by another name needs them."""

import base64
import json
import re
from collections.abc import Mapping
from pathlib import Path

from kcache_remote import Entry

from . import cubin

KEY_FILE = "kcache-key"
"""In a kernel's folder, the digest of its entry. A folder without one is never shared."""
BINARIES = (".cubin", ".hsaco", ".spv", ".zebin", ".so")
_STEM = "kernel"


def entry_of(group: Mapping[str, str], seconds: float = 0.0) -> Entry:
    """Make an entry of a kernel's files, given their paths by name and the build's time."""
    files = {_STEM + Path(name).suffix: Path(path).read_bytes() for name, path in group.items()}
    metadata = json.loads(files[f"{_STEM}.json"])
    notes = {"name": metadata["name"], "triton_cache_hash": _folder_name(metadata["hash"])}
    return Entry(files, compile_seconds=seconds, notes=notes)


def files_for(entry: Entry, stem: str, name: str | None, triton_hash: str) -> dict[str, bytes]:
    """An entry's files as Triton expects them under its hash, each called `stem` and a suffix.

    With a `name`, the kernel inside them is renamed to that.
    """
    files = {Path(stored).suffix: data for stored, data in entry.files.items()}
    metadata = json.loads(files.pop(".json"))
    old, new = metadata["name"], name or metadata["name"]
    if old != new:
        files = {suffix: _renamed(suffix, data, old, new) for suffix, data in files.items()}
    metadata |= {"name": new, "hash": triton_hash}
    files[".json"] = json.dumps(metadata).encode()
    return {stem + suffix: data for suffix, data in files.items()}


def hash_of_folder(name: str) -> str:
    """Triton's hash in hex, from the name of its folder in Triton's cache."""
    return base64.b32decode(name + "=" * (-len(name) % 8)).hex()


def _folder_name(triton_hash: str) -> str:
    """The name of a kernel's folder in Triton's cache, from its hash in hex."""
    return base64.b32encode(bytes.fromhex(triton_hash)).decode().rstrip("=")


def _renamed(suffix: str, data: bytes, old: str, new: str) -> bytes:
    """A cubin or an IR file with the kernel `old` called `new`.

    An IR changes only where its grammar has a symbol, since a kernel may be called `add`.
    """
    if suffix == ".cubin":
        return cubin.rename(data, old, new)
    name = re.escape(old)
    pattern = (
        rf"(?<=\.entry ){name}\b|(?<=\.globl\t){name}\b|\b{name}(?=_param_\d)|(?<=@){name}(?=\()"
    )
    return re.sub(pattern.encode(), new.encode(), data)
