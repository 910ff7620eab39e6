"""Tells a hit that saves time from one that the compiler's own disk cache would have served.

An empty file in that cache's folder marks each entry that was loaded or built there. So the marks
are gone when the compiler's files are, whatever becomes of KCACHE_DIR.
"""

import os
from contextlib import suppress
from pathlib import Path

from .._format.key import Key
from .journal import variant_mark

_FOLDER = "kcache-seen"


def is_new_to_compiler(key: Key, variant: str) -> bool:
    """Whether the compiler's disk cache has never had this entry."""
    mark = _mark_of(key, variant)
    return mark is None or not os.path.lexists(mark)


def note_had(key: Key, variant: str) -> None:
    """Record that the compiler's disk cache has had this entry."""
    if mark := _mark_of(key, variant):
        with suppress(OSError):
            mark.parent.mkdir(parents=True, exist_ok=True)
            mark.touch()


def _mark_of(key: Key, variant: str) -> Path | None:
    """The path of an entry's mark. None if no variable names a disk cache for its kind."""
    root = key.kind.disk_cache and os.environ.get(key.kind.disk_cache)
    return Path(root, _FOLDER, key.digest[:32] + variant_mark(variant)) if root else None
