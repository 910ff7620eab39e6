"""Fake results of elementwise ops, made without the fake tensors' costly dispatch."""

from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.utils._mode_utils import no_dispatch

_NUMBERS = (bool, int, float)


class PointwiseResults:
    """Remembers the layouts of elementwise ops' fake results, to make like ones directly.

    Such a result's layout follows from its inputs' layouts and the types of its numbers.
    """

    def __init__(self) -> None:
        self._layouts: dict[Any, tuple[Any, ...]] = {}

    def call(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Call an op on fake tensors, or make its result from the layout that a like call gave."""
        signature = None if kwargs else _signature(op, args)
        if signature is None:
            return op(*args, **kwargs)
        if layout := self._layouts.get(signature):
            return _new_fake_tensor(*layout)
        result = op(*args)
        if type(result) is FakeTensor and not result._is_view():
            self._layouts[signature] = result.fake_mode, *_layout(result)
        return result


def _signature(op: Any, args: tuple[Any, ...]) -> tuple[Any, ...] | None:
    """All that decides the layout of a call's result, or None if it is not to be remembered."""
    if torch.Tag.pointwise not in op.tags or op._schema.is_mutable or op.is_view:
        return None
    parts: list[Any] = [op]
    for each in args:
        if type(each) in _NUMBERS:
            parts.append(type(each))
        elif type(each) is FakeTensor and _is_ordinary(each):
            parts.append(_layout(each))
        else:
            return None
    return tuple(parts)


def _is_ordinary(tensor: FakeTensor) -> bool:
    """Whether a fake tensor is strided, of static shape, not complex and not a known constant."""
    is_static = not tensor._has_symbolic_sizes_strides and tensor.constant is None
    return is_static and tensor.layout is torch.strided and not tensor.is_complex()


def _layout(tensor: FakeTensor) -> tuple[Any, ...]:
    return tuple(tensor.shape), tensor.stride(), tensor.dtype, tensor.fake_device


def _new_fake_tensor(
    mode: Any, shape: Any, strides: Any, dtype: torch.dtype, device: torch.device
) -> Any:
    with no_dispatch():
        storage = torch.empty_strided(shape, strides, dtype=dtype, device="meta")
    return FakeTensor(mode, storage, device)
