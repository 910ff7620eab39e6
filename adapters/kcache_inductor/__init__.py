"""Shares what `torch.compile` makes, through Inductor's remote cache interface."""

from . import (
    autotune,
    bundles,
    collector,
    conditions,
    cpp,
    debug_texts,
    donations,
    explaining,
    flights,
    frames,
    graphs,
    head_start,
    interface,
    key_hook,
    links,
    lockstep,
    profiles,
    repairs,
    retries,
    timings,
    winners,
    workers,
)

__all__ = ["HOOKS", "conditions", "donations"]  # which add their wrappers to `graph_keys`

HOOKS = (
    interface.interface,
    debug_texts.debug_texts,
    graphs.graphs,
    key_hook.graph_keys,  # around `graphs`, which so sees only complete keys and guards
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
    workers.idle_workers,
    workers.preloading,
    explaining.explaining,
    links.links,
    frames.frames,
    head_start.triton_digest,
    head_start.torch_digest,
    head_start.key_listing,
    collector.collector,
    retries.retries,
    repairs.repairs,
    # Last, so that they enclose the other hooks of the same functions.
    lockstep.lockstep,
    flights.flights,
)
