"""Has one host compile each cold graph.

The lease covers Inductor's compile of one FX graph, which runs no collective and no step of the
program. An AOTAutograd entry is written only after the first backward pass, so it gets none.
"""

from typing import Any

from kcache_remote import Call, Hook

from ..kinds import AOT_AUTOGRAD, FX_GRAPH
from ..lockstep import (
    has_compile_time_collectives,
    inductor_needs_all_ranks,
    lockstep,
    partitioner_needs_all_ranks,
)

_REASON = "ranks exchange messages while they compile it"

flights = Hook(
    "inductor.flights",
    "has one host compile each cold graph",
    requires=(lockstep,),
    encloses=["inductor.graph-keys", "inductor.explaining"],
)


@flights.wraps("torch._inductor.compile_fx:_compile_fx_inner")
def _compile_graph(call: Call) -> Any:
    """Compile an FX graph under single flight, unless the ranks must compile at the same time.

    Where that also keeps the graph from being shared, a bypass is counted.
    """
    if inductor_needs_all_ranks():
        call.cache.events.bypass(FX_GRAPH, _REASON)
    elif partitioner_needs_all_ranks():
        call.cache.events.bypass(AOT_AUTOGRAD, _REASON)
    if has_compile_time_collectives():
        return call.proceed()
    with call.cache.single_flight(FX_GRAPH):
        return call.proceed()


def may_wait_for_others() -> bool:
    """Whether a miss may wait for another host. Not where ranks must compile at the same time."""
    return not (flights.problem or has_compile_time_collectives())
