"""Stand-ins for the things that PyTorch's key cannot pickle, or pickles anew in each process.

The completed key holds what a stand-in leaves out.
"""

import pickle
import re
from typing import Any

import torch
from torch.fx import GraphModule, Node

from kcache_remote import UncertainError

from .custom_ops import subclasses
from .frozen import is_packed
from .survey import POLICY, holds_outside_object, is_outside_subclass, launches_triton, value_of

# A Triton launch names its kernel and constants by their places in tables of this process's.
_LAUNCH = re.compile(r"kernel_idx = \d+, constant_args_idx = \d+")
_MADE_FROM_THE_GRAPH = {"_graph", "_code", "_lineno_map", "_prologue_start"}


def use_in(pickler: Any) -> None:
    """Have one of PyTorch's picklers for keys write the stand-ins."""
    is_aot = type(pickler).__name__ == "AOTAutogradCachePickler"
    stock = getattr(type(pickler), "reducer_override", lambda *_: NotImplemented)

    def reducer_override(value: Any) -> Any:
        stand_in = _stand_in(value, is_aot=is_aot)
        return stock(pickler, value) if stand_in is None else (list, (stand_in,))

    pickler.reducer_override = reducer_override


def _stand_in(value: Any, *, is_aot: bool) -> tuple[Any, ...] | None:
    """What to pickle in a value's place, or None if PyTorch's own way serves."""
    if isinstance(value, torch.Tensor):
        if is_aot and is_outside_subclass(value):
            _check_pickles(value)
            return ("subclass",)
        return ("packed", str(value.shape), str(value.dtype)) if is_packed(value) else None
    if type(value) is torch.Generator and not is_aot:  # an argument, whose state is set as it runs
        return "generator", str(value.device)
    return _graph_stand_in(value) if is_aot and isinstance(value, GraphModule) else None


def _check_pickles(tensor: Any) -> None:
    """Raise `UncertainError` unless an entry could hold a subclass's class and fields."""
    for each in subclasses.among(tensor):
        try:
            pickle.dumps((type(each), each.__tensor_flatten__()[1]))
        except Exception:
            label = subclasses.label(type(each))
            raise UncertainError(f"in {label}, the class or a field does not pickle") from None


def _graph_stand_in(module: GraphModule) -> tuple[Any, ...] | None:
    """The code and members of one of Dynamo's graphs, if it holds outside functions or kernels."""
    calls = list(filter(holds_outside_object, module.graph.nodes))
    if not (calls or POLICY in module.meta):
        return None
    code = module.graph.python_code(root_module="self")
    names = [
        (name, getattr(each, "__module__", None), getattr(each, "__qualname__", None))
        for name, each in sorted(code.globals.items())
    ]
    left_out = _MADE_FROM_THE_GRAPH | {name for node in calls for name in _objects_given_to(node)}
    members = {name: each for name, each in vars(module).items() if name not in left_out}
    members["meta"] = {name: each for name, each in module.meta.items() if name != POLICY}
    return _LAUNCH.sub("launch", code.src), names, members


def _objects_given_to(node: Node) -> list[str]:
    """The names of the objects that a graph holds only to give them to this outside function.

    `nonstrict_trace` passes the user's function and constants so. The call is traced with them.
    """
    held = (each for each in node.all_input_nodes if each.op == "get_attr" and len(each.users) == 1)
    objects = (each for each in held if not torch.is_tensor(value_of(each)))
    return [] if launches_triton(node) else [each.target for each in objects]
