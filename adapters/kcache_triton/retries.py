"""Tries a build or a timing again when the host failed, and never when the kernel did."""

import errno
import re
import signal
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import BrokenExecutor
from typing import Any, TypeVar

from kcache_remote import Cache, Call, Hook

T = TypeVar("T")

_ATTEMPTS = 3
_FIRST_WAIT_SECONDS = 0.25
_PASSING_ERRNOS = (errno.ESTALE, errno.ENOMEM, errno.EAGAIN)
# What the kernel's out-of-memory killer and schedulers send, directly or as a shell reports it.
_KILLED = {code for sent in (signal.SIGKILL, signal.SIGTERM) for code in (-sent, 128 + sent)}
_PTXAS_STATUS = re.compile(r"`ptxas` failed with error code (-?\d+)")

retries = Hook("triton.retries", "retries builds and timings that a passing fault cut short")


@retries.wraps("triton.compiler.compiler:compile")
def _compile(call: Call) -> Any:
    return retrying(call.cache, "build a Triton kernel", call.proceed)


@retries.wraps("triton.runtime.build:_build")
def _build_launcher(call: Call) -> Any:
    return retrying(call.cache, "build a Triton launcher", call.proceed)


@retries.wraps("triton.runtime.autotuner:Autotuner._bench")
def time_kernel(call: Call) -> Any:
    return retrying(call.cache, "time a kernel", call.proceed, _is_out_of_memory)


def _is_transient(error: BaseException) -> bool:
    if isinstance(error, subprocess.CalledProcessError):
        return error.returncode in _KILLED
    if type(error).__name__ == "PTXASError":
        status = _PTXAS_STATUS.search(str(error))
        return status is not None and int(status[1]) in _KILLED
    if isinstance(error, OSError):
        return error.errno in _PASSING_ERRNOS
    return isinstance(error, BrokenExecutor)


def _is_out_of_memory(error: BaseException) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(error, torch.OutOfMemoryError)


def retrying(
    cache: Cache,
    action: str,
    attempt: Callable[[], T],
    passes: Callable[[BaseException], bool] = _is_transient,
) -> T:
    """Any other error, and that of the last attempt, is raised as it is."""
    from tenacity import (
        RetryCallState,
        Retrying,
        retry_if_exception,
        stop_after_attempt,
        wait_exponential,
    )

    def report(state: RetryCallState) -> None:
        if state.outcome and (error := state.outcome.exception()):
            cache.retried(action, error)
            error.__traceback__ = None  # its frames hold the failed attempt's tensors

    return Retrying(
        retry=retry_if_exception(passes),
        stop=stop_after_attempt(_ATTEMPTS),
        wait=wait_exponential(_FIRST_WAIT_SECONDS),
        before_sleep=report,
        reraise=True,
    )(attempt)
