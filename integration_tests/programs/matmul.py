"""A hand-written matmul with 16 autotune configs."""

import torch
import triton
import triton.language as tl

SIZES = [{"M": m, "N": n, "K": k} for m in (64, 128) for n in (64, 128) for k in (32, 64)]


@triton.autotune([triton.Config(sizes, warps) for sizes in SIZES for warps in (4, 8)], key=["size"])
@triton.jit
def matmul(a, b, c, size, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr):
    rows = (tl.program_id(0) * M + tl.arange(0, M))[:, None]
    columns = (tl.program_id(1) * N + tl.arange(0, N))[None, :]
    total = tl.zeros((M, N), tl.float32)
    for start in range(0, size, K):
        inner = start + tl.arange(0, K)
        left = tl.load(a + rows * size + inner[None, :])
        total += tl.dot(left, tl.load(b + inner[:, None] * size + columns))
    tl.store(c + rows * size + columns, total.to(tl.float16))


def multiply(a, b):
    """Of square matrices."""
    c, size = torch.empty_like(a), len(a)
    matmul[lambda config: (size // config["M"], size // config["N"])](a, b, c, size)
    return c
