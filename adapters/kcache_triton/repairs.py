"""A cached kernel that the driver will not load or launch is built here, and replaced.

The entry is blamed only once the new build has worked. Otherwise the first error is raised.
"""

import functools
import re
from collections.abc import Callable
from typing import Any, TypeVar

import wrapt

from kcache_remote import Cache, Call, Hook

from .kernels import building_anew, kernels

T = TypeVar("T")
Arguments = tuple[Any, ...]

_DRIVER_ERROR = re.compile(r"(Triton Error \[\w+\]|\w+ driver error)(?!.*out of memory)")

repairs = Hook("triton.repairs", "replaces kernels that do not load or launch", requires=(kernels,))
repairs.needs("triton.compiler:CompiledKernel")
repairs.needs("triton.compiler.compiler:CompiledKernel._init_handles")


def repair(cache: Cache, error: RuntimeError, redo: Callable[[], T]) -> T:
    """Recover from a driver's error by calling `redo` with no cached kernel, and return its result.

    `redo` builds the kernel and repeats what raised `error`. If that works, the new build replaces
    the entry. If it fails, or `error` is of another sort or a lack of memory, `error` is raised.
    """
    if not _DRIVER_ERROR.match(str(error)):
        raise error
    try:
        with building_anew() as built:
            result = redo()
    except Exception:
        raise error from None
    for key, entry in built:
        cache.reject(key, error)
        cache.put(key, entry)
    return result


def watch_first_launch(
    cache: Cache, scope: dict[str, Any], name: str, redo: Callable[[Arguments], Any]
) -> None:
    """Wrap the launcher `scope[name]` for one call, and `repair` with `redo` if that call fails.

    The launcher is then put back, so later launches run none of this.
    """

    def launch(launcher: Any, _: Any, arguments: Arguments, keywords: dict[str, Any]) -> Any:
        """Put the real launcher back and call it, repairing a failure of the first call only."""
        if scope[name] is not guard:  # a library took the guard for the launcher, and kept it
            return launcher(*arguments, **keywords)
        scope[name] = launcher
        try:
            return launcher(*arguments, **keywords)
        except RuntimeError as error:
            return repair(cache, error, lambda: redo(arguments))

    guard = scope[name] = wrapt.FunctionWrapper(scope[name], launch)


def for_kernel(kernel: Any, arguments: Arguments) -> Arguments:
    """A launcher's arguments, changed to launch the binary of `kernel`.

    They begin with the grid, the stream, and two that name the binary.
    """
    return (*arguments[:4], kernel.function, kernel.packed_metadata, *arguments[6:])


@repairs.wraps("triton.runtime.jit:JITFunction._do_compile", "options")
def _watch_first_load(call: Call) -> Any:
    """Compile or fetch the kernel, and have its first load go through `_load`."""
    from triton.compiler import CompiledKernel

    kernel = call.proceed()
    if type(kernel) is CompiledKernel and kernel.module is None:
        # Shadows the method until its first call.
        kernel._init_handles = functools.partial(_load, call.cache, kernel, vars(call["options"]))
    return kernel


def _load(cache: Cache, kernel: Any, options: dict[str, Any]) -> None:
    """Load a kernel into the driver. Repair it if that fails, or else watch its first launch."""
    import triton

    def rebuild() -> None:
        vars(kernel).update(vars(triton.compile(kernel.src, kernel.metadata.target, options)))
        kernel._init_handles()

    def relaunch(arguments: Arguments) -> Any:
        rebuild()
        return kernel.run(*for_kernel(kernel, arguments))

    vars(kernel).pop("_init_handles", None)
    try:
        kernel._init_handles()
    except RuntimeError as error:
        repair(cache, error, rebuild)
    else:
        watch_first_launch(cache, vars(kernel), "_run", relaunch)
