"""One of two gloo ranks that train together, and check it against eager.

RANK MEETING_FILE [compiler-collectives] [synced-partitions] [voted-hits]
"""

import os
import sys
from contextlib import nullcontext
from datetime import timedelta
from functools import partial

import observed
import torch
import torch.distributed as dist
from torch._dispatch.python import no_python_dispatcher
from torch._dynamo.device_interface import CpuInterface
from torch.distributed import _functional_collectives as collectives

rank, meeting, switches = int(sys.argv[1]), sys.argv[2], sys.argv[3:]
os.environ["GLOO_SOCKET_IFNAME"] = "lo"
dist.init_process_group(
    "cpu:gloo", f"file://{meeting}", rank=rank, world_size=2, timeout=timedelta(minutes=2)
)
torch._dynamo.config.enable_compiler_collectives = "compiler-collectives" in switches
if "compiler-collectives" in switches:  # Dynamo selects an accelerator for them, even with gloo
    torch.accelerator.device_count, CpuInterface.device = lambda: 1, nullcontext
torch._functorch.config._sync_decision_cross_ranks = "synced-partitions" in switches
if "voted-hits" in switches and torch.__version__ >= "2.15":
    torch._functorch.config._sync_cache_decision_cross_ranks = True


def without_python_dispatcher(collective, *args, **kwargs):
    """Under it, as in the partitioner, PyTorch holds the interpreter's lock while it waits for
    gloo's. A gloo thread that frees the last collective takes the two the other way round."""
    with no_python_dispatcher():
        return collective(*args, **kwargs)


dist.all_gather_object = partial(without_python_dispatcher, dist.all_gather_object)
dist.all_reduce = partial(without_python_dispatcher, dist.all_reduce)


def forward(weight, x):
    """A graph with a collective is keyed by rank."""
    return collectives.all_reduce(x, "sum", dist.group.WORLD) @ weight


def train(step):
    weight, x = torch.eye(4, requires_grad=True), torch.full((2, 4), rank + 1.0)
    for _ in range(3):
        loss = step(weight, x).square().mean()
        dist.barrier()  # between the two compiles, where a lease would be held across it
        (gradient,) = torch.autograd.grad(loss, weight)
        dist.all_reduce(gradient)
        weight.data -= 0.01 * gradient
    return weight


torch.testing.assert_close(train(torch.compile(forward)), train(forward))
dist.destroy_process_group()
observed.report()
