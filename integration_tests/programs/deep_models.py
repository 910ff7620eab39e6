"""For each number of layers, counts and times the runs of outside code for a model's key."""

import json
import sys
import time
from collections import Counter

import torch
from torch._functorch._aot_autograd import autograd_cache
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

from kcache_inductor.keys.custom_ops import digests

calls = Counter()


class KeyedError(Exception):
    """Ends a compile once it has its key."""


def body(x: torch.Tensor) -> torch.Tensor:
    calls["op"] += 1
    return x.sin()


op = torch.library.triton_op("deep::op", body, mutates_args=())


@torch.compiler.allow_in_graph
def allowed(x):
    calls["allowed"] += 1
    return x.cos()


class Scale(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return op(x)

    @staticmethod
    def backward(ctx, gradient):
        return op(gradient)


class Packed(torch.Tensor):
    @staticmethod
    def __new__(cls, packed):
        return torch.Tensor._make_wrapper_subclass(cls, packed.shape, device=packed.device)

    def __init__(self, packed):
        self.packed = packed

    def __repr__(self):
        return "Packed"

    def __tensor_flatten__(self):
        return ["packed"], None

    @staticmethod
    def __tensor_unflatten__(inner, fields, size, stride):
        return Packed(inner["packed"])

    @classmethod
    def __torch_dispatch__(cls, op, types, args, kwargs=None):
        calls["subclass"] += 1
        result = op(*(getattr(each, "packed", each) for each in args), **kwargs or {})
        return result.float() if op is torch.ops.aten.mm.default else Packed(result)


def contexts():
    return create_selective_checkpoint_contexts([torch.ops.aten.mm.default])


def model(x, weights):
    for weight in weights:
        x = checkpoint(allowed, Scale.apply(x @ weight), use_reentrant=False, context_fn=contexts)
    return x


def measure(layers):
    """The calls that digesting made, and the CPU seconds that it took."""
    found = []

    def counted(*arguments):
        before, started = calls.copy(), time.process_time()
        digest_traced(*arguments)
        found.extend((calls - before, time.process_time() - started))

    def stop(*arguments, **options):
        try_load(*arguments, **options)
        raise KeyedError

    digests.digest_traced, autograd_cache.AOTAutogradCache.try_load = counted, stop
    torch._dynamo.reset()
    weights = [Packed(torch.randn(8, 8)) for _ in range(layers)]
    try:
        torch.compile(model, fullgraph=True)(torch.randn(8, 8, requires_grad=True), weights)
    except Exception as error:
        if not isinstance(getattr(error, "inner_exception", None), KeyedError):
            raise
    return found


digest_traced, try_load = digests.digest_traced, autograd_cache.AOTAutogradCache.try_load
print(json.dumps([measure(int(layers)) for layers in sys.argv[1:]]))
