"""Sends what a program leaves unsent when it is killed, or ends without its exit handlers.

A small process waits on a pipe from the program. If the pipe closes without a word, it becomes
`kcache_remote._deliver` and empties the outbox. So no signal handler is needed, even for SIGKILL.
"""

import os
from collections.abc import Mapping
from contextlib import suppress

from .._base.detached import run_detached
from .._events.journal import RUN_VARIABLE

# The program keeps both ends, or a word to a courier that has died would raise SIGPIPE.
_pipes: dict["Courier", tuple[int, int]] = {}


class Courier:
    """The process that stands by for this one, with these settings and this run's name."""

    def __init__(self, variables: Mapping[str, str], run: str) -> None:
        self._variables = {**variables, RUN_VARIABLE: run}

    def stand_by(self) -> None:
        """Start the waiting process, unless it runs already."""
        if self in _pipes:
            return
        inherited = {n: v for n, v in os.environ.items() if not n.startswith("KCACHE_")}
        with suppress(OSError):
            if _pipes.setdefault(self, pipe := os.pipe()) is pipe:
                variables = inherited | self._variables
                run_detached("kcache_remote._deliver", variables=variables, trigger=pipe[0])
            else:  # another thread was quicker
                _close(pipe)

    def dismiss(self) -> None:
        """Tell the waiting process that there is nothing left to send, so that it ends."""
        if pipe := _pipes.pop(self, None):
            with suppress(OSError):
                os.write(pipe[1], b".")
            _close(pipe)


def _close(pipe: tuple[int, int]) -> None:
    for end in pipe:
        with suppress(OSError):
            os.close(end)


def _close_in_child() -> None:
    """Close the pipes in a forked child, which would keep them open after its parent's death."""
    while _pipes:
        _close(_pipes.popitem()[1])


os.register_at_fork(after_in_child=_close_in_child)
