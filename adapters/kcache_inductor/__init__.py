"""Shares what `torch.compile` makes, through Inductor's remote cache interface."""

from . import autotune, cpp, graph_keys, graphs, interface, profiles, workers

HOOKS = (
    interface.interface,
    graph_keys.graph_keys,
    graphs.graphs,
    autotune.autotune,
    autotune.bundled_autotune,
    profiles.profiles,
    cpp.cpp_kernels,
    cpp.cpu_probes,
    workers.workers,
)
