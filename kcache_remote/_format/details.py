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
from collections.abc import Iterable, Mapping
from itertools import compress
from operator import ne
from typing import Any

from .wording import Details, Section, Wording

DETAILS_NOTE = "details-1"
"""The number is the version of the note's format."""
FUNCTION_NOTE = "function"

_MAX_NOTE_BYTES = 32 << 10
_MAX_UNPACKED_BYTES = 16 << 20


def pack(value: Any) -> str:
    """Turn a JSON value into a short text: compressed, in base64."""
    text = json.dumps(value, separators=(",", ":"))
    return base64.b64encode(zlib.compress(text.encode())).decode()


def unpack(text: str, most_bytes: int = _MAX_UNPACKED_BYTES) -> Any:
    """The reverse of `pack`. None for a text that it did not make, or that holds more bytes."""
    try:
        return json.loads(zlib.decompressobj().decompress(base64.b64decode(text), most_bytes))
    except (ValueError, zlib.error, RecursionError):
        return None


def name_of(function: str) -> str:
    """The name in a function's label, which is "NAME" or "NAME (FILE:LINE)"."""
    return function.partition(" (")[0]


def to_note(details: Details, wording: Wording) -> str:
    """Pack a key's details as a note for its record. Empty if the note would be too large."""
    sections = {
        name: [_digest(values), *values.values()] if section.is_long else values
        for name, values in details.items()
        if (section := wording.sections.get(name, Section())).is_shared
    }
    note = pack(sections)
    return note if len(note) <= _MAX_NOTE_BYTES else ""


class NoteReader:
    """Unpacks records' notes for comparison with the details `here`, those of a miss."""

    def __init__(self, here: Details) -> None:
        self._here = here
        self._digests = {name: _digest(section) for name, section in here.items()}

    def read(self, note: str) -> Details:
        """Unpack a note. A long section is left out unless it had the subjects of `here`."""
        details: dict[str, Mapping[str, str]] = {}
        for name, section in sections_of(note).items():
            if isinstance(section, dict):
                details[name] = section
            elif isinstance(section, list) and section[:1] == [self._digests.get(name, "")]:
                details[name] = self._with_values(name, section[1:])
        return details

    def _with_values(self, name: str, values: list[str]) -> Mapping[str, str]:
        """A long section of `here` with other values. Few differ, so only those are put in."""
        ours = self._here[name]
        changed = compress(zip(ours, values, strict=False), map(ne, ours.values(), values))
        return {**ours, **others} if (others := dict(changed)) else ours


@functools.lru_cache(maxsize=1)  # each record is shown to all the misses in turn
def sections_of(note: str) -> dict[str, Any]:
    """Unpack a note as it is stored. Empty for a text that is not one."""
    sections = unpack(note)
    return sections if isinstance(sections, dict) else {}


def _digest(subjects: Iterable[str]) -> str:
    """A short digest of the subjects, each without any remark in brackets at its end."""
    text = "\n".join(subject.partition(" (")[0] for subject in subjects)
    return hashlib.sha256(text.encode()).hexdigest()[:8]
