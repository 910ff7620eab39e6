"""Has one host compile each cold graph, and keeps the cache from splitting a job's ranks.

The lease covers Inductor's compile of one FX graph, which runs no collective and no step of the
program. An AOTAutograd entry is written only after the first backward pass, so it gets none.
"""

from typing import Any

from kcache_remote import Call, Hook

from .cpp import CPU_PROBE, cpu_probes
from .graph_keys import AOT_AUTOGRAD, FX_GRAPH

_REASON = "ranks exchange messages while they compile it"

lockstep = Hook("inductor.lockstep", "shares no graph that all ranks must compile together")
flights = Hook("inductor.flights", "has one host compile each cold graph", requires=(lockstep,))
flights.needs("torch._dynamo.config:enable_compiler_collectives")


@flights.wraps("torch._inductor.compile_fx:_compile_fx_inner")
def _compile_graph(call: Call) -> Any:
    if _inductor_needs_all_ranks():
        call.cache.bypass(FX_GRAPH, _REASON)
    elif _partitioner_needs_all_ranks():
        call.cache.bypass(AOT_AUTOGRAD, _REASON)
    if _has_compile_time_collectives():
        return call.proceed()
    with call.cache.single_flight(FX_GRAPH):
        return call.proceed()


@flights.wraps("torch._inductor.cpu_vec_isa:VecISA.check_build")
def _probe(call: Call) -> Any:
    """A CPU graph's key depends on the probes, so they run before its lease is taken."""
    if cpu_probes.problem or _has_compile_time_collectives():
        return call.proceed()
    with call.cache.single_flight(CPU_PROBE):
        return call.proceed()


@lockstep.wraps("torch._inductor.utils:should_use_remote_fx_graph_cache")
def _fx_switch(call: Call) -> Any:
    """A rank that hit would skip a collective in which a rank that missed waits for ever."""
    return not _inductor_needs_all_ranks() and call.proceed()


@lockstep.wraps("torch._functorch._aot_autograd.autograd_cache:should_use_remote_autograd_cache")
def _aot_switch(call: Call) -> Any:
    return not (_inductor_needs_all_ranks() or _partitioner_needs_all_ranks()) and call.proceed()


def _has_compile_time_collectives() -> bool:
    from torch._dynamo import config

    dynamo_needs_all_ranks = config.enable_compiler_collectives and _has_other_ranks()
    return dynamo_needs_all_ranks or _partitioner_needs_all_ranks() or _inductor_needs_all_ranks()


def _partitioner_needs_all_ranks() -> bool:
    from torch._functorch import config

    return _is_on(config, "_sync_decision_cross_ranks") and _has_other_ranks()


def _inductor_needs_all_ranks() -> bool:
    if not _has_other_ranks():
        return False
    from torch._inductor import config, config_comms

    passes = getattr(config, "aten_distributed_optimizations", None)
    compares_ranks = _is_on(passes, "spmd_check") or _is_on(
        config_comms, "runtime_estimations_align_across_all_distributed_ranks"
    )
    return (
        _is_on(config, "distributed_max_autotune_gemm")
        or _is_on(passes, "enable_overlap_scheduling")
        or (_is_on(config, "reorder_for_compute_comm_overlap") and compares_ranks)
    )


def _is_on(config: Any, switch: str) -> bool:
    """Not every release has every switch."""
    return bool(getattr(config, switch, False))


def _has_other_ranks() -> bool:
    from torch import distributed

    is_running = distributed.is_available() and distributed.is_initialized()
    return bool(is_running and distributed.get_world_size() > 1)
