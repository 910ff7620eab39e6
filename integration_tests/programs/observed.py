"""Counts real compile work. PyTorch's own counters are replayed on a hit, so they prove nothing."""

import atexit
import gc
import json
from collections import Counter

gc.disable()  # a third of a short program's time, most of it during imports
atexit.register(gc.freeze)  # spares each exit a second, though Triton 3.9 then reports "leaks"

import torch
from torch._dynamo.utils import counters
from torch._functorch import aot_autograd
from torch._inductor.graph import GraphLowering

work = Counter()


def count(owner, method, name):
    original, work[name] = getattr(owner, method), 0

    def counted(*args, **kwargs):
        work[name] += 1
        return original(*args, **kwargs)

    setattr(owner, method, counted)


count(aot_autograd, "create_aot_state", "aot_traces")
count(GraphLowering, "codegen", "lowerings")
count(torch.cuda.Event, "elapsed_time", "timings")


def aot_counts():
    return {
        name: counters["aot_autograd"][f"autograd_cache_{name}"]
        for name in ("hit", "miss", "bypass")
    }


def report(**more):
    print(json.dumps({**work, "aot": aot_counts(), **more}))
