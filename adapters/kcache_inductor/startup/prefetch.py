"""Fetches a function's graph and kernels while Dynamo is still tracing it."""

from typing import Any

from kcache_remote import Call, Hook
from kcache_triton.api import LAUNCHER, caches_are_disabled

from ..host import traits
from ..kinds import AOT_AUTOGRAD, CPU_PROBE, FX_GRAPH
from . import workers

_MODULES_DESCRIBED = 200

frames = Hook("inductor.frames", "fetches what a function needed last time, while it is traced")
frames.needs("torch._C:DisableTorchFunction")


@frames.wraps("torch._dynamo.convert_frame:_compile", "code", "locals")
def _trace(call: Call) -> Any:
    """Compile a function, and meanwhile fetch what it needed last time with such arguments."""
    import torch

    if caches_are_disabled():
        return call.proceed()
    code, summaries = call["code"], []
    with call.cache.faults.catch("describe a function's arguments"):
        summaries = [_summary_of(value) for value in call["locals"].values()]
    work = (
        code.co_qualname,
        code.co_code,
        summaries,
        torch.is_grad_enabled(),
        traits.torch_build(),
    )
    kinds = (AOT_AUTOGRAD, FX_GRAPH, CPU_PROBE, LAUNCHER)
    with (
        call.cache.lookups.prefetching(repr(work), kinds) as seems_new,
        workers.starting_early_if(seems_new),
    ):
        return call.proceed()


def _summary_of(value: Any, depth: int = 2) -> Any:
    """Summarize an argument for the hint's name: a tensor's shape, dtype and device, or a type.

    It tells most calls apart, without running any of the program's code. Calls that differ but have
    one summary cost a download that goes unused.
    """
    import torch

    kind = type(value)
    if kind in (torch.Tensor, torch.nn.Parameter):
        with torch._C.DisableTorchFunction():
            return value.is_nested or (*value.shape, value.dtype, value.device.type)
    if issubclass(kind, torch.nn.Module):
        return _summary_of_module(value)
    if depth and kind in (tuple, list, dict):
        members = list(value.values() if kind is dict else value)
        return [_summary_of(member, depth - 1) for member in members[:16]]
    return kind.__qualname__


def _summary_of_module(module: Any) -> Any:
    """Summarize a module and its first submodules by class, training mode and parameters."""
    summaries: list[Any] = []
    modules, seen = [module], set()
    while modules and len(summaries) < _MODULES_DESCRIBED:
        if (each := modules.pop()) is not None and id(each) not in seen:
            seen.add(id(each))
            members = vars(each)
            modules.extend(members.get("_modules", {}).values())
            parameters = [_summary_of(one) for one in members.get("_parameters", {}).values()]
            summaries.append((type(each).__qualname__, members.get("training"), parameters))
    return summaries, len(modules)
