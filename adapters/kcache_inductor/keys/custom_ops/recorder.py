"""Records the operations that outside code runs, as AOTAutograd would see them."""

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

from ..fingerprint import (
    COLLECTIVES,
    flattened,
    inner_tensors,
    is_custom_op,
    layout_of,
    triton_launch,
)
from ..survey import is_outside_subclass
from . import subclasses
from .pointwise import PointwiseResults
from .witnesses import Witnesses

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
        self.witnesses = Witnesses()
        self.dispatched: list[type] = []
        """The class of each tensor subclass that an operation was handed to, in order."""
        self.in_backward: dict[type, None] = {}
        """Those that a backward pass reached, or gave as a gradient."""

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
            if is_outside_subclass(value):  # which may swap its parts, so it gets no name itself
                self.name(inner_tensors(value))
            elif isinstance(value, torch.Tensor) and id(value) not in self._names:
                self._names[id(value)] = f"%{len(self._names)}"
                self.tensors.append(value)

    def note_branch(self, question: Any, answer: Any) -> None:
        """Record a branch on a dynamic size, if it is the observed code that takes it."""
        if self._is_listening:
            self.steps.append(f"if {question}: {answer}")

    def __torch_dispatch__(
        self, op: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        """Record an op and run it. For a custom op with a body to trace, record that too.

        An op on a tensor subclass is left to the subclass, whose own ops then come here.
        """
        kwargs = kwargs or {}
        if op is _DEVICE_OF:
            return args[0].fake_device if type(args[0]) is FakeTensor else op(*args)
        self.witnesses.look_at_stack(Recorder.observe.__code__)
        if isinstance(op, HigherOrderOperator):
            return self._higher_order(op, args, kwargs)
        if not all(kind is FakeTensor for kind in types):
            return self._leave_to_subclass(op, tree_leaves((args, kwargs)))
        if not is_custom_op(op):
            self.has_collectives |= op.namespace in COLLECTIVES
            self.steps.append((str(op), self._refer((args, kwargs))))
            return self._call(op, args, kwargs)
        self.steps.append((op, self._refer((args, kwargs))))
        if body := body_of(op, self._decompositions):
            self.witnesses.add(body)
            with self:
                return body(*args, **kwargs)
        result = self._call(op, args, kwargs)  # stays one call, which its fake function shapes
        self.steps.append(
            tuple(layout_of(t) if isinstance(t, FakeTensor) else t for t in tree_leaves(result))
        )
        return result

    def _leave_to_subclass(self, op: OpOverload, arguments: list[Any]) -> Any:
        """Note the subclasses among an op's arguments, and return what makes PyTorch ask them."""
        others = [t for t in arguments if torch.is_tensor(t) and type(t) is not FakeTensor]
        if not all(map(is_outside_subclass, others)):
            raise UncertainError(f"{op.name()} is given a tensor that cannot be traced alone")
        if any(find_torch_dispatch_rule(op, type(each)) for each in others):
            raise UncertainError(f"{op.name()} has a rule of its own for a tensor subclass")
        self.dispatched += map(type, subclasses.among(others))
        return NotImplemented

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

    def _higher_order(self, op: HigherOrderOperator, args: Any, kwargs: dict[str, Any]) -> Any:
        """Record a Triton launch, or run `out_dtype`. Any other such op raises `UncertainError`."""
        if op.name() == "out_dtype" and not (is_custom_op(args[0]) or subclasses.among(args)):
            self.steps.append((op, self._refer(args)))
            self.name([result := op(*args)])
            return result
        if op.name() != "triton_kernel_wrapper_mutation":
            raise UncertainError(f"outside code calls {op.name()}")
        arguments = {name: value for name, value in kwargs.items() if not name.endswith("_idx")}
        self.steps.append(("launch", triton_launch(kwargs), self._refer(arguments)))
        return None

    def _refer(self, values: Any) -> Any:
        """The values as nested tuples, with each known tensor replaced by its name."""
        if isinstance(values, tuple | list):
            return tuple(map(self._refer, values))
        if isinstance(values, dict):
            return tuple((name, self._refer(value)) for name, value in sorted(values.items()))
        if id(values) in self._names:
            return self._names[id(values)]
        if is_outside_subclass(values):
            return self._refer(flattened(values))
        if isinstance(values, FakeTensor):
            raise UncertainError("outside code keeps a tensor from an earlier trace")
        return values


def body_of(
    op: OpOverload, decompositions: Mapping[Any, Callable[..., Any]]
) -> Callable[..., Any] | None:
    """The function that AOTAutograd traces in a custom op's place, or None if it stays a call.

    Raises `UncertainError` if the op has a rule that a `Recorder` cannot follow.
    """
    if op.python_key_table or find_torch_dispatch_rule(op, ProxyTorchDispatchMode):
        raise UncertainError(f"{op.name()} has a tracing rule of its own")
    if find_torch_dispatch_rule(op, FunctionalTensorMode):
        return _triton_op_body(op)
    if _has_kernel(op, _KEYS.Functionalize):
        raise UncertainError(f"{op.name()} has a functionalization of its own")
    if _has_kernel(op, _KEYS.CompositeImplicitAutograd):
        return op.decompose  # type: ignore[no-any-return]
    if op._schema.is_mutable and op in decompositions:
        raise UncertainError(f"{op.name()} both mutates and has a decomposition")
    return decompositions.get(op)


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
