"""What other adapters may use of this one. Importing it does not import torch."""

from .graphs.by_key import is_whole, load_graph, why_graphs_do_not_load
from .graphs.entries import graphs
from .keys.complete import shared_key
from .keys.names import label_of
from .keys.premises import (
    Contents,
    Needs,
    contents_of,
    digest_of_code,
    is_custom_op,
    is_own_module,
    needs_of,
    outside_code,
    premises,
    rank,
)

__all__ = [
    "Contents",
    "Needs",
    "contents_of",
    "digest_of_code",
    "graphs",
    "is_custom_op",
    "is_own_module",
    "is_whole",
    "label_of",
    "load_graph",
    "needs_of",
    "outside_code",
    "premises",
    "rank",
    "shared_key",
    "why_graphs_do_not_load",
]
