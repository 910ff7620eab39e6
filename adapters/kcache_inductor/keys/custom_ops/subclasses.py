"""Tensor subclasses from outside PyTorch, whose own code AOTAutograd traces into the graph."""

import inspect
from collections.abc import Iterable
from types import FunctionType
from typing import Any

import torch
from torch.utils._python_dispatch import is_traceable_wrapper_subclass, transform_subclass

from kcache_remote import UncertainError
from kcache_triton.api import function_label

from ..fingerprint import flattened, inner_tensors
from ..survey import is_outside_subclass


def among(value: Any) -> list[torch.Tensor]:
    """The tensors of outside subclasses in a value, also where another subclass wraps them."""
    if isinstance(value, tuple | list):
        return [found for each in value for found in among(each)]
    if not is_traceable_wrapper_subclass(value):
        return []
    inner = among(inner_tensors(value))
    return [value, *inner] if is_outside_subclass(value) else inner


def classes(tensors: Iterable[torch.Tensor]) -> dict[type, None]:
    """The tensors' classes in the order of their first use, as dict keys."""
    return dict.fromkeys(map(type, tensors))


def label(kind: type) -> str:
    """A subclass's name, with the file and line of one of its own methods."""
    members = (inspect.unwrap(each) for each in vars(kind).values())
    method = next((each for each in members if type(each) is FunctionType), None)
    name = f"the tensor subclass {kind.__name__}"
    return function_label(method.__code__, name) if method else name


def call_method(name: str, tensor: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call a tensor's method, as a graph's `call_method` node does."""
    return getattr(tensor, name)(*args, **kwargs)


def handle_as_input(tensor: Any) -> list[Any]:
    """Do to a subclass what AOTAutograd may do to an input, besides the graph's own calls.

    It builds the tensor anew from its parts, and detaches it. One that the graph mutates is cloned
    and copied back. A subclass need not support those, so an error is a result like any other.
    """
    rebuilt = _anew(tensor)
    results = [flattened(tensor)[0], rebuilt]
    for step in (rebuilt.detach, rebuilt.clone, lambda: rebuilt.copy_(tensor)):
        try:
            results.append(step())
        except UncertainError:
            raise
        except Exception as error:
            results.append(type(error).__name__)
    return results


def _anew(inner: Any) -> Any:
    """A tensor like this one, in new storage, so that Dynamo's example is never written to."""
    if is_traceable_wrapper_subclass(inner):
        return transform_subclass(inner, lambda _, each: _anew(each))
    return inner.clone() if torch.is_tensor(inner) else inner
