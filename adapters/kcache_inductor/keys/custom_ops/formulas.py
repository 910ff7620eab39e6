"""The hand-written backward formulas behind a traced call, for the branches that no trial took."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch._library.custom_ops import OPDEFS
from torch._library.simple_registry import singleton
from torch._ops import OpOverload
from torch.autograd.function import BackwardCFunction
from torch.autograd.graph import get_gradient_edge

from kcache_remote import UncertainError

from ..fingerprint import TorchFingerprint, is_custom_op


class Formulas:
    """The Python and C++ backward formulas in the autograd graph from `outputs` to `sources`."""

    def __init__(self, outputs: Iterable[torch.Tensor], sources: Iterable[Any]) -> None:
        edges = (get_gradient_edge(each) if torch.is_tensor(each) else each for each in sources)
        seen = {None, *(edge.node for edge in edges)}
        self._in_python: list[Any] = []
        self._in_cpp: list[str] = []
        nodes = [output.grad_fn for output in outputs]
        for node in nodes:
            if node not in seen:
                seen.add(node)
                nodes += [following for following, _ in node.next_functions]
                if isinstance(node, BackwardCFunction):
                    self._in_python.append(node)
                elif "CppNode" in node.name():
                    self._in_cpp.append(node.name())
        # The gradients of a boxed or C++ formula cannot be watched, so assume that one is None.
        boxed = (getattr(node._forward_cls, "boxed_grads_call", False) for node in self._in_python)
        self.saw_no_gradient = bool(self._in_cpp) or any(boxed)

    @contextmanager
    def watched(self) -> Iterator[None]:
        """Set `saw_no_gradient` if a formula gets None for an absent gradient inside the block.

        Most formulas get zeros instead.
        """

        def watching(apply: Callable[..., Any]) -> Callable[..., Any]:
            def watched(*gradients: Any) -> Any:
                self.saw_no_gradient |= any(each is None for each in gradients)
                return apply(*gradients)

            return watched

        for node in self._in_python:
            node.apply = watching(node.apply)
        try:
            yield
        finally:
            for node in self._in_python:
                del node.apply

    def digest(self, body_of: Callable[[OpOverload], Any]) -> str:
        """Digest the formulas' code, and the bodies that would be traced for the ops that it names.

        Raises `UncertainError` if a formula is in C++.
        """
        if self._in_cpp:
            raise UncertainError("a backward formula in C++ may branch on which gradients arrive")
        functions = (_user_functions(node._forward_cls) for node in self._in_python)
        return digest_code(tuple(functions), body_of)


def digest_code(code: Any, body_of: Callable[[OpOverload], Any]) -> str:
    """Digest functions or ops by their code, with the body that is traced for each custom op."""
    return _FormulaFingerprint(body_of).digest(code)


def _user_functions(function: Any) -> tuple[Any, ...]:
    """The user's code in an `autograd.Function`: its backward, and what fills its context."""
    backward = function.backward
    if backward.__module__ != "torch._library.autograd":
        return function.forward, function.setup_context, backward
    # `register_autograd` has made the Function, and wrapped it again if the op takes lists.
    while "info" not in (cells := dict(TorchFingerprint().resolve(backward, ()))):
        backward = cells["orig_backward"]
    return cells["info"]._setup_context_fn, cells["info"]._backward_fn


def fake_function(op: OpOverload) -> Any:
    """The function that gives the shapes of a custom op's results, if it is written in Python."""
    if definition := OPDEFS.get(op.name()):
        return definition._abstract_fn
    kernel = singleton.find(op.name()).fake_impl.kernel
    return kernel and kernel.func


class _FormulaFingerprint(TorchFingerprint):
    """A fingerprint that describes a custom op together with its traced body and fake function."""

    def __init__(self, body_of: Callable[[OpOverload], Any] = lambda op: None) -> None:
        super().__init__()
        self._body_of = body_of

    def describe(self, value: Any) -> str | tuple[Any, ...]:
        if isinstance(value, OpOverload) and is_custom_op(value):
            if (body := self._body_of(value)) == value.decompose:
                raise UncertainError(f"a backward formula may call {value.name()} in some branch")
            return super().describe(value), body, fake_function(value)
        return super().describe(value)
