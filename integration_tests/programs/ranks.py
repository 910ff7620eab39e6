"""Two gloo ranks, each with caches of its own. Each checks its own results against eager."""

import json
import multiprocessing
import os
import tempfile
from pathlib import Path

import observed
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed import _functional_collectives as collectives
from torch.distributed.tensor import DeviceMesh, Shard, distribute_tensor

from kcache_remote import active_cache
from kcache_remote._events.journal import RUN_VARIABLE


class Model(nn.Linear):
    def forward(self, x):  # Dynamo leaves PyTorch's own modules alone
        return x @ self.weight


def ddp(rank):
    torch.manual_seed(0)
    model = nn.parallel.DistributedDataParallel(Model(8, 8, bias=False))
    x, gradients = torch.full((4, 8), rank + 1.0), []
    for forward in (model, torch.compile(model)):
        model.zero_grad()
        forward(x).sum().backward()
        gradients.append(model.module.weight.grad.clone())
    torch.testing.assert_close(*gradients)


def dtensor(rank):
    """The ranks' inputs look alike, but each looks up rows at its own offset."""
    mesh = DeviceMesh("cpu", [0, 1])
    table, rows = torch.arange(32.0).view(8, 4), torch.tensor([0, 3, 4, 7])
    sharded = distribute_tensor(table, mesh, [Shard(0)]), distribute_tensor(rows, mesh)
    looked_up = torch.compile(lambda table, rows: nn.functional.embedding(rows, table).sin())
    torch.testing.assert_close(looked_up(*sharded).full_tensor(), table[rows].sin())


def collective(rank):
    x = torch.full((4, 4), rank + 1.0)
    summed = torch.compile(lambda x: collectives.all_reduce(x, "sum", dist.group.WORLD) @ x)
    torch.testing.assert_close(summed(x), torch.full((4, 4), 3.0) @ x)


def graph_keys(work):
    """Those that this rank looked up. It may also upload what the other left in the outbox."""
    run = active_cache().settings.dir / "runs" / os.environ[RUN_VARIABLE] / f"{os.getpid()}.jsonl"
    events = map(json.loads, run.read_text().splitlines() if run.exists() else [])
    lookups = (e for e in events if e["outcome"] in ("hit", "miss"))
    # In 2.11, PyTorch's own AOTAutograd key for a DTensor differs from process to process.
    is_unstable = work is dtensor and torch.__version__ < "2.12"
    kinds = ("fx-graph",) if is_unstable else ("aot-autograd", "fx-graph")
    return {e["key"] for e in lookups if e["kind"] in kinds}


def run_rank(rank, folder):
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = f"{folder}/inductor-{rank}"
    dist.init_process_group("gloo", f"file://{folder}/meet", rank=rank, world_size=2)
    keys = {}
    for work in (ddp, dtensor, collective):
        before = graph_keys(work)
        work(rank)
        keys[work.__name__] = sorted(graph_keys(work) - before)
    Path(folder, f"{rank}.json").write_text(json.dumps({**observed.work, "keys": keys}))
    dist.destroy_process_group()


os.environ["GLOO_SOCKET_IFNAME"] = "lo"
folder = tempfile.mkdtemp()
ranks = [
    multiprocessing.get_context("fork").Process(target=run_rank, args=(r, folder)) for r in (0, 1)
]
for process in ranks:
    process.start()
for process in ranks:
    process.join()
print(json.dumps([json.loads(Path(folder, f"{rank}.json").read_text()) for rank in (0, 1)]))
