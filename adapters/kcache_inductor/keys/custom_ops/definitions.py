"""Digests outside code by its definition alone, for a caller that has no call of it to trace."""

import re
from typing import Any

import torch
from torch._inductor.decomposition import select_decomp_table
from torch._library.custom_ops import OPDEFS
from torch._library.simple_registry import singleton
from torch._ops import OpOverload

from kcache_remote import UncertainError

from ..fingerprint import TorchFingerprint, is_custom_op
from .recorder import body_of

# A compile never runs an op's kernels for these dispatch keys, or runs its fake function for them.
_OPAQUE = {"CPU", "CUDA", "Meta", "CompositeExplicitAutograd"}
# `custom_op` makes its kernels for these from the fields of its definition.
_MADE_BY_CUSTOM_OP = {"Autograd", "ADInplaceOrView", "AutocastCPU", "AutocastCUDA"}
_KERNEL = re.compile(r"^([A-Z]\w*)(?:\[alias\])?( \(inactive\))?:", re.MULTILINE)


def digest_definition(value: Any) -> str:
    """Digest a value with all that it can read, and each custom op in that with all its rules."""
    return _DefinitionFingerprint().digest(value)


class _DefinitionFingerprint(TorchFingerprint):
    """A fingerprint that describes a custom op with its body, fake function and backward."""

    def describe(self, value: Any) -> str | tuple[Any, ...]:
        if isinstance(value, OpOverload) and is_custom_op(value):
            return super().describe(value), body_of(value, select_decomp_table()), *_rules(value)
        return super().describe(value)


def _rules(op: OpOverload) -> tuple[Any, ...]:
    """The functions that tracing runs for an op. Raises `UncertainError` for a hidden kernel."""
    kernels = _KERNEL.findall(torch._C._dispatch_dump(op.name()))
    keys = {key for key, _ in kernels} | {key.name for key in op.py_kernels}
    definition, fake = OPDEFS.get(op.name()), singleton.find(op.name()).fake_impl.kernel
    known = _OPAQUE | _MADE_BY_CUSTOM_OP if definition else _OPAQUE
    is_overridden = any(inactive and key not in ("CPU", "CUDA") for key, inactive in kernels)
    if not fake or is_overridden or keys - known or op.py_kernels:
        raise UncertainError(f"{op.name()} has a kernel that only a trace can see into")
    if definition is None:
        return (fake.func,)
    functions = definition._abstract_fn, definition._setup_context_fn, definition._backward_fn
    casts = (each for name, each in vars(definition).items() if name.startswith("_autocast"))
    return *functions, *casts, *sorted(keys - _OPAQUE)
