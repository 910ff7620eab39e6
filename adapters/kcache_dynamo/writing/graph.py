"""The graph that a frame hands to its back end, and the AOTAutograd entries that come of it."""

import operator
from dataclasses import dataclass, field
from typing import Any

from kcache_inductor.api import Calls, is_whole, outside_calls, shared_key
from kcache_remote import Key, UncertainError

from ..entry import Joints

_UNCACHED = "its graph cannot be cached"


@dataclass
class Graph:
    """A graph has one AOTAutograd entry, or one for each of the pieces that DDP cuts it into."""

    calls: Calls
    pieces: int = 0
    """How many pieces have been compiled. None are, if it is not cut."""
    joints: Joints | None = None
    doubt: str = ""
    """Why no frame can refer to its entries, if that is so."""
    variants: dict[str, str] = field(default_factory=dict)
    """By PyTorch's key, the guards of each entry that has been loaded or saved."""
    _keys: dict[int, str] = field(default_factory=dict)

    @classmethod
    def of(cls, module: Any, inputs: list[Any]) -> "Graph":
        """Survey a graph. Raises `UncertainError` if its entry alone cannot stand for it."""
        if any(isinstance(each, list | tuple | dict) for each in inputs):
            raise UncertainError("its graph takes a list")
        if module.meta.get("cudagraph_annotation"):
            raise UncertainError("it overrides `cudagraphs`")
        return cls(outside_calls(module, inputs))

    def note_lookup(self, key: str) -> None:
        """Note the key under which the graph, or the piece at hand, is looked up."""
        if self._keys.setdefault(self.pieces, key) != key:
            self.doubt = "its compile looks up another graph"

    def note_entry(self, entry: Any, key: str | None = None) -> None:
        """Note an entry that is saved under this key, or else loaded for the last lookup."""
        key, guards = key or self._keys.get(self.pieces, ""), entry.guards_expr or ""
        if key not in self._keys.values() or shared_key(key) is None:
            self.doubt = _UNCACHED
        elif not is_whole(entry):
            self.doubt = "its backward never ran"
        elif self.variants.setdefault(key, guards) != guards:
            self.doubt = "equal pieces of its graph have different guards"

    def note_result(self, compiled: Any) -> None:
        """Note how the pieces are joined, if the back end has cut the graph."""
        if not self.pieces:
            return
        nodes = [each for each in compiled.graph.nodes if each.op not in ("placeholder", "output")]
        names = [node.target for node in nodes if node.op == "call_module"]
        others = [node for node in nodes if node.op != "call_module"]
        if len(names) != self.pieces or any(node.target is not operator.getitem for node in others):
            self.doubt = "DDP does more than call the pieces of its graph"
        else:
            pieces = [(name, getattr(compiled, name).unwrap_singleton_tuple) for name in names]
            self.joints = Joints(compiled.code, pieces)

    def entry_keys(self) -> list[tuple[str, Key]]:
        """PyTorch's key and the cache's for each entry, in order. Raises `UncertainError`."""
        texts = [self._keys.get(place, "") for place in range(self.pieces or 1)]
        keys = [(text, key) for text in texts if (key := shared_key(text))]
        if self.doubt or len(keys) != len(texts):
            raise UncertainError(self.doubt or _UNCACHED)
        return keys

    @property
    def is_settled(self) -> bool:
        """Whether each of its entries is there, or one never will be."""
        return bool(self.doubt) or self.variants.keys() >= set(self._keys.values())
