"""Hashes Triton's install on another core, while PyTorch imports its compiler and traces.

Every graph's key needs that digest, and most of its half second is spent outside the interpreter.
It is Triton's own function that runs, so the key is the same.
"""

import os
import threading
from contextlib import suppress
from typing import Any

from kcache_remote import Call, Hook

head_start = Hook("inductor.head-start", "hashes Triton's install while the program is traced")

_hashers: dict[int, threading.Thread] = {}
"""By process id, since a thread does not outlive a fork."""


@head_start.wraps("torch._dynamo.eval_frame:get_compiler_fn", "compiler_fn")
def _begin(call: Call) -> Any:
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


@head_start.wraps("triton.runtime.cache:triton_key")
def _finish(call: Call) -> Any:
    hasher = _hashers.get(os.getpid())
    if hasher and hasher is not threading.current_thread():
        hasher.join()
    return call.proceed()
