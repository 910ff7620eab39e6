"""What explains a key, in the two forms that are kept: on the host that missed, and in a record.

Details are values by section and subject, such as `{"inputs": {"the shape of input 0": "(4, 8)"}}`.
Every hit fetches its record, so there the long sections go without their subjects, which the host
that asks has too.
"""

import base64
import functools
import hashlib
import json
import zlib
from collections.abc import Iterable
from typing import Any

from .key import Details

DETAILS_NOTE = "details-1"
"""The number is the version of the note's format."""
FUNCTION_NOTE = "function"

_WITHOUT_SUBJECTS = ("settings", "inputs", "switches")
_NOT_SHARED = ("sizes",)
_MAX_NOTE_BYTES = 32 << 10
_MAX_UNPACKED_BYTES = 16 << 20


def pack(value: Any) -> str:
    text = json.dumps(value, separators=(",", ":"))
    return base64.b64encode(zlib.compress(text.encode())).decode()


def unpack(text: str) -> Any:
    """The reverse of `pack`, or None for a text that it did not make."""
    try:
        return json.loads(
            zlib.decompressobj().decompress(base64.b64decode(text), _MAX_UNPACKED_BYTES)
        )
    except (ValueError, zlib.error, RecursionError):
        return None


def to_note(details: Details) -> str:
    """Empty if it would be a burden on the record."""
    sections = {
        name: [_digest(section), *section.values()] if name in _WITHOUT_SUBJECTS else section
        for name, section in details.items()
        if name not in _NOT_SHARED
    }
    note = pack(sections)
    return note if len(note) <= _MAX_NOTE_BYTES else ""


class NoteReader:
    """Gives a note's long sections the subjects of `here`, if they had the same."""

    def __init__(self, here: Details) -> None:
        self._here = here
        self._digests = {name: _digest(section) for name, section in here.items()}

    def read(self, note: str) -> Details:
        """The sections that can be compared."""
        details = {}
        for name, section in sections_of(note).items():
            if isinstance(section, dict):
                details[name] = section
            elif isinstance(section, list) and section[:1] == [self._digests.get(name, "")]:
                details[name] = dict(zip(self._here[name], section[1:], strict=False))
        return details


@functools.lru_cache(maxsize=1)  # each record is shown to all the misses in turn
def sections_of(note: str) -> dict[str, Any]:
    sections = unpack(note)
    return sections if isinstance(sections, dict) else {}


def _digest(subjects: Iterable[str]) -> str:
    """A subject may end in a remark in brackets, such as an input's name, which does not count."""
    text = "\n".join(subject.partition(" (")[0] for subject in subjects)
    return hashlib.sha256(text.encode()).hexdigest()[:8]
