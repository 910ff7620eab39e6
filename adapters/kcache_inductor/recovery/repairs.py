"""Inductor's kernels that the driver will not load or launch are built here, and replaced."""

from contextvars import ContextVar
from typing import Any

from kcache_remote import Call, Hook, scoped
from kcache_triton.api import Arguments, for_kernel, kernels, repair, watch_first_launch

from ..graphs import binaries

_MODULE = "torch._inductor.runtime.triton_heuristics"

repairs = Hook(
    "inductor.repairs", "replaces kernels that do not load or launch", requires=(kernels,)
)
repairs.needs(f"{_MODULE}:CachingAutotuner._precompile_config")

_tuner: ContextVar[Any] = ContextVar("tuner", default=None)


@repairs.wraps(f"{_MODULE}:CachingAutotuner._make_launchers", "self")
def _make_launchers(call: Call) -> Any:
    """Set `_tuner` while an autotuner makes its launchers, so that a repair can build with it."""
    with scoped(_tuner, call["self"]):
        return call.proceed()


@repairs.wraps(f"{_MODULE}:StaticTritonCompileResult.make_launcher", "self")
@repairs.wraps(f"{_MODULE}:TritonCompileResult.make_launcher", "self")
def _make_launcher(call: Call) -> Any:
    """Make a kernel's launcher. Repair the kernel if it fails to load, or to launch the first time.

    A binary that needed repair is also taken out of the graph's entry that brought it.
    """
    tuner, result = _tuner.get(), call["self"]
    if tuner is None:
        return call.proceed()

    def rebuild() -> Any:
        """Build the kernel again, in place, and return a launcher for the new binary."""
        vars(result).update(vars(build(tuner, result.config)))
        return call.proceed()

    def relaunch(arguments: Arguments) -> None:
        """Point the existing launcher at a new build, and repeat the launch that failed."""
        scope.update(rebuild().__globals__)
        is_static = "function" not in scope
        scope["runner"](*(arguments if is_static else for_kernel(result.kernel, arguments)))
        binaries.remove_from_graph(call.cache, launcher.cache_hash)

    try:
        launcher = call.proceed()
    except RuntimeError as error:
        launcher = repair(call.cache, error, rebuild)
        binaries.remove_from_graph(call.cache, launcher.cache_hash)
    else:
        scope = launcher.__globals__
        watch_first_launch(call.cache, scope, "runner", relaunch)
    return launcher


def build(tuner: Any, config: Any) -> Any:
    """Compile one config of a `CachingAutotuner`'s kernel in this process."""
    if tuner.fn.fn is None:  # a tuner that came from a worker or a cached graph has no function
        tuner.fn = tuner._reload_kernel().fn
    return tuner._precompile_config(config)
