"""Shows Dynamo's capture of a model to the code that is compiling that model."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from kcache_remote import Call

from ..hook import models

on_capture: ContextVar[Callable[[Any], None] | None] = ContextVar("on_capture", default=None)


@models.wraps("torch._dynamo.convert_frame:fullgraph_capture")
def _capture(call: Call) -> Any:
    """Trace a function, and show the capture to `on_capture` before a back end changes it."""
    capture = call.proceed()
    if show := on_capture.get():
        show(capture)
    return capture
