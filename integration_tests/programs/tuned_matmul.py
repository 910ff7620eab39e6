"""Runs the hand-written matmul, which tunes it."""

import observed
import torch
from matmul import matmul, multiply

a, b = torch.randn(2, 1024, 1024, device="cuda", dtype=torch.float16)
torch.testing.assert_close(multiply(a, b), a @ b, rtol=1e-2, atol=1e-1)
observed.report(winner=str(matmul.best_config))
