"""Names what is being compiled: a model by its own class, and a function without its decorators."""

import inspect
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from types import CodeType, FrameType, FunctionType, MethodType
from typing import Any

from kcache_triton.api import function_label

_TAKES_ANYTHING = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
_DEEPEST = 20


def label_of(traced: Sequence[CodeType], variables: dict[str, Any]) -> str:
    """The label of a frame that Dynamo has traced, from the code that ran and its variables.

    After a graph break each piece keeps the model's name, and has its own file and line. It looks
    only at classes and functions, so it runs none of the program's code.
    """
    root = traced[0]
    code, receiver = _unwrapped(root, variables, traced)
    if model := _compiled_model():
        return function_label(code, f"{model.__qualname__}.forward")
    owner, _, method = code.co_qualname.rpartition(".")
    if any(each.__qualname__ == owner for each in type(receiver).__mro__):
        return function_label(code, f"{type(receiver).__qualname__}.{method}")
    return function_label(code)


def _compiled_model() -> type | None:
    """The class of the outermost module that the program has compiled, and is now calling."""
    # By name, since tracers such as FX's replace `Module.__call__` while they run.
    calls = (each for each in _callers() if each.f_code.co_qualname == "Module._wrapped_call_impl")
    models = [_if_compiled(frame.f_locals["self"]) for frame in calls]
    return next((type(_without_replicas(m)) for m in reversed(models) if m is not None), None)


def _callers() -> Iterator[FrameType]:
    frame: FrameType | None = inspect.currentframe()
    while frame:
        yield frame
        frame = frame.f_back


def _if_compiled(module: Any) -> Any:
    """The model behind `torch.compile(model)`, `model.compile()` or a compiled `forward`."""
    own = vars(module)
    if (original := own.get("_modules", {}).get("_orig_mod")) is not None:
        return original if _is_compiled(own.get("_forward", own.get("forward"))) else None
    forward = inspect.getattr_static(module, "forward", None)
    return module if own.get("_compiled_call_impl") or _is_compiled(forward) else None


def _is_compiled(function: Any) -> bool:
    marks = vars(function) if isinstance(function, FunctionType) else {}
    return "_torchdynamo_orig_callable" in marks and not marks.get("_torchdynamo_disable")


def _without_replicas(model: Any) -> Any:
    """The model inside a `DistributedDataParallel`, or else the model itself."""
    import torch

    is_parallel = issubclass(type(model), torch.nn.parallel.DistributedDataParallel)
    return model.module if is_parallel else model


def _unwrapped(
    code: CodeType, variables: dict[str, Any], traced: Sequence[CodeType]
) -> tuple[CodeType, Any]:
    """The code that a frame's decorators lead to, and the object that it is a method of, if any."""
    receiver = _first_argument(code, variables)
    enclosed: Iterable[Any] = [variables.get(name) for name in code.co_freevars]
    for _ in range(_DEEPEST):
        callees = [each for each in map(_callee, enclosed) if each and each[0].__code__ in traced]
        if not (callees and _is_wrapper(code)):
            break
        # A wrapper calls its helpers first, and what it wraps last.
        function, bound_to = max(callees, key=lambda each: traced.index(each[0].__code__))
        code, enclosed = function.__code__, list(_contents(function))
        receiver = receiver if bound_to is None else bound_to
    return code, receiver


def _is_wrapper(code: CodeType) -> bool:
    """Whether the code looks like a decorator's: it is nested, and passes any arguments on.

    Its name says nothing, since torch 2.16 renames the code of wrappers such as `no_grad`'s.
    """
    return bool(code.co_flags & inspect.CO_NESTED and code.co_flags & _TAKES_ANYTHING)


def _first_argument(code: CodeType, variables: dict[str, Any]) -> Any:
    if code.co_argcount:
        return variables.get(code.co_varnames[0])
    if code.co_flags & inspect.CO_VARARGS:
        arguments = variables.get(code.co_varnames[code.co_kwonlyargcount])
        return arguments[0] if isinstance(arguments, tuple) and arguments else None
    return None


def _callee(value: Any) -> tuple[FunctionType, Any] | None:
    """The function that a call of the value runs, with the object that it is bound to."""
    import torch

    bound_to = None
    if type(value) is MethodType:
        value, bound_to = value.__func__, value.__self__
    elif issubclass(type(value), torch.nn.Module):
        value, bound_to = inspect.getattr_static(value, "forward"), value
    return (value, bound_to) if type(value) is FunctionType else None


def _contents(function: FunctionType) -> Iterator[Any]:
    """Yield the values that a function encloses."""
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # not assigned yet
            yield cell.cell_contents
