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
    import torch

    if caches_are_disabled():
        return call.proceed()
    code, looks = call["code"], []
    with call.cache.faults.catch("describe a function's arguments"):
        looks = [_look_of(value) for value in call["locals"].values()]
    work = (code.co_qualname, code.co_code, looks, torch.is_grad_enabled(), traits.torch_build())
    kinds = (AOT_AUTOGRAD, FX_GRAPH, CPU_PROBE, LAUNCHER)
    with (
        call.cache.lookups.prefetching(repr(work), kinds) as seems_new,
        workers.wanted_if(seems_new),
    ):
        return call.proceed()


def _look_of(value: Any, depth: int = 2) -> Any:
    """Enough to tell most calls apart, without running any of the program's code.

    Calls that look alike and are not cost a download that goes unused.
    """
    import torch

    kind = type(value)
    if kind in (torch.Tensor, torch.nn.Parameter):
        with torch._C.DisableTorchFunction():
            return value.is_nested or (*value.shape, value.dtype, value.device.type)
    if issubclass(kind, torch.nn.Module):
        return _look_of_module(value)
    if depth and kind in (tuple, list, dict):
        members = list(value.values() if kind is dict else value)
        return [_look_of(member, depth - 1) for member in members[:16]]
    return kind.__qualname__


def _look_of_module(module: Any) -> Any:
    looks: list[Any] = []
    modules, seen = [module], set()
    while modules and len(looks) < _MODULES_DESCRIBED:
        if (each := modules.pop()) is not None and id(each) not in seen:
            seen.add(id(each))
            members = vars(each)
            modules.extend(members.get("_modules", {}).values())
            parameters = [_look_of(one) for one in members.get("_parameters", {}).values()]
            looks.append((type(each).__qualname__, members.get("training"), parameters))
    return looks, len(modules)
