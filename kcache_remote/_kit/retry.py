"""Tries a compiler's work again when the host failed, and never when the code did."""

from __future__ import annotations

import errno
import signal
import subprocess
from collections.abc import Callable
from concurrent.futures import BrokenExecutor
from typing import TYPE_CHECKING, TypeVar

from tenacity import (
    RetryCallState,
    Retrying,
    retry_if_exception,
    stop_after_attempt,
    wait_exponential,
)

if TYPE_CHECKING:
    from .._cache import Cache

T = TypeVar("T")

_ATTEMPTS = 3
_FIRST_WAIT_SECONDS = 0.25
_TRANSIENT_ERRNOS = (errno.ESTALE, errno.ENOMEM, errno.EAGAIN)
# What the kernel's out-of-memory killer and schedulers send, directly or as a shell reports it.
_KILLED = {code for sent in (signal.SIGKILL, signal.SIGTERM) for code in (-sent, 128 + sent)}


def is_transient(error: BaseException) -> bool:
    """Whether an error comes from a killed process, a lack of memory or a stale NFS handle."""
    if isinstance(error, subprocess.CalledProcessError):
        return error.returncode in _KILLED
    if isinstance(error, OSError):
        return error.errno in _TRANSIENT_ERRNOS
    return isinstance(error, BrokenExecutor)


def retrying(
    cache: Cache,
    action: str,
    attempt: Callable[[], T],
    when: Callable[[BaseException], bool] = is_transient,
) -> T:
    """Return `attempt()`, and call it up to twice more `when` its error may pass.

    Each retry is counted and warned of as "could not ACTION". Any other error, and that of the
    last attempt, is raised as it is.
    """

    def report(state: RetryCallState) -> None:
        if state.outcome and (error := state.outcome.exception()):
            cache.faults.retried(action, error)
            error.__traceback__ = None  # it holds the failed attempt's tensors

    return Retrying(
        sleep=cache.clock.sleep,
        retry=retry_if_exception(when),
        stop=stop_after_attempt(_ATTEMPTS),
        wait=wait_exponential(_FIRST_WAIT_SECONDS),
        before_sleep=report,
        reraise=True,
    )(attempt)
