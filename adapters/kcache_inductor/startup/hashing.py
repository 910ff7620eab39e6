"""Takes work on keys off a start's critical path, without changing any key.

The Triton and torch installs are hashed by their own functions, on other cores, while PyTorch
imports its compiler and traces.
"""

import inspect
import logging
import os
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE
from types import ModuleType
from typing import Any

from kcache_remote import Call, HeadStart, Hook
from kcache_triton.api import head_start, start_hashing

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

triton_digest = Hook(
    "inductor.triton-digest", "hashes Triton's install beside the tracing", requires=(head_start,)
)
triton_digest.needs("triton.runtime.cache:triton_key")
torch_digest = Hook(
    "inductor.torch-digest",
    "hashes torch's sources beside the tracing",
    encloses=["inductor.frames"],
)
torch_digest.needs(f"{_CODECACHE}:_TORCH_PATH")
key_listing = Hook("inductor.key-listing", "skips listing a key's parts for a log that is off")
key_listing.needs("torch._logging._internal:trace_log")

_hashing_torch = HeadStart()


@triton_digest.wraps("torch._dynamo.eval_frame:get_compiler_fn", "compiler_fn")
def _start_hashing_triton(call: Call) -> Any:
    """Start hashing Triton's install on another thread when the backend is Inductor."""
    if getattr(call["compiler_fn"], "compiler_name", None) == "inductor":
        start_hashing()
    return call.proceed()


@torch_digest.wraps("torch._dynamo.convert_frame:_compile")
def _start_hashing_torch(call: Call) -> Any:
    """Start computing `torch_key` on another thread when Dynamo begins to trace."""
    codecache = sys.modules.get(_CODECACHE)  # `torch.compile` imports it for Inductor
    is_interpreter = "python" in Path(sys.executable or "").name  # not a program that embeds one
    # In PyTorch's trace, a second thread's span would be paired with the first one's.
    if codecache and is_interpreter and not os.environ.get("TORCH_TRACE"):
        _hashing_torch.start(codecache.torch_key)
    return call.proceed()


@torch_digest.wraps(f"{_CODECACHE}:torch_key")
def _finish_hashing_torch(call: Call) -> Any:
    """Wait for the hashing thread first, so that torch is hashed only once."""
    _hashing_torch.wait()
    return call.proceed()


@torch_digest.wraps(f"{_CODECACHE}:build_code_hash", "roots", "prefix", "hasher")
def _hash_sources(call: Call) -> Any:
    """On the hashing thread, have a child process read torch's sources. Else hash as usual."""
    codecache = sys.modules[_CODECACHE]
    is_all_of_torch = (call["roots"], call["prefix"]) == ([codecache._TORCH_PATH], "")
    if _hashing_torch.is_its_thread and is_all_of_torch and (sources := _read_in_child(codecache)):
        return call["hasher"].update(sources)  # at once, since each step waits for the interpreter
    return call.proceed()


def _read_in_child(codecache: ModuleType) -> bytes | None:
    """All the bytes that torch's `build_code_hash` would hash, read by a child. None on failure."""
    with suppress(OSError, subprocess.SubprocessError), tempfile.TemporaryFile() as sources:
        script = _READ_SOURCES.format(function=inspect.getsource(codecache.build_code_hash))
        command = [sys.executable, "-I", "-S", "-c", script, codecache._TORCH_PATH]
        child = subprocess.run(
            command, stdin=DEVNULL, stdout=sources, stderr=PIPE, timeout=_READ_SECONDS
        )
        # Not its status, which is lost in a program that ignores SIGCHLD.
        if child.stderr == b"whole":
            sources.seek(0)
            return sources.read()
    return None


@key_listing.wraps(f"{_AUTOGRAD_CACHE}:AOTAutogradCachePickler.debug_lines")
def _list_parts(call: Call) -> Any:
    """List a key's parts only if a log will show them, since that pickles each part a second time.

    Later releases skip the listing by themselves.
    """
    from torch._logging._internal import trace_log

    is_read = logging.getLogger(_AUTOGRAD_CACHE).isEnabledFor(logging.DEBUG) or trace_log.handlers
    return call.proceed() if is_read else []
