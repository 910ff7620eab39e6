"""Hashes Triton's install, with Triton's own function, before the first key needs it."""

import functools
import sys
from contextlib import suppress
from typing import Any

from kcache_remote import Call, HeadStart, Hook

head_start = Hook(
    "triton.head-start",
    "hashes Triton's install beside CUDA's start-up",
    encloses=["triton.autotune"],
)
head_start.needs("torch.cuda:_lazy_call")


_hashing = HeadStart()


def start_hashing() -> None:
    """Start hashing Triton's install on another thread, once in each process."""
    with suppress(ImportError, RuntimeError):  # no Triton, or one that does not load here
        from triton.runtime.cache import triton_key

        _hashing.start(triton_key)


@head_start.wraps("triton.runtime.cache:triton_key")
def _finish_hashing(call: Call) -> Any:
    """Wait for the hashing thread first, so that the install is hashed only once."""
    _hashing.wait()
    return call.proceed()


@head_start.wraps("triton.runtime.autotuner:Autotuner.__init__")
def _hash_for_tuned_kernel(call: Call) -> None:
    """Make the autotuner, and have the hashing start when CUDA does.

    Many processes import a tuned kernel, but only those that use the GPU launch it.
    """
    call.proceed()
    if "torch" in sys.modules:
        _hash_when_cuda_starts()


@functools.cache
def _hash_when_cuda_starts() -> None:
    import torch

    torch.cuda._lazy_call(start_hashing)
