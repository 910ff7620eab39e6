"""A hand-written matmul with 16 autotune configs."""

import observed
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


a, b, c = torch.randn(3, 1024, 1024, device="cuda", dtype=torch.float16)
matmul[lambda config: (1024 // config["M"], 1024 // config["N"])](a, b, c, 1024)
torch.testing.assert_close(c, a @ b, rtol=1e-2, atol=1e-1)
observed.report(winner=str(matmul.best_config))
