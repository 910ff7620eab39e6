"""Shares what `torch.compile` makes, through Inductor's remote cache interface."""

from . import (
    autotune,
    bundles,
    cpp,
    graph_keys,
    graphs,
    interface,
    profiles,
    timings,
    winners,
    workers,
)

HOOKS = (
    interface.interface,
    graph_keys.graph_keys,
    graphs.graphs,
    autotune.autotune,
    autotune.bundled_autotune,
    winners.winners,
    timings.timings,
    timings.quiet,
    bundles.bundles,
    profiles.profiles,
    cpp.cpp_kernels,
    cpp.cpu_probes,
    workers.workers,
)
