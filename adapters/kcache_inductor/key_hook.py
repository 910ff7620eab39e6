"""The hook behind every graph key. Its wrappers and helpers are on or off together."""

from typing import Any

from kcache_remote import Call, Hook, Releases
from kcache_triton.kernel_keys import TRITON

from . import edits

TORCH = Releases("torch", "2.11", "2.16")

graph_keys = Hook(
    "inductor.graph-keys", "makes graph keys cover all that a compile reads", tested=(TORCH, TRITON)
)

registered_kernels: dict[str, Any] = {}
"""The Python kernels of ATen ops, by PyTorch's name for each, such as "aten/sin/CPU"."""


@graph_keys.wraps("torch.library:Library.impl", "self", "fn")
def _note_kernel(call: Call) -> None:
    """The dispatcher keeps the function where Python cannot read it back."""
    library = call["self"]
    call.proceed()
    if library.ns == "aten":
        op = call["op_name"]
        name = op if isinstance(op, str) else op.name()
        key = call["dispatch_key"] or library.dispatch_key
        registered_kernels[f"aten/{name.rpartition('::')[2]}/{key}"] = call["fn"]


edits.watch()
