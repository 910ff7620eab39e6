"""Shares what `torch.compile` makes, through Inductor's remote cache interface."""

from importlib import import_module

from kcache_remote import Adapter
from kcache_triton.api import TORCH, TRITON

from . import cpp, kinds, lockstep, pgo, remote_cache
from .commands.doctor import check_compilers, check_switches
from .graphs import binaries, by_key, debug_texts, deferred, entries, leases, links, pass_through
from .keys import admissions, capture, hook
from .recovery import listing, repairs, retries
from .startup import gc_pause, hashing, prefetch, workers
from .tuning import best_configs, find_winner, timings

# These add wrappers to hooks that other modules define.
for _module in ("keys.guards", "keys.donations", "tuning.save_winner"):
    import_module(f"{__name__}.{_module}")

ADAPTER = Adapter(
    hooks=(
        remote_cache.interface,
        debug_texts.debug_texts,
        entries.graphs,
        by_key.by_key,
        hook.graph_keys,
        admissions.admissions,
        pass_through.pass_through,
        deferred.deferred,
        best_configs.autotune,
        best_configs.bundled_autotune,
        find_winner.winners,
        timings.timings,
        timings.quiet,
        binaries.bundles,
        pgo.profiles,
        cpp.cpp_kernels,
        cpp.cpu_probes,
        workers.workers,
        workers.idle_workers,
        workers.preloading,
        capture.explaining,
        links.links,
        prefetch.frames,
        hashing.triton_digest,
        gc_pause.collector,
        retries.retries,
        repairs.repairs,
        listing.listing,
        lockstep.lockstep,
        leases.flights,
    ),
    kinds=kinds.ALL,
    checks=(check_switches, check_compilers),
    tested=(TORCH, TRITON),
)
