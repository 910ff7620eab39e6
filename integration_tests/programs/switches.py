"""Compiles under each of PyTorch's cache switches, and reports the kinds that were looked up."""

import json
import os

import torch
import torch._functorch.config
import torch._inductor.config

from kcache_remote import active_cache
from kcache_remote._events.journal import RUN_VARIABLE, read_events

inductor, functorch = torch._inductor.config, torch._functorch.config
SWITCHES = {
    "none": inductor.patch({}),
    "all caches": torch.compiler.config.patch(force_disable_caches=True),
    "fx cache": inductor.patch(fx_graph_cache=False),
    "remote fx cache": inductor.patch(fx_graph_remote_cache=False),
    "local fx cache alone": inductor.patch(fx_graph_cache=False, fx_graph_remote_cache=True),
    "aot cache": functorch.patch(enable_autograd_cache=False),
    "remote aot cache": functorch.patch(enable_remote_autograd_cache=False),
}


def lookups():
    run = active_cache().settings.dir / "runs" / os.environ[RUN_VARIABLE]
    return [event.kind for event in read_events(run) if event.outcome in ("hit", "miss")]


kinds = {}
for size, (name, switch) in enumerate(SWITCHES.items(), start=2):
    torch._dynamo.reset()
    before, x = len(lookups()), torch.randn(size, size)
    with switch:
        torch.testing.assert_close(torch.compile(lambda x: x @ x)(x), x @ x)
    kinds[name] = sorted(set(lookups()[before:]) & {"aot-autograd", "fx-graph"})
print(json.dumps(kinds))
