"""Digests custom ops by the rules that are registered for them, where no call is there to trace."""

from types import MethodType
from typing import Any

import torch
from torch._inductor.decomposition import select_decomp_table
from torch._library.custom_ops import OPDEFS
from torch._ops import OpOverload

from kcache_remote import UncertainError

from ..fingerprint import TorchFingerprint, is_custom_op
from ..patches import vouched
from ..patches.provenance import outside_code
from ..patches.registered import registered_kernels
from .formulas import fake_function
from .recorder import body_of

# Compiled code calls the kernels for these dispatch keys as it runs, and holds nothing of them.
_RUN_LATER = {"CPU", "CUDA", "CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional"}
_SEEN_ELSEWHERE = {*_RUN_LATER, "Meta"}
# What `custom_op` makes its other kernels from. Only torch 2.11 has the first two.
_FIELDS = ("_autocast_cpu_dtype", "_autocast_cuda_dtype", "_backward_fn", "_setup_context_fn")


class RuleFingerprint(TorchFingerprint):
    """A fingerprint that describes a custom op with each Python rule that tracing may run.

    A rule in C++ is out of its sight, so the caller's key must hold the loaded extensions.
    """

    def __init__(self) -> None:
        super().__init__()
        self.functions: list[Any] = []
        """The outside code of the ops that were described, with the kernels that run later."""

    def describe(self, value: Any) -> str | tuple[Any, ...]:
        if isinstance(value, OpOverload) and is_custom_op(value):
            return super().describe(value), *self._rules_of(value)
        function = value.__func__ if type(value) is MethodType else value
        return vouched.describe(function) or super().describe(value)

    def _rules_of(self, op: OpOverload) -> tuple[Any, ...]:
        """An op's body, fake function and traced kernels. Its code is added to `functions`."""
        prefix = op.name().replace("::", "/") + "/"
        names = (name for name in torch.library._impls if name.startswith(prefix))
        kernels = {name.removeprefix(prefix): _kernel(name) for name in sorted(names)}
        body, fake = body_of(op, select_decomp_table()), fake_function(op)
        # PyTorch's wrapper of a fake function has state, so only the function inside it counts.
        rules = [None if body == op.decompose else body, *outside_code([fake])]
        rules += op.py_kernels.values()
        rules += [
            kernel
            for key, kernel in kernels.items()
            if key.startswith("Autocast") or (key not in _RUN_LATER and outside_code([kernel]))
        ]
        if not (fake or "Meta" in kernels or op.name() in OPDEFS):  # then these give its shapes
            rules += [kernel for key, kernel in kernels.items() if "Explicit" in key]
        later = []
        if definition := OPDEFS.get(op.name()):
            rules += [vars(definition).get(name) for name in _FIELDS]
            later.append(definition._init_fn)
        self.functions += outside_code([*rules, *later, *kernels.values()])
        return tuple(kernels), *rules


def _kernel(name: str) -> Any:
    """The Python kernel of this name. Raises `UncertainError` if a compile runs it unseen."""
    op, _, key = name.rpartition("/")
    if name not in registered_kernels and key not in _SEEN_ELSEWHERE:
        raise UncertainError(f"{op} got a kernel before kcache_remote.enable() was called")
    return registered_kernels.get(name)
