"""Sends what a program leaves unsent when it is killed, or ends without its exit handlers.

A small process waits on a pipe from the program. If the pipe closes without a word, it becomes
this module and empties the outbox. So no signal handler is needed, and SIGKILL is covered too.
"""

import os
from collections.abc import Mapping
from contextlib import suppress

from .._base.detached import run_detached
from .._events.journal import RUN_VARIABLE, log

# The program keeps both ends, or a word to a courier that has died would raise SIGPIPE.
_pipes: dict["Courier", tuple[int, int]] = {}


class Courier:
    def __init__(self, variables: Mapping[str, str], run: str) -> None:
        self._variables = {**variables, RUN_VARIABLE: run}

    def stand_by(self) -> None:
        """Have one wait for this process, unless one does."""
        if self in _pipes:
            return
        inherited = {n: v for n, v in os.environ.items() if not n.startswith("KCACHE_")}
        with suppress(OSError):
            if _pipes.setdefault(self, pipe := os.pipe()) is pipe:
                run_detached(__name__, variables=inherited | self._variables, trigger=pipe[0])
            else:  # another thread was quicker
                _close(pipe)

    def dismiss(self) -> None:
        if pipe := _pipes.pop(self, None):
            with suppress(OSError):
                os.write(pipe[1], b".")
            _close(pipe)


def _close(pipe: tuple[int, int]) -> None:
    for end in pipe:
        with suppress(OSError):
            os.close(end)


def _let_go() -> None:
    """In a forked child, which would keep the pipes open after its parent's death."""
    while _pipes:
        _close(_pipes.popitem()[1])


os.register_at_fork(after_in_child=_let_go)


def _deliver() -> None:
    from .._cache import Cache

    if not Cache.from_environment().flush():
        log.warning(
            "kcache: a process ended before its uploads, and not all could be sent for it. "
            "The next writer with this KCACHE_DIR sends them."
        )
    os._exit(0)  # the flush has had the time that an exit gets


if __name__ == "__main__":
    _deliver()
