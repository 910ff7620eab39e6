"""A hand-written kernel: launched if there is a GPU, else built for one. Reports its cubin."""

import hashlib
import json
import sys

import triton  # before torch, which is what turns the cache on
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

# isort: split
import torch


@triton.jit
def scale(source, target, size, FACTOR: tl.constexpr, BLOCK: tl.constexpr):
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(target + index, tl.load(source + index, index < size) * FACTOR, index < size)


factor = int(sys.argv[1])
if torch.cuda.is_available():
    x = torch.randn(1000, device="cuda")
    y = torch.empty_like(x)
    kernel = scale[(8,)](x, y, x.numel(), FACTOR=factor, BLOCK=128)
    torch.testing.assert_close(y, x * factor)
else:
    types = {"source": "*fp32", "target": "*fp32", "size": "i32"}
    constants = {"FACTOR": factor, "BLOCK": 128}
    source = ASTSource(scale, types | dict.fromkeys(constants, "constexpr"), constants)
    kernel = triton.compile(source, target=GPUTarget("cuda", 90, 32))
cubin = hashlib.sha256(kernel.asm["cubin"]).hexdigest()
print(json.dumps({"cubin": cubin, "stages": sorted(kernel.asm)}))
