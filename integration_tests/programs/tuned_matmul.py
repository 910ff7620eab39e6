"""Runs the hand-written matmul, which tunes it."""

import observed
import torch
from matmul import matmul, multiply
from triton.runtime.cache import triton_key

a, b = torch.randn(2, 1024, 1024, device="cuda", dtype=torch.float16)
hashed_ahead = triton_key.cache_info().misses == 1
torch.testing.assert_close(multiply(a, b), a @ b, rtol=1e-2, atol=1e-1)
observed.report(winner=str(matmul.best_config), hashed_ahead=hashed_ahead)
