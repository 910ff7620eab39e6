"""Records the operations that a custom op runs, as AOTAutograd would see them."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch._library.custom_ops import OPDEFS
from torch._library.simple_registry import find_torch_dispatch_rule
from torch._ops import HigherOrderOperator, OpOverload
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensorMode
from torch.fx.experimental.proxy_tensor import ProxyTorchDispatchMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from kcache_remote import UncertainError

from ..fingerprint import COLLECTIVES, is_custom_op, layout_of, triton_launch
from .pointwise import PointwiseResults

_KEYS = torch._C.DispatchKey
_DEVICE_OF = torch.ops.prim.device.default


class Recorder(TorchDispatchMode):  # type: ignore[misc]
    """A dispatch mode that records each operation in `steps`, for `TorchFingerprint` to digest."""

    supports_higher_order_operators = True

    def __init__(
        self, decompositions: Mapping[Any, Callable[..., Any]], results: PointwiseResults
    ) -> None:
        super().__init__()
        self._results = results
        self._decompositions = decompositions
        self._names: dict[int, str] = {}
        self._is_listening = False
        self.steps: list[Any] = []
        self.tensors: list[torch.Tensor] = []
        self.has_collectives = False

    def observe(self, work: Callable[[], Any]) -> Any:
        """Run `work` under this mode, record its operations and result, and return the result."""
        self._is_listening = True
        try:
            with self:
                result = work()
        finally:
            self._is_listening = False
        self.steps.append(("result", self._refer(result)))
        return result

    def name(self, values: Iterable[Any]) -> None:
        """Give each new tensor among the values a name, such as "%3", for steps to refer to."""
        for value in values:
            if isinstance(value, torch.Tensor) and id(value) not in self._names:
                self._names[id(value)] = f"%{len(self._names)}"
                self.tensors.append(value)

    def note_branch(self, question: Any, answer: Any) -> None:
        """Record a branch on a dynamic size, if it is the observed code that takes it."""
        if self._is_listening:
            self.steps.append(f"if {question}: {answer}")

    def __torch_dispatch__(
        self, op: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        """Record an op and run it. For a custom op with a body to trace, record that too."""
        kwargs = kwargs or {}
        if op is _DEVICE_OF:
            return args[0].fake_device if type(args[0]) is FakeTensor else op(*args)
        if not all(kind is FakeTensor for kind in types):
            raise UncertainError("a custom op makes a tensor subclass")
        if isinstance(op, HigherOrderOperator):
            return self._launch(op, kwargs)
        if not is_custom_op(op):
            self.has_collectives |= op.namespace in COLLECTIVES
            self.steps.append((str(op), self._refer((args, kwargs))))
            return self._call(op, args, kwargs)
        self.steps.append((op, self._refer((args, kwargs))))
        if body := self.body_of(op):
            with self:
                return body(*args, **kwargs)
        result = self._call(op, args, kwargs)  # stays one call, which its fake function shapes
        self.steps.append(
            tuple(layout_of(t) if isinstance(t, FakeTensor) else t for t in tree_leaves(result))
        )
        return result

    def _call(self, op: OpOverload, args: Any, kwargs: Any) -> Any:
        """Run an op on fake tensors, and name its results.

        Branches in here depend on what the fake tensors' cache holds, so they are not recorded.
        """
        self._is_listening = False
        try:
            result = (
                op(*args, **kwargs) if is_custom_op(op) else self._results.call(op, args, kwargs)
            )
        finally:
            self._is_listening = True
        self.name([result] if isinstance(result, torch.Tensor) else tree_leaves(result))
        return result

    def body_of(self, op: OpOverload) -> Callable[..., Any] | None:
        """The function that AOTAutograd traces in a custom op's place, or None if it stays a call.

        Raises `UncertainError` if the op has a rule that this mode cannot follow.
        """
        if op.python_key_table or find_torch_dispatch_rule(op, ProxyTorchDispatchMode):
            raise UncertainError(f"{op.name()} has a tracing rule of its own")
        if find_torch_dispatch_rule(op, FunctionalTensorMode):
            return _triton_op_body(op)
        if _has_kernel(op, _KEYS.Functionalize):
            raise UncertainError(f"{op.name()} has a functionalization of its own")
        if _has_kernel(op, _KEYS.CompositeImplicitAutograd):
            return op.decompose  # type: ignore[no-any-return]
        if op._schema.is_mutable and op in self._decompositions:
            raise UncertainError(f"{op.name()} both mutates and has a decomposition")
        return self._decompositions.get(op)

    def _launch(self, op: HigherOrderOperator, kwargs: dict[str, Any]) -> None:
        """Record a Triton launch. Any other higher-order op raises `UncertainError`."""
        if op.name() != "triton_kernel_wrapper_mutation":
            raise UncertainError(f"a custom op calls {op.name()}")
        arguments = {name: value for name, value in kwargs.items() if not name.endswith("_idx")}
        self.steps.append(("launch", triton_launch(kwargs), self._refer(arguments)))

    def _refer(self, values: Any) -> Any:
        """The values as nested tuples, with each known tensor replaced by its name."""
        if isinstance(values, tuple | list):
            return tuple(map(self._refer, values))
        if isinstance(values, dict):
            return tuple((name, self._refer(value)) for name, value in sorted(values.items()))
        if id(values) in self._names:
            return self._names[id(values)]
        if isinstance(values, FakeTensor):
            raise UncertainError("a custom op keeps a tensor from an earlier trace")
        return values


def _has_kernel(op: OpOverload, key: Any) -> bool:
    return key in op.py_kernels or torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key)


def _triton_op_body(op: OpOverload) -> Callable[..., Any]:
    """The function behind a `triton_op`. Raises `UncertainError` if the op is not one."""
    definition = OPDEFS.get(op.name())
    rule = definition and definition._torch_dispatch_fns.get(FunctionalTensorMode)
    if getattr(rule, "__module__", None) != "torch._library.triton":
        raise UncertainError(f"{op.name()} has a tracing rule of its own")
    body: Callable[..., Any] = inspect.getclosurevars(rule).nonlocals["fn"]
    return body
