"""Keeps the cache from splitting the ranks of a job that exchange messages while they compile."""

from typing import Any

from kcache_remote import Call, Hook

lockstep = Hook("inductor.lockstep", "shares no graph that all ranks must compile together")
lockstep.needs("torch._dynamo.config:enable_compiler_collectives")
lockstep.needs("torch._functorch.config:_sync_decision_cross_ranks")
lockstep.needs("torch._functorch.config:_sync_cache_decision_cross_ranks", since="2.15")
lockstep.needs(
    "torch._inductor.config:distributed_max_autotune_gemm reorder_for_compute_comm_overlap"
    " aten_distributed_optimizations.enable_overlap_scheduling"
)
lockstep.needs("torch._inductor.config:aten_distributed_optimizations.spmd_check", since="2.12")
lockstep.needs(
    "torch._inductor.config_comms:runtime_estimations_align_across_all_distributed_ranks"
)


@lockstep.wraps("torch._inductor.utils:should_use_remote_fx_graph_cache")
def _fx_switch(call: Call) -> Any:
    """Turn the remote FX graph cache off while Inductor's compile needs all ranks.

    A rank that hit would skip a collective in which a rank that missed waits for ever.
    """
    is_safe = False
    with call.cache.faults.catch("tell whether ranks compile together"):
        is_safe = not inductor_needs_all_ranks()
    return is_safe and call.proceed()


@lockstep.wraps("torch._functorch._aot_autograd.autograd_cache:should_use_remote_autograd_cache")
def _aot_switch(call: Call) -> Any:
    """Turn the remote AOTAutograd cache off while Inductor or the partitioner needs all ranks."""
    is_safe = False
    with call.cache.faults.catch("tell whether ranks compile together"):
        is_safe = not (inductor_needs_all_ranks() or partitioner_needs_all_ranks())
    return is_safe and call.proceed()


def has_compile_time_collectives() -> bool:
    """Whether Dynamo, the partitioner or Inductor runs a collective while it compiles."""
    from torch._dynamo import config

    dynamo_needs_all_ranks = config.enable_compiler_collectives and _has_other_ranks()
    return dynamo_needs_all_ranks or partitioner_needs_all_ranks() or inductor_needs_all_ranks()


def lookup_needs_all_ranks() -> bool:
    """Whether the ranks vote on each AOTAutograd lookup, so that no rank may repeat one."""
    from torch._functorch import config

    return getattr(config, "_sync_cache_decision_cross_ranks", False) and _has_other_ranks()


def partitioner_needs_all_ranks() -> bool:
    """Whether the ranks agree by a collective on how to split forward from backward."""
    from torch._functorch import config

    return config._sync_decision_cross_ranks and _has_other_ranks()


def inductor_needs_all_ranks() -> bool:
    """Whether a setting has Inductor tune or schedule a graph together with other ranks."""
    if not _has_other_ranks():
        return False
    from torch._inductor import config, config_comms

    passes = config.aten_distributed_optimizations
    compares_ranks = (
        getattr(passes, "spmd_check", False)
        or config_comms.runtime_estimations_align_across_all_distributed_ranks
    )
    return bool(
        config.distributed_max_autotune_gemm
        or passes.enable_overlap_scheduling
        or (config.reorder_for_compute_comm_overlap and compares_ranks)
    )


def _has_other_ranks() -> bool:
    """Whether this process is in a running process group of more than one rank."""
    from torch import distributed

    is_running = distributed.is_available() and distributed.is_initialized()
    return bool(is_running and distributed.get_world_size() > 1)
