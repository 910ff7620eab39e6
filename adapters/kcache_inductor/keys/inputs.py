"""How a graph's inputs relate: shared memory, offsets, and what is known of each dynamic size.

Nothing here asks a question of a symbolic size, which would add a guard to the program.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch.fx import GraphModule
from torch.fx.experimental.symbolic_shapes import free_symbols
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from .fingerprint import inner_tensors
from .survey import nodes_of

# Ops that take or give a storage offset, or that work only at some offsets.
_TELLS_OFFSETS = re.compile(
    r"as_strided|storage_offset|set_\.|resize|view\.dtype|view_as_complex|auto_functionalized_v2"
    r"|reinterpret_tensor|_reshape_alias"
)
_GPU_ALIGNMENT = 16

_first_seen: WeakKeyDictionary[Any, tuple[dict[Any, Any], list[Any]]] = WeakKeyDictionary()
"""By `ShapeEnv`, its ranges and guards when the first key of its frame was made."""


def relations(inputs: Sequence[Any]) -> str:
    """Describe which inputs are one tensor or share a storage, and which are misaligned on a GPU.

    It also names the leaves whose gradient has another dtype than their own.
    """
    tensors = list(_strided(inputs))
    first: dict[int, int] = {}
    groups = [
        [(place, first.setdefault(id(tensors[place]), place)) for place in group]
        for group in _sharing(tensors)
    ]
    misaligned = [place for place, t in enumerate(tensors) if t.is_cuda and not _is_aligned(t)]
    casts = [
        (place, str(tensor.grad_dtype))
        for place, tensor in enumerate(tensors)
        if tensor.requires_grad and tensor.is_leaf and tensor.grad_dtype != tensor.dtype
    ]
    return f"shared {groups} misaligned {misaligned} gradients {casts}"


def share_memory(inputs: Sequence[Any]) -> bool:
    """Whether any two of the inputs share a storage."""
    return bool(_sharing(list(_strided(inputs))))


def placement(inputs: Sequence[Any]) -> str:
    """Describe each input's storage offset, and the base of each that shares a storage."""
    tensors = list(_strided(inputs))
    names: dict[int, int] = {id(tensor): place for place, tensor in enumerate(tensors)}
    bases = []
    for tensor in (tensors[place] for group in _sharing(tensors) for place in group):
        if (base := tensor._base) is None:
            bases.append(f"{tensor.untyped_storage().nbytes()} {tensor.is_leaf}")
        else:
            name = names.setdefault(id(base), -len(names))
            layout = base.dtype, base.shape, base.stride(), base.storage_offset()
            bases.append(f"{name} {layout} {base.requires_grad} {base.is_leaf}")
    return f"{[tensor.storage_offset() for tensor in tensors]} {bases}"


def tells_offsets(graph: GraphModule) -> bool:
    """Whether a graph of ATen ops could give other results with an input at another offset."""
    targets = {node.target for node in nodes_of(graph) if node.op == "call_function"}
    return any(_TELLS_OFFSETS.search(str(target)) for target in targets)


def mutates(graph: GraphModule) -> bool:
    """Whether the graph calls an op that mutates an argument."""
    targets = {node.target for node in nodes_of(graph) if node.op == "call_function"}
    return any(getattr(getattr(each, "_schema", None), "is_mutable", False) for each in targets)


def sizes(inputs: Sequence[Any], shapes: Any) -> dict[str, str]:
    """The range of each dynamic size and Dynamo's guards on them, by `kcache explain`'s subjects.

    A hit installs the writer's ranges and guards, which must be no narrower than this program has
    promised.
    """
    symbols = {each: f"s{place}" for place, each in enumerate(_symbols(inputs))}
    if not symbols:
        return {}
    # Take them from before the frame's first graph: a hit words its guards unlike a compile.
    if shapes not in _first_seen:
        _first_seen[shapes] = dict(shapes.var_to_range), [guard.expr for guard in shapes.guards]
    ranges, guards = _first_seen[shapes]
    facts = [guard for guard in guards if guard.free_symbols <= symbols.keys()]
    found = {}
    for symbol, name in symbols.items():
        if shapes.is_unbacked_symint(symbol):  # which has no guards, so all that is known counts
            facts += [check.expr for check in shapes.deferred_runtime_asserts.get(symbol, ())]
            bounds = (
                f"{shapes.var_to_range.get(symbol)}{' (a size)' * (symbol in shapes.size_like)}"
            )
        else:
            bounds = str(ranges.get(symbol))
        found[f"the range of the dynamic number {name}"] = bounds.removeprefix("VR")
    names = {str(symbol): name for symbol, name in symbols.items()}
    texts = {re.sub(r"\w+", lambda word: names.get(word[0], word[0]), str(f)) for f in facts}
    return found | {"Dynamo's guard on the dynamic numbers": " and ".join(sorted(texts)) or "none"}


def floats(inputs: Iterable[Any]) -> list[Any]:
    """The symbols of the Python floats among the inputs. Dynamo passes each as a scalar tensor."""
    values = (
        getattr(each, "item_memo", None) if torch.is_tensor(each) else each for each in inputs
    )
    return [each for each in values if isinstance(each, torch.SymFloat) and each.node.has_hint()]


def _symbols(inputs: Sequence[Any]) -> dict[Any, None]:
    """The symbols in the inputs' numbers and layouts, in the order of first use, as dict keys."""
    numbers = [each for each in inputs if isinstance(each, torch.SymInt)] + floats(inputs)
    dynamic = [tensor for tensor in _strided(inputs) if tensor._has_symbolic_sizes_strides]
    found = [symbol for each in numbers for symbol in sorted(each.node._expr.free_symbols, key=str)]
    return dict.fromkeys([*found, *(s for t in dynamic for s in sorted(free_symbols(t), key=str))])


def _strided(values: Iterable[Any]) -> Iterator[torch.Tensor]:
    """Yield the tensors that have a storage, with a wrapper subclass's inner ones in its place."""
    for value in values:
        if is_traceable_wrapper_subclass(value):
            yield from _strided(inner_tensors(value))
        elif torch.is_tensor(value) and torch._C._has_storage(value) and not value.is_nested:
            yield value


def _sharing(tensors: Sequence[torch.Tensor]) -> list[list[int]]:
    """The indexes of the tensors that share a storage, in one group for each storage."""
    groups = defaultdict(list)
    for place, tensor in enumerate(tensors):
        groups[torch._C._storage_id(tensor)].append(place)
    return [group for group in groups.values() if len(group) > 1]


def _is_aligned(tensor: torch.Tensor) -> bool:
    """Whether the tensor's storage offset, or its hint, is aligned as GPU kernels assume."""
    offset = tensor.storage_offset()
    hint = (offset.node.hint or 0) if isinstance(offset, torch.SymInt) else offset
    return bool(hint * tensor.element_size() % _GPU_ALIGNMENT == 0)
