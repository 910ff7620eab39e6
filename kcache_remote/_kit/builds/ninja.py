"""Shares what ninja builds in a folder."""

import os
import subprocess
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from ..._base.errors import UncertainError
from ..._cache import Cache
from ..._format.key import Kind
from .build import NativeBuild
from .commands import split_line

_LEDGER = ".kcache-ledger"


def memoize_ninja(
    cache: Cache,
    kind: Kind,
    folder: str | os.PathLike[str],
    *,
    build: Callable[[], object],
    file: str | os.PathLike[str] = "build.ninja",
    target: str = "",
    library_folders: Sequence[str | os.PathLike[str]] = (),
    parts: Mapping[str, str] | None = None,
    name: str = "",
) -> None:
    """Write a ninja target from the fleet's entry, or else call `build` and share what it made.

        memoize_ninja(cache, MODULE, folder, build=lambda: run(["ninja"], cwd=folder, check=True))

    The target must come of compiles and one link; any other is built and counted as a bypass.
    Before a build, each object that is not known to be current is deleted. Hold the lock that
    keeps other processes out of the folder. `NativeBuild` describes the other arguments.

    Args:
        folder: Where ninja runs.
        file: The ninja file, which must be written already.
        target: By default, the file's default target.
    """

    def commands() -> list[list[str]]:
        ask = ["ninja", "-f", os.fspath(file), "-t", "commands", *filter(None, [target])]
        answer = subprocess.run(ask, cwd=folder, capture_output=True)
        if answer.returncode:
            raise UncertainError("ninja does not list its commands")
        return [split_line(line) for line in os.fsdecode(answer.stdout).splitlines()]

    ledger = Path(folder, file).with_name(_LEDGER)
    native = NativeBuild(commands, Path(folder), library_folders, ledger=ledger)
    native.memoize(cache, kind, build=build, parts=parts, name=name)
