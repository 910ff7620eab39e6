"""Tunes a kernel over the block sizes given. Each candidate is built, and none is launched."""

import sys

import torch
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from kcache_triton import tuning


@triton.jit
def ones(target, BLOCK: tl.constexpr):
    tl.store(target + tl.arange(0, BLOCK), 1.0)


def build(*_, **arguments):
    source = ASTSource(
        ones, {"target": "*fp32", "BLOCK": "constexpr"}, {"BLOCK": arguments["BLOCK"]}
    )
    return triton.compile(source, target=GPUTarget("cuda", 90, 32))


def untimed(launch, quantiles):
    launch()
    return [1.0] * len(quantiles)


ones.run, tuning._key_parts = build, lambda call: None  # both need a GPU
configs = [triton.Config({"BLOCK": int(size)}) for size in sys.argv[1:]]
triton.autotune(configs, key=[], do_bench=untimed)(ones)[(1,)](torch.zeros(1))
