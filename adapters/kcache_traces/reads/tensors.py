"""The look of a tensor: all that its fake stand-in carries into a trace."""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from kcache_remote import UncertainError

from .digests import Digests, short_digest

_STATIC_MARK = "_dynamo_static_input_type"
# These differ between equal batches, so each counts only if the traced code names it.
_IF_NAMED: dict[str, Callable[[Any], Any]] = {
    "untyped_storage": lambda tensor: tensor.untyped_storage().nbytes(),
    "_base": lambda tensor: tensor._is_view() and (tensor._base.shape, tensor._base.stride()),
    "grad_fn": lambda tensor: type(tensor.grad_fn).__name__,
}


class Dynamic(NamedTuple):
    """Which sizes and strides of a tensor are symbols, and so are left to the guards."""

    sizes: tuple[bool, ...]
    strides: tuple[bool, ...]


def look_of_tensor(
    tensor: Any,
    digests: Digests,
    askable: Callable[[Any], list[str]],
    dynamic: Dynamic | None,
    marks: bool,
) -> str:
    """A tensor's look. `askable` keeps the names that the trace saw. Raises `UncertainError`."""
    kind = type(tensor)
    if kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:  # which no trace observes
        raise UncertainError(f"it reads a {kind.__name__}, which is a tensor subclass")
    if tensor.layout is not torch.strided or tensor.is_nested or tensor.is_quantized:
        raise UncertainError("it reads a sparse, nested or quantized tensor")
    sizes, strides = tuple(tensor.shape), tensor.stride()
    if dynamic and len(dynamic.sizes) == len(sizes):
        sizes = tuple("*" if m else n for n, m in zip(sizes, dynamic.sizes, strict=True))
        strides = tuple("*" if m else n for n, m in zip(strides, dynamic.strides, strict=True))
    is_parameter = isinstance(tensor, torch.nn.Parameter)
    own = dict(vars(tensor))
    if (is_parameter or not marks) and own.get(_STATIC_MARK) == "unguarded":
        del own[_STATIC_MARK]
    rest = (
        *(digests.of_class(kind), torch._C._dispatch_keys(tensor).raw_repr()),
        *(strides, tensor.is_leaf),
        tensor._is_view() and str(torch._C._autograd._get_creation_meta(tensor)),
        tensor.is_leaf and tensor.requires_grad and tensor.grad_dtype,
        [(name, digests.of(own[name])) for name in sorted(own) if _is_mark(name, own[name])],
        askable(own),
        [_IF_NAMED[name](tensor) for name in askable(_IF_NAMED)],
        is_parameter and not dynamic and tensor.untyped_storage().nbytes(),  # for DDP's buckets
    )
    shown = [f"{tensor.dtype} {list(sizes)} on {tensor.device}"]
    shown += [f"at offset {tensor.storage_offset()}"] * bool(tensor.storage_offset())
    shown += ["with gradients"] * tensor.requires_grad
    return sys.intern(" ".join([*shown, short_digest(rest)]))


def _is_mark(name: str, value: Any) -> bool:
    """Whether PyTorch may read an attribute behind the trace's back, as it does `_is_buffer`."""
    return "dynamo" in name or (name.startswith("_") and type(value) is bool)
