"""Kills a process with all its descendants: `python -m` this module, with the process's id."""

import os
import signal
import sys
from contextlib import suppress
from pathlib import Path


def kill_tree(root: int) -> None:
    """Kill a process and its descendants. Each is stopped first, so that none starts another."""
    found: set[int] = set()
    new = {root}
    while new:
        _signal_all(new, signal.SIGSTOP)
        found |= new
        new = {pid for pid, parent in _parents().items() if parent in found} - found
    _signal_all(found, signal.SIGKILL)


def _signal_all(pids: set[int], number: int) -> None:
    for pid in pids:
        with suppress(OSError):
            os.kill(pid, number)


def _parents() -> dict[int, int]:
    """By the id of each process, that of its parent."""
    parents = {}
    for path in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, IndexError):  # it has ended
            fields = (path / "stat").read_bytes().rpartition(b")")[2].split()
            parents[int(path.name)] = int(fields[1])
    return parents


if __name__ == "__main__":
    kill_tree(int(sys.argv[1]))
