"""The kinds of entry that this adapter stores."""

from dataclasses import replace

from kcache_remote import BUILD_WORDING, Kind

_WORDS = {**BUILD_WORDING.parts, "torch": "the torch build", "weights": "the size of the weights"}
_WORDING = replace(BUILD_WORDING, parts=_WORDS)

OBJECT = Kind("aoti-object", wording=_WORDING)
LIBRARY = Kind("aoti-library", wording=_WORDING)
