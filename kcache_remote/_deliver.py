"""What a courier runs once its program has died: it sends that program's uploads."""

import os

from ._cache import Cache
from ._events.journal import log

if __name__ == "__main__":
    if not Cache.from_environment().flush():
        log.warning(
            "kcache: a process ended before its uploads, and not all could be sent for it. "
            "The next writer with this KCACHE_DIR sends them."
        )
    os._exit(0)  # the flush has had the time that an exit gets
