"""Runs a custom op and its backward on fake inputs, and writes down what really happens.

Whatever the op reads, from wherever, matters only through the operations that it leads to.
"""

import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from types import FrameType
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo.utils import _disable_saved_tensors_hooks_during_tracing
from torch._library.custom_ops import OPDEFS
from torch._library.simple_registry import find_torch_dispatch_rule
from torch._ops import HigherOrderOperator, OpOverload
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensorMode
from torch.fx.experimental.proxy_tensor import ProxyTorchDispatchMode
from torch.fx.node import map_aggregate
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from kcache_remote import UncertainError

from .fingerprint import COLLECTIVES, TorchFingerprint, is_custom_op, layout_of, triton_launch

_KEYS = torch._C.DispatchKey


@contextmanager
def tracing_conditions() -> Iterator[None]:
    """As AOTAutograd traces. Guards that the op adds are kept: a fresh compile adds the same."""
    with (
        enable_python_dispatcher(),
        torch.autograd.set_multithreading_enabled(False),
        _disable_saved_tensors_hooks_during_tracing(),
    ):
        yield


class Trace(TorchDispatchMode):  # type: ignore[misc]
    """One call. Its `steps` are values for a `TorchFingerprint` to digest."""

    supports_higher_order_operators = True

    def __init__(self, decompositions: Mapping[Any, Callable[..., Any]]) -> None:
        super().__init__()
        self._decompositions = decompositions
        self._tensors: dict[int, tuple[str, torch.Tensor]] = {}
        self._root: FrameType | None = None
        self.steps: list[Any] = []
        self.tensors_made: list[torch.Tensor] = []
        self.has_collectives = False

    def run(self, function: Callable[..., Any], args: Any, kwargs: Any) -> None:
        examples = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
        if not all(map(_is_plain, examples)):
            raise UncertainError("a custom op takes a tensor subclass, or runs under a transform")
        mode = examples[0].fake_mode if examples else torch._guards.TracingContext.get().fake_mode
        with mode:
            inputs = {id(t): t.detach().requires_grad_(t.requires_grad) for t in examples}
            for tensor in inputs.values():
                self._name(tensor)
            args, kwargs = map_aggregate((args, kwargs), lambda each: inputs.get(id(each), each))
            result = self._observe(lambda: function(*args, **kwargs))
            outputs = [t for t in tree_leaves(result) if getattr(t, "grad_fn", None) is not None]
            if outputs and (leaves := [t for t in inputs.values() if t.requires_grad]):
                self._backward(outputs, leaves)

    def _backward(self, outputs: list[torch.Tensor], leaves: list[torch.Tensor]) -> None:
        tangents = [torch.empty_like(output) for output in outputs]
        for tangent in tangents:
            self._name(tangent)
        # The real gradients may differ from these in layout, or be absent, and so take another
        # branch. The code of the formula, and of whatever it calls, stands in for those branches.
        self._root = sys._getframe()
        try:
            self._observe(lambda: _gradients(outputs, leaves, tangents))
        except RuntimeError as error:
            if "no autograd formula was registered" not in str(error):
                raise
        finally:
            self._root = None

    def _observe(self, work: Callable[[], Any]) -> Any:
        with self:
            result = work()
        self.steps.append(("result", self._refer(result)))
        return result

    def __torch_dispatch__(
        self, op: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if op is torch.ops.prim.device.default:
            return op(*args, **kwargs)
        if not all(kind is FakeTensor for kind in types):
            raise UncertainError("a custom op makes a tensor subclass")
        if self._root is not None:
            self.steps += _user_code_below(self._root)
        if isinstance(op, HigherOrderOperator):
            return self._launch(op, kwargs)
        if not is_custom_op(op):
            self.has_collectives |= op.namespace in COLLECTIVES
            self.steps.append((str(op), self._refer((args, kwargs))))
            return self._made(op(*args, **kwargs))
        self.steps.append((op, self._refer((args, kwargs))))
        if body := self._body_of(op):
            with self:
                return body(*args, **kwargs)
        result = self._made(op(*args, **kwargs))  # stays one call, which its fake function shapes
        self.steps.append(
            tuple(layout_of(t) if isinstance(t, FakeTensor) else t for t in tree_leaves(result))
        )
        return result

    def _body_of(self, op: OpOverload) -> Callable[..., Any] | None:
        """What AOTAutograd traces in the op's place."""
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
        if op.name() != "triton_kernel_wrapper_mutation":
            raise UncertainError(f"a custom op calls {op.name()}")
        arguments = {name: value for name, value in kwargs.items() if not name.endswith("_idx")}
        self.steps.append(("launch", triton_launch(kwargs), self._refer(arguments)))

    def _made(self, result: Any) -> Any:
        for tensor in tree_leaves(result):
            if isinstance(tensor, torch.Tensor):
                self._name(tensor)
                self.tensors_made.append(tensor)
        return result

    def _name(self, tensor: torch.Tensor) -> None:
        self._tensors.setdefault(id(tensor), (f"%{len(self._tensors)}", tensor))

    def _refer(self, values: Any) -> Any:
        """The values, with each tensor named by where it came from."""
        if isinstance(values, tuple | list):
            return tuple(map(self._refer, values))
        if isinstance(values, dict):
            return tuple((name, self._refer(value)) for name, value in sorted(values.items()))
        if id(values) in self._tensors:
            return self._tensors[id(values)][0]
        if isinstance(values, FakeTensor):
            raise UncertainError("a custom op keeps a tensor from an earlier trace")
        return values


def _gradients(outputs: list[Any], leaves: list[Any], tangents: list[Any]) -> Any:
    """`torch.autograd.grad`, less its checks of the arguments, which cost more than the op."""
    engine = torch.autograd.Variable._execution_engine
    return engine.run_backward(
        tuple(outputs), tuple(tangents), False, False, tuple(leaves), True, accumulate_grad=False
    )


def _is_plain(tensor: torch.Tensor) -> bool:
    is_wrapped = torch._C._functorch.is_functorch_wrapped_tensor(tensor)
    return type(tensor) is FakeTensor and not is_wrapped and not tensor._is_zerotensor()


def _has_kernel(op: OpOverload, key: Any) -> bool:
    return key in op.py_kernels or torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key)


def _triton_op_body(op: OpOverload) -> Callable[..., Any]:
    definition = OPDEFS.get(op.name())
    rule = definition and definition._torch_dispatch_fns.get(FunctionalTensorMode)
    if getattr(rule, "__module__", None) != "torch._library.triton":
        raise UncertainError(f"{op.name()} has a tracing rule of its own")
    body: Callable[..., Any] = inspect.getclosurevars(rule).nonlocals["fn"]
    return body


def _user_code_below(root: FrameType) -> Iterator[Any]:
    frame, libraries = sys._getframe().f_back, TorchFingerprint.libraries | {__package__}
    while frame is not None and frame is not root:
        if frame.f_globals.get("__name__", "").partition(".")[0] not in libraries:
            yield frame.f_code
        frame = frame.f_back
