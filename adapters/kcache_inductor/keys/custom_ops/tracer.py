"""Runs outside code and its backward on fake inputs, leaving no mark on the compile around it.

Whatever the code reads, from wherever, matters only through the operations that it leads to.
"""

import pickle
import random
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo.utils import _disable_saved_tensors_hooks_during_tracing
from torch._subclasses.fake_tensor import FakeTensor
from torch.autograd.graph import GradientEdge
from torch.fx.node import map_aggregate
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import transform_subclass
from torch.utils._pytree import tree_leaves

from kcache_remote import UncertainError

from ..fingerprint import inner_tensors, is_custom_op, layout_of, overloads_of
from ..survey import is_outside_subclass
from . import modes, subclasses
from .formulas import Formulas, digest_code
from .pointwise import PointwiseResults
from .recorder import Recorder, body_of
from .witnesses import ABOUT_GRADIENTS, QUESTIONS

_LAYOUT_QUESTIONS = {"is_contiguous", "stride", "storage_offset", "dim_order"}


class Tracer:
    """Traces the calls of outside code in one graph, forward and backward.

    Make it where the graph begins: the backward pass has the autocast state of that place.
    """

    def __init__(self, decompositions: Mapping[Any, Callable[..., Any]]) -> None:
        self._decompositions = decompositions
        self._results = PointwiseResults()
        self._autocast = modes.autocast_state()
        self._tangents: dict[tuple[int, str], torch.Tensor] = {}

    def body_of(self, op: Any) -> Callable[..., Any] | None:
        """The function that AOTAutograd traces in a custom op's place, if any."""
        return body_of(op, self._decompositions)

    def trace(
        self, function: Callable[..., Any], args: Any, kwargs: Any, *, by_code_too: bool = False
    ) -> Recorder:
        """Run a call and its backward on fake inputs, and return the record of what they did.

        `by_code_too` is for a call that may meet other layouts, or another autocast state, than
        these. Its code is digested as well.
        """
        examples = {id(t): t for t in tree_leaves((args, kwargs)) if isinstance(t, torch.Tensor)}
        parts = [part for tensor in examples.values() for part in _parts_of(tensor)]
        if not all(map(_is_plain, parts)):
            raise UncertainError("outside code gets one of PyTorch's subclasses, or a transform")
        mode = parts[0].fake_mode if parts else _current_fake_mode()
        recorder = Recorder(self._decompositions, self._results)
        questions = QUESTIONS | ABOUT_GRADIENTS if may_have_gained_grad(parts) else QUESTIONS
        with mode, _drawing_no_numbers(), _without_side_effects(mode.shape_env, recorder):
            inputs = _independent_inputs(examples)
            sources = [_edge(tensor) for tensor in inputs.values() if tensor.requires_grad]
            versions = {id(t): t._version for t in inputs.values() if t.requires_grad}
            recorder.name(inputs.values())
            args, kwargs = map_aggregate((args, kwargs), lambda each: inputs.get(id(each), each))
            before = modes.current()
            result = recorder.observe(lambda: function(*args, **kwargs))
            if modes.current() != before:
                raise UncertainError("a mode such as autocast is left switched")
            if any(tensor._backward_hooks for tensor in inputs.values()):
                raise UncertainError("an argument has a hook on its gradient")
            if by_code_too:
                recorder.steps.append(digest_code(function, self.body_of))
            mutated = [
                t for t in inputs.values() if id(t) in versions and t._version != versions[id(t)]
            ]
            outputs = {
                id(t): t for t in (*tree_leaves(result), *mutated) if getattr(t, "grad_fn", None)
            }
            if outputs and sources:
                with modes.under_autocast(self._autocast):
                    self._trace_backward(recorder, list(outputs.values()), sources, by_code_too)
        recorder.witnesses.add(function)
        if asking := recorder.witnesses.asking(questions):
            recorder.steps.append(digest_code(asking, self.body_of))
        if not is_custom_op(function) or subclasses.among(list(examples.values())):
            recorder.steps.append(recorder.witnesses.code())
        return recorder

    def _trace_backward(
        self, recorder: Recorder, outputs: list[Any], sources: list[Any], by_code_too: bool
    ) -> None:
        """Record the backward pass from `outputs` to `sources`, with several trial gradients.

        Which gradients will really arrive, and how they are laid out, is not known yet. So a
        formula is also run with each gradient alone, and if it asks about layouts, with other ones.
        One that can tell these cases apart may have branches that no trial takes, so its code is
        digested too.
        """
        tangents = [self._tangent(place, output) for place, output in enumerate(outputs)]
        formulas = Formulas(outputs, sources)
        with _LayoutWatch() as watch, formulas.watched():
            _backward(recorder, outputs, tangents, sources)
            if len(outputs) > 1:
                for output, tangent in zip(outputs, tangents, strict=True):
                    _backward(recorder, [output], [tangent], sources)
        if watch.was_asked or watch.custom_ops:
            for layout in (_contiguous, _broadcast, _transposed, _channels_last):
                _backward(recorder, outputs, list(map(layout, outputs)), sources)
        may_ask = watch.was_asked or any(map(self.body_of, watch.custom_ops))
        if by_code_too or may_ask or (formulas.saw_no_gradient and len(outputs) > 2):
            recorder.steps.append(formulas.digest(self.body_of))

    def _tangent(self, place: int, output: torch.Tensor) -> torch.Tensor:
        """A fake gradient for an output, reused for outputs of the same index and layout."""
        if is_outside_subclass(output):
            return transform_subclass(output, lambda _, inner: torch.empty_like(inner))
        if (kind := (place, layout_of(output))) not in self._tangents:
            self._tangents[kind] = torch.empty_like(output)
        return self._tangents[kind]


def _backward(
    recorder: Recorder, outputs: list[Any], tangents: list[Any], sources: list[Any]
) -> None:
    """Record one backward pass. An op that has no backward formula is not an error.

    It is `torch.autograd.grad`, less its checks of the arguments, which cost more than the op.
    """
    run = torch.autograd.Variable._execution_engine.run_backward
    arguments = tuple(outputs), tuple(tangents), True, False, tuple(sources), True
    recorder.name(tangents)
    recorder.dispatched.clear()
    try:
        gradients = recorder.observe(lambda: run(*arguments, accumulate_grad=False))
    except RuntimeError as error:
        if "no autograd formula was registered" not in str(error):
            raise
    else:
        recorder.in_backward |= dict.fromkeys(recorder.dispatched)
        recorder.in_backward |= subclasses.classes(subclasses.among(gradients))


class _LayoutWatch(TorchFunctionMode):  # type: ignore[misc]
    """A mode that notes whether code asks for a tensor's layout, and which custom ops it calls."""

    def __init__(self) -> None:
        super().__init__()
        self.was_asked = False
        self.custom_ops: set[Any] = set()
        """The custom ops that were called. Their bodies may ask too, out of this mode's sight."""

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        self.was_asked |= getattr(function, "__name__", "") in _LAYOUT_QUESTIONS
        if is_custom_op(function):
            self.custom_ops.update(overloads_of(function))
        return function(*args, **kwargs or {})


def _contiguous(like: torch.Tensor) -> torch.Tensor:
    return like.new_empty(like.shape)


def _broadcast(like: torch.Tensor) -> torch.Tensor:
    return like.new_empty(()).expand(like.shape)


def _transposed(like: torch.Tensor) -> torch.Tensor:
    return like.new_empty(like.shape[::-1]).permute(tuple(reversed(range(like.dim()))))


def _channels_last(like: torch.Tensor) -> torch.Tensor:
    order = (0, *range(2, like.dim()), 1) if like.dim() > 1 else range(like.dim())
    return torch.empty_permuted(like.shape, tuple(order), dtype=like.dtype, device=like.device)


def _independent_inputs(examples: dict[int, Any]) -> dict[int, Any]:
    """The inputs by id, with stand-ins where a gradient could flow from one input to another."""
    if sum(tensor.requires_grad for tensor in examples.values()) < 2:
        return examples

    def stand_in(tensor: torch.Tensor) -> torch.Tensor:
        return tensor if tensor.is_leaf else tensor.detach().requires_grad_().clone()

    return {identity: stand_in(tensor) for identity, tensor in examples.items()}


def _edge(tensor: torch.Tensor) -> Any:
    """The leaf or edge that the tensor's gradient flows to now, before the op can mutate it."""
    return tensor if tensor.is_leaf else GradientEdge(tensor.grad_fn, tensor.output_nr)


def _parts_of(tensor: Any) -> list[Any]:
    """The tensors that an outside subclass wraps, however deep, or else the tensor alone."""
    if not is_outside_subclass(tensor):
        return [tensor] if torch.is_tensor(tensor) else []
    return [part for inner in inner_tensors(tensor) for part in _parts_of(inner)]


def may_have_gained_grad(tensors: Iterable[Any]) -> bool:
    """Whether an example needs a gradient and was changed in place, perhaps by a later node."""
    return any(getattr(each, "requires_grad", False) and each._version for each in tensors)


def _is_plain(tensor: torch.Tensor) -> bool:
    """Whether it is a bare fake tensor: not a subclass, functorch wrapper or zero tensor."""
    is_wrapped = torch._C._functorch.is_functorch_wrapped_tensor(tensor)
    return type(tensor) is FakeTensor and not is_wrapped and not tensor._is_zerotensor()


def _current_fake_mode() -> Any:
    return torch._guards.TracingContext.get().fake_mode


@contextmanager
def _drawing_no_numbers() -> Iterator[None]:
    """Raise `UncertainError` if the block draws from Python's or NumPy's generator, and undo that.

    The number would be a constant of the compiled code, and a hit would leave the generator behind.
    """
    generators = [(random.getstate, random.setstate)]
    if numpy := sys.modules.get("numpy.random"):
        generators.append((numpy.get_state, numpy.set_state))
    before = [read() for read, _ in generators]
    try:
        yield
    finally:
        has_drawn = pickle.dumps(before) != pickle.dumps([read() for read, _ in generators])
        for (_, restore), state in zip(generators, before, strict=True) if has_drawn else ():
            restore(state)
    if has_drawn:
        raise UncertainError("outside code draws a random number as it is traced")


@contextmanager
def _without_side_effects(shapes: Any, recorder: Recorder) -> Iterator[None]:
    """Run the block as AOTAutograd traces, but record branches on sizes and add no guards."""
    with ExitStack() as stack:
        stack.enter_context(enable_python_dispatcher())
        stack.enter_context(torch.autograd.set_multithreading_enabled(False))
        stack.enter_context(_disable_saved_tensors_hooks_during_tracing())
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        if shapes is not None:
            stack.enter_context(shapes.suppress_guards())
            stack.enter_context(shapes.ignore_fresh_unbacked_symbols())
            evaluate = shapes.evaluate_expr

            def recorded(question: Any, *args: Any, **kwargs: Any) -> Any:
                recorder.note_branch(question, answer := evaluate(question, *args, **kwargs))
                return answer

            shapes.evaluate_expr = recorded
            stack.callback(delattr, shapes, "evaluate_expr")
        yield
