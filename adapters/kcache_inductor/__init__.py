"""Shares what `torch.compile` makes, through Inductor's remote cache interface."""

from . import cpp, lockstep
from . import pgo as profiles
from . import remote_cache as interface
from .graphs import binaries as bundles
from .graphs import debug_texts, links
from .graphs import entries as graphs
from .graphs import leases as flights
from .keys import capture as explaining
from .keys import donations
from .keys import guards as conditions
from .keys import hook as key_hook
from .recovery import repairs, retries
from .startup import gc_pause as collector
from .startup import hashing as head_start
from .startup import prefetch as frames
from .startup import workers
from .tuning import best_configs as autotune
from .tuning import save_winner as winners
from .tuning import timings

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
