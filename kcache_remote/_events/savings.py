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
    """Whether the compiler's disk cache has never had this entry. From now on it counts as had."""
    if not (root := key.kind.disk_cache and os.environ.get(key.kind.disk_cache)):
        return True
    mark = Path(root, _FOLDER, key.digest[:32] + variant_mark(variant))
    with suppress(OSError):
        if mark.exists():
            return False
        mark.parent.mkdir(parents=True, exist_ok=True)
        mark.touch()
    return True
