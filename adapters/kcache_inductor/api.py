"""What other adapters may use of this one. Importing it does not import torch."""

from .graphs.debug_texts import debug_texts
from .graphs.links import gathering
from .keys.hook import graph_keys
from .keys.patches.vouched import vouch_for
from .keys.patches.watch import Watch
from .keys.surroundings import Surroundings, cpu_traits, digest_rules, outside_calls, surroundings
from .lockstep import has_compile_time_collectives, lockstep

__all__ = [
    "Surroundings",
    "Watch",
    "cpu_traits",
    "debug_texts",
    "digest_rules",
    "gathering",
    "graph_keys",
    "has_compile_time_collectives",
    "lockstep",
    "outside_calls",
    "surroundings",
    "vouch_for",
]
