"""Gives PyTorch's key a stand-in for each thing that it cannot pickle, or pickles anew each time.

The completed key holds what the stand-in leaves out.
"""

import re
from contextlib import suppress
from typing import Any

from kcache_remote import Call, UncertainError

from . import pickles
from .admissions import admissions

# A Triton launch names its kernel and constants by their places in tables of this process's.
_LAUNCH = re.compile(r"kernel_idx = \d+, constant_args_idx = \d+")
_MADE_FROM_THE_GRAPH = {"_graph", "_code", "_lineno_map", "_prologue_start"}


@admissions.wraps("torch._inductor.codecache:FxGraphCachePickler.__init__", "self")
def _use_stand_ins(call: Call) -> None:
    """Make a pickler, and have it pickle stand-ins if it is for a key that gets completed."""
    call.proceed()
    if pickles.is_keying.get():
        pickler = call["self"]
        is_aot = type(pickler).__name__ == "AOTAutogradCachePickler"
        stock = getattr(type(pickler), "reducer_override", lambda *_: NotImplemented)

        def reducer_override(value: Any) -> Any:
            stand_in = _stand_in(value, is_aot=is_aot)
            return stock(pickler, value) if stand_in is None else (list, (stand_in,))

        pickler.reducer_override = reducer_override


def _stand_in(value: Any, *, is_aot: bool) -> tuple[Any, ...] | None:
    """What to pickle in a value's place, or None if PyTorch's own way serves."""
    import torch

    from .frozen import is_packed
    from .survey import is_outside_subclass

    if isinstance(value, torch.Tensor):
        if is_outside_subclass(value):
            return ("subclass",)
        return ("packed", str(value.shape), str(value.dtype)) if is_packed(value) else None
    if type(value) is torch.Generator and not is_aot:  # an argument, whose state is set as it runs
        return "generator", str(value.device)
    is_graph = is_aot and isinstance(value, torch.fx.GraphModule)
    return _graph_stand_in(value) if is_graph else None


def _graph_stand_in(module: Any) -> tuple[Any, ...] | None:
    """The code and members of one of Dynamo's graphs, if it holds outside functions or kernels."""
    from .survey import POLICY, holds_outside_object

    calls = list(filter(holds_outside_object, module.graph.nodes))
    if not (calls or POLICY in module.meta):
        return None
    left_out = _MADE_FROM_THE_GRAPH | {name for node in calls for name in _objects_given_to(node)}
    code = module.graph.python_code(root_module="self")
    names = [
        (name, getattr(each, "__module__", None), getattr(each, "__qualname__", None))
        for name, each in sorted(code.globals.items())
    ]
    members = {k: v for k, v in vars(module).items() if k not in left_out}
    members["meta"] = {name: each for name, each in module.meta.items() if name != POLICY}
    return _LAUNCH.sub("launch", code.src), names, members


def _objects_given_to(node: Any) -> list[str]:
    """The names of the objects that a graph holds only to give them to this outside function.

    `nonstrict_trace` passes the user's function and constants so. The call is traced with them.
    """
    import torch

    from .survey import launches_triton, value_of

    held = (each for each in node.all_input_nodes if each.op == "get_attr" and len(each.users) == 1)
    objects = (each for each in held if not torch.is_tensor(value_of(each)))
    return [] if launches_triton(node) else [each.target for each in objects]


@admissions.wraps("torch._functorch._aot_autograd.aot_autograd_result:serialize_graph_module", "gm")
def _serialize_backward(call: Call) -> Any:
    """Pickle the backward graph that an entry keeps for compiled autograd, so that it loads."""
    from .graph_pickles import pickle_wiring, unpickle_wiring
    from .survey import launches_triton

    graph, serialized = call["gm"], call.proceed()
    if list(graph.children()) or any(map(launches_triton, graph.graph.nodes)):
        with suppress(UncertainError):  # its kernel has no digest, so it is bypassed anyway
            serialized.fn, serialized.args = unpickle_wiring, pickle_wiring(graph)
    return serialized


@admissions.wraps("torch._inductor.codecache:compiled_fx_graph_hash", "fx_kwargs")
def _key_without_decompositions(call: Call) -> Any:
    """Make PyTorch's FX key without the function that gives a back end's own decompositions."""
    return call.proceed(fx_kwargs=_without_decompositions(call["fx_kwargs"]))


@admissions.wraps("torch._inductor.output_code:CompiledFxGraph.prepare_for_serialization", "self")
def _store_without_decompositions(call: Call) -> Any:
    """Take that function out of the copy of a graph that will be pickled. No hit calls it."""
    call["self"].fx_kwargs = _without_decompositions(call["self"].fx_kwargs)
    return call.proceed()


def _without_decompositions(fx_kwargs: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fx_kwargs.items() if name != "get_decomp_fn"}
