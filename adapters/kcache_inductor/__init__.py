"""Shares what `torch.compile` makes, through Inductor's remote cache interface."""

from .autotune import autotune, bundled_autotune
from .cpp import cpp_kernels, cpu_probes
from .graph_keys import graph_keys
from .graphs import graphs
from .interface import interface
from .profiles import profiles
from .workers import workers

HOOKS = (
    interface,
    graph_keys,
    graphs,
    autotune,
    bundled_autotune,
    profiles,
    cpp_kernels,
    cpu_probes,
    workers,
)
