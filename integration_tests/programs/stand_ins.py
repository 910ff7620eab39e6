"""Keys and pickles graphs that only a GPU would make, built by hand."""

import json
import pickle

import torch
import triton
from torch._functorch._aot_autograd import aot_autograd_result
from torch._functorch._aot_autograd.autograd_cache import AOTAutogradCachePickler
from torch._higher_order_ops.triton_kernel_wrap import (
    kernel_side_table,
    triton_kernel_wrapper_mutation,
)
from torch._inductor.codecache import FxGraphCachePickler

from kcache_inductor.keys.fingerprint import triton_launch
from kcache_inductor.keys.pickles import keying


@triton.jit
def first(x):
    pass


@triton.jit
def second(x, y):
    pass


def launch(kernel, constants, grid=1):
    graph = torch.fx.Graph()
    arguments = {
        "kernel_idx": kernel_side_table.add_kernel(kernel),
        "constant_args_idx": kernel_side_table.add_constant_args(constants),
        "grid": [(grid, 1, 1)],
        "tma_descriptor_metadata": {},
        "kwargs": {"x": graph.placeholder("x")},
    }
    graph.call_function(triton_kernel_wrapper_mutation, (), arguments)
    graph.output(())
    return torch.fx.GraphModule({}, graph)


def keys(pickler, *values):
    with keying():
        return len({pickler(early).get_hash(value) for value in values})


early = launch(second, {"K": 3})
stored = pickle.dumps(aot_autograd_result.serialize_graph_module(launch(second, {"K": 3})))
kernel_side_table.reset_table()
launch(first, {"K": 1}), launch(first, {"K": 2})
late = launch(second, {"K": 3})
(loaded,) = (n for n in pickle.loads(stored).deserialize().graph.nodes if n.op == "call_function")
kernel, constants = triton_launch(loaded.kwargs)

generators = (torch.Generator().manual_seed(seed) for seed in (1, 2))
facts = {
    "keys of one launch under two numbers": keys(AOTAutogradCachePickler, early, late),
    "keys of launches with two grids": keys(AOTAutogradCachePickler, late, launch(first, {}, 2)),
    "keys of generators with two seeds": keys(FxGraphCachePickler, *generators),
    "kernel and constants of a loaded launch": (kernel.__name__, constants),
}
print(json.dumps(facts))
