"""Takes work on keys off a start's critical path, without changing any key.

The Triton and torch installs are hashed by their own functions, on other cores, while PyTorch
imports its compiler and traces.
"""

import hashlib
import inspect
import logging
import os
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import Any

from kcache_remote import Call, Hook

_CODECACHE = "torch._inductor.codecache"
_AUTOGRAD_CACHE = "torch._functorch._aot_autograd.autograd_cache"
# Reading thousands of small files needs the interpreter, which a thread would have to share.
_READ_SOURCES = """from __future__ import annotations
import pkgutil, sys, types
{function}
build_code_hash([sys.argv[1]], "", types.SimpleNamespace(update=sys.stdout.buffer.write))
sys.stdout.flush()
sys.stderr.write("whole")
"""
_READ_SECONDS = 60

triton_digest = Hook("inductor.triton-digest", "hashes Triton's install ahead of the first key")
torch_digest = Hook("inductor.torch-digest", "reads torch's sources ahead of the first key")
torch_digest.needs(f"{_CODECACHE}:_TORCH_PATH")
key_listing = Hook("inductor.key-listing", "skips listing a key's parts for a log that is off")


class _Reading:
    """What torch's own function would hash, gathered in a file by a child process."""

    def __init__(self, script: str, root: str) -> None:
        self._sources = tempfile.TemporaryFile()  # noqa: SIM115 - closed once it is hashed
        command = [sys.executable, "-I", "-S", "-c", script, root]
        child = subprocess.Popen(command, stdin=DEVNULL, stdout=self._sources, stderr=PIPE)
        self._is_whole = False
        # Reaped as soon as it ends, so that the program's own `os.wait` does not come upon it.
        self._reaper = threading.Thread(None, self._reap, "kcache-read", [child], daemon=True)
        self._reaper.start()

    def _reap(self, child: subprocess.Popen[bytes]) -> None:
        self._is_whole = child.communicate()[1] == b"whole"

    def feed(self, hasher: Any) -> bool:
        self._reaper.join(_READ_SECONDS)
        with self._sources as sources:
            if is_whole := self._is_whole:
                sources.seek(0)
                hashlib.file_digest(sources, lambda: hasher)
        return is_whole


# By process id: a forked child has neither its parent's threads nor its parent's children.
_hashers: dict[int, threading.Thread] = {}
_readings: dict[int, _Reading | None] = {}


@triton_digest.wraps("torch._dynamo.eval_frame:get_compiler_fn", "compiler_fn")
def _start_hashing(call: Call) -> Any:
    backend = getattr(call["compiler_fn"], "compiler_name", None)
    if backend == "inductor" and os.getpid() not in _hashers:
        with suppress(ImportError, RuntimeError):  # no Triton, or no more threads
            from triton.runtime.cache import triton_key

            hasher = threading.Thread(None, _hash, "kcache-hash", [triton_key], daemon=True)
            hasher.start()
            _hashers[os.getpid()] = hasher
    return call.proceed()


def _hash(triton_key: Any) -> None:
    with suppress(Exception):  # the program's own call meets it again
        triton_key()


@triton_digest.wraps("triton.runtime.cache:triton_key")
def _finish_hashing(call: Call) -> Any:
    hasher = _hashers.get(os.getpid())
    if hasher and hasher is not threading.current_thread():
        hasher.join()
    return call.proceed()


@torch_digest.wraps("torch._dynamo.convert_frame:_compile")
def _start_reading(call: Call) -> Any:
    codecache = sys.modules.get(_CODECACHE)  # `torch.compile` imports it for Inductor
    is_interpreter = "python" in Path(sys.executable or "").name  # not a program that embeds one
    if codecache and is_interpreter and os.getpid() not in _readings:
        _readings[os.getpid()] = None
        with suppress(OSError, RuntimeError):
            script = _READ_SOURCES.format(function=inspect.getsource(codecache.build_code_hash))
            _readings[os.getpid()] = _Reading(script, codecache._TORCH_PATH)
    return call.proceed()


@torch_digest.wraps(f"{_CODECACHE}:build_code_hash", "roots", "prefix", "hasher")
def _finish_reading(call: Call) -> Any:
    if (call["roots"], call["prefix"]) == ([sys.modules[_CODECACHE]._TORCH_PATH], ""):
        reading, _readings[os.getpid()] = _readings.get(os.getpid()), None
        if reading and reading.feed(call["hasher"]):
            return None
    return call.proceed()


@key_listing.wraps(f"{_AUTOGRAD_CACHE}:AOTAutogradCachePickler.debug_lines")
def _list_parts(call: Call) -> Any:
    """It pickles every part of the key a second time. Later releases skip it by themselves."""
    from torch._logging._internal import trace_log

    is_read = logging.getLogger(_AUTOGRAD_CACHE).isEnabledFor(logging.DEBUG) or trace_log.handlers
    return call.proceed() if is_read else []
