"""Runs one of this package's modules in a process that outlives the program."""

import os
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

# It leaves the program's tree of processes, and imports nothing until it is needed.
_WAITER = """import os, sys
if os.fork() == 0 and not os.read(0, 1):
    os.execv(sys.executable, [sys.executable, "-P", "-m", *sys.argv[1:]])
"""


def run_detached(
    module: str,
    *arguments: str,
    variables: Mapping[str, str] = os.environ,
    trigger: int | None = None,
) -> bool:
    """Run a module now, or once the pipe `trigger` is closed unwritten. False if it cannot be.

    With a trigger it shares the program's stderr, since it then acts in the program's place.
    """
    if "python" not in Path(sys.executable or "").name:  # a program that embeds the interpreter
        return False
    path = os.pathsep.join(str(Path(each).absolute()) for each in sys.path if each)
    with suppress(OSError):
        subprocess.run(
            [sys.executable, "-I", "-S", "-c", _WAITER, module, *arguments],
            env={**variables, "PYTHONPATH": path},
            stdin=subprocess.DEVNULL if trigger is None else trigger,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL if trigger is None else None,
            start_new_session=True,
        )
        return True
    return False
