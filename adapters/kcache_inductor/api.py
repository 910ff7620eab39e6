"""What other adapters may use of this one. Importing it does not import torch."""

from .graphs.by_key import by_key, is_whole, load_graph, why_graphs_do_not_load
from .graphs.debug_texts import debug_texts
from .graphs.links import gathering
from .keys.complete import shared_key
from .keys.hook import graph_keys
from .keys.names import label_of
from .keys.outside import (
    Calls,
    digest_rules,
    is_custom_op,
    is_own_module,
    outside_calls,
    outside_code,
)
from .keys.patches.vouched import vouch_for
from .keys.patches.watch import Watch
from .keys.surroundings import (
    Needs,
    Surroundings,
    cpu_traits,
    needs_of,
    rank_traits,
    surroundings,
    surroundings_for,
)
from .lockstep import has_compile_time_collectives, lockstep

__all__ = [
    "Calls",
    "Needs",
    "Surroundings",
    "Watch",
    "by_key",
    "cpu_traits",
    "debug_texts",
    "digest_rules",
    "gathering",
    "graph_keys",
    "has_compile_time_collectives",
    "is_custom_op",
    "is_own_module",
    "is_whole",
    "label_of",
    "load_graph",
    "lockstep",
    "needs_of",
    "outside_calls",
    "outside_code",
    "rank_traits",
    "shared_key",
    "surroundings",
    "surroundings_for",
    "vouch_for",
    "why_graphs_do_not_load",
]
