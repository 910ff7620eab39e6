"""Tries a build or a timing again when the host failed, and never when the kernel did."""

import re
import subprocess
import sys
from typing import Any

from kcache_remote import Call, Hook, is_transient, retrying

_PTXAS_STATUS = re.compile(r"`ptxas` failed with error code (-?\d+)")

retries = Hook("triton.retries", "retries builds and timings that a passing fault cut short")


@retries.wraps("triton.compiler.compiler:compile")
def _compile(call: Call) -> Any:
    """Build a kernel, and retry after a passing fault of the host."""
    return retrying(call.cache, "build a Triton kernel", call.proceed, _is_transient)


@retries.wraps("triton.runtime.build:_build")
def _build_launcher(call: Call) -> Any:
    """Build a launcher or helper module, and retry after a passing fault of the host."""
    return retrying(call.cache, "build a Triton launcher", call.proceed)


@retries.wraps("triton.runtime.autotuner:Autotuner._bench")
def time_kernel(call: Call) -> Any:
    """Time a kernel, and retry if the GPU is out of memory."""
    return retrying(call.cache, "time a kernel", call.proceed, _is_out_of_memory)


def _is_transient(error: BaseException) -> bool:
    """Whether a build failed for the host's reasons. A killed ptxas has its own error."""
    if type(error).__name__ == "PTXASError" and (status := _PTXAS_STATUS.search(str(error))):
        error = subprocess.CalledProcessError(int(status[1]), "ptxas")
    return is_transient(error)


def _is_out_of_memory(error: BaseException) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(error, torch.OutOfMemoryError)
