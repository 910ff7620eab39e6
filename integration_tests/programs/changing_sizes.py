"""Calls a function with two sizes, and reports how often Dynamo had to trace it."""

import json

import torch
from torch._dynamo.testing import CompileCounter

torch.compiler.config.job_id = "job"
backend = CompileCounter()


@torch.compile(backend=backend)
def double(x):
    return x * 2


for size in (3, 5):
    assert double(torch.ones(size)).sum() == 2 * size
print(json.dumps({"traces": backend.frame_count}))
