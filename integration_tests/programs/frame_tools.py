"""Counts Dynamo's real traces, and has what the cases of the tables for frames share.

What a case changes in the process is undone when that case ends.
"""

import itertools
import os
from contextlib import ExitStack
from unittest import mock

import torch
from torch._dynamo import output_graph

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
# On a CPU every op is left to ATen, which spares each case its C++ builds.
QUICK = {"options": {"fallback_by_default": DEVICE == "cpu"}}

undo = ExitStack()
at_exit = undo.callback
_meetings = itertools.count()


def traces():
    """Each attempt at a frame makes one `OutputGraph`, and each of those takes a number."""
    counter = output_graph._compile_id_counter
    return int(repr(counter)[len("count(") : -1])


def patch(owner, name, value):
    undo.enter_context(mock.patch.object(owner, name, value, create=True))


def put(mapping, key, value):
    if key in mapping:
        at_exit(mapping.__setitem__, key, mapping[key])
    else:
        at_exit(mapping.pop, key)
    mapping[key] = value


def setenv(name, value):
    put(os.environ, name, value)


def process_group():
    """Starts a group of one rank, or joins the other rank at MEETING. Returns this rank."""
    os.environ["GLOO_SOCKET_IFNAME"] = os.environ["NCCL_SOCKET_IFNAME"] = "lo"
    rank, size, store = 0, 1, torch.distributed.HashStore()
    if meeting := os.environ.get("MEETING"):
        rank, size = int(os.environ["OWN_RANK"]), 2
        store = torch.distributed.FileStore(f"{meeting}-{next(_meetings)}", size)
    backend = "nccl" if DEVICE == "cuda" else "gloo"
    torch.distributed.init_process_group(backend, store=store, rank=rank, world_size=size)
    at_exit(torch.distributed.destroy_process_group)
    return rank


def cuda_graphs():
    """How many have been recorded since Dynamo was reset."""
    from torch._inductor.cudagraph_trees import get_manager

    return get_manager(0, create_if_none_exists=False).new_graph_id().id


def train(function, model, x, steps=2):
    """Returns each step's loss, and the weights after the last."""
    optimizer, losses = torch.optim.SGD(model.parameters(), lr=1e-4), []
    for _ in range(steps):
        (loss := function(x).square().mean()).backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses, [getattr(each, "_local_tensor", each).tolist() for each in model.parameters()]
