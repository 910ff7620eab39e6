"""Wakes Inductor's workers as a GPU graph does. Reports whether they started, and when."""

import sys
import time

import observed
import torch
from torch._inductor.async_compile import AsyncCompile
from torch._inductor.compile_fx import compile_fx

started = {}


def has_pool():
    return AsyncCompile.process_pool.cache_info().currsize > 0


def backend(graph, inputs):
    """The hint comes in the background, so this may have to ask more than once."""
    deadline = time.monotonic() + float(sys.argv[1])
    while not has_pool() and time.monotonic() < deadline:
        AsyncCompile.wakeup()
        time.sleep(0.05)
    started["before_lookup"] = has_pool()
    return compile_fx(graph, inputs)


x = torch.ones(4, 4)
torch.testing.assert_close(torch.compile(lambda x: x @ x, backend=backend)(x), x @ x)
observed.report(**started, at_all=has_pool())
