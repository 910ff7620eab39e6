"""Hashes Triton's install, with Triton's own function, before the first key needs it."""

import functools
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from kcache_remote import Call, Hook

head_start = Hook("triton.head-start", "hashes Triton's install beside CUDA's start-up")
head_start.needs("torch.cuda:_lazy_call")


class Ahead:
    """Calls a memoized function once in a thread, so that its first real caller finds it done."""

    def __init__(self) -> None:
        self._thread: threading.Thread | None = None
        os.register_at_fork(before=self.wait)  # a child would inherit its locks, held for ever

    @property
    def has_started(self) -> bool:
        return self._thread is not None

    @property
    def is_calling(self) -> bool:
        """Whether this is that thread."""
        return self._thread is threading.current_thread()

    def start(self, function: Callable[[], object]) -> None:
        def call() -> None:
            with suppress(Exception):  # the program's own call meets it again
                function()

        if not self.has_started:
            self._thread = threading.Thread(target=call, name="kcache-hash", daemon=True)
            with suppress(RuntimeError):  # no more threads
                self._thread.start()

    def wait(self) -> None:
        if self._thread and self._thread.is_alive() and not self.is_calling:
            self._thread.join()


_hashing = Ahead()


def start_hashing() -> None:
    with suppress(ImportError, RuntimeError):  # no Triton, or one that does not load here
        from triton.runtime.cache import triton_key

        _hashing.start(triton_key)


@head_start.wraps("triton.runtime.cache:triton_key")
def _finish_hashing(call: Call) -> Any:
    _hashing.wait()
    return call.proceed()


@head_start.wraps("triton.runtime.autotuner:Autotuner.__init__")
def _expect_launch(call: Call) -> None:
    """Many processes import a tuned kernel. Only those that use the GPU launch it."""
    call.proceed()
    if "torch" in sys.modules:
        _hash_when_cuda_starts()


@functools.cache
def _hash_when_cuda_starts() -> None:
    import torch

    torch.cuda._lazy_call(start_hashing)
