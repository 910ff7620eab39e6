"""Imports the modules that are its arguments, then forks a program for each line of its input."""

import atexit
import gc
import importlib
import json
import os
import runpy
import signal
import sys
import tempfile
import traceback
from contextlib import suppress
from pathlib import Path


def become(environment, arguments, output):
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.setpgid(0, 0)
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(environment["HOME"])
    tempfile.tempdir, sys.argv, status = None, arguments, 0
    for number, suffix in ((1, "out"), (2, "err")):
        os.dup2(os.open(f"{output}.{suffix}", os.O_WRONLY | os.O_APPEND), number)
    try:
        if "torch" in sys.modules:  # what `import torch` does on a host that has settings
            importlib.import_module("kcache_remote._autoload").autoload()
        runpy.run_path(arguments[0], run_name="__main__")
    except BaseException:
        traceback.print_exc()
        status = 1
    atexit._run_exitfuncs()
    sys.stdout.flush()
    Path(f"{output}.status").write_text(str(status))
    os._exit(status)


def reap(*arguments):
    with suppress(ChildProcessError):
        while pid := os.waitpid(-1, os.WNOHANG)[0]:
            children.discard(pid)


children = set()
gc.disable()
for module in sys.argv[1:]:
    importlib.import_module(module)
signal.signal(signal.SIGCHLD, reap)
for line in sys.stdin:
    if (pid := os.fork()) == 0:
        become(**json.loads(line))
    children.add(pid)
    print(pid, flush=True)
for pid in list(children):  # its input also ends when the tests are killed
    with suppress(ProcessLookupError):
        os.killpg(pid, signal.SIGKILL)
