"""Records Dynamo's trace of a model, for the code that is compiling that model."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from kcache_remote import Call, scoped

from ..hook import models

if TYPE_CHECKING:
    from kcache_traces.writing.recording import Recording

on_trace: ContextVar[Callable[[Recording, Any], None] | None] = ContextVar("on_trace", default=None)
"""What is given the recording of the next trace, and Dynamo's capture."""
_recording: ContextVar[Recording] = ContextVar("recording")


def _is_recording(*arguments: Any, **options: Any) -> bool:
    return _recording.get(None) is not None


@models.wraps("torch._dynamo.convert_frame:fullgraph_capture")
def _capture(call: Call) -> Any:
    """Trace a function, and show the trace to `on_trace` before a back end changes it."""
    if (show := on_trace.get()) is None:
        return call.proceed()
    from kcache_traces import state
    from kcache_traces.writing.recording import Recording

    # vLLM itself patches Dynamo, and the key holds each patch with what it reads.
    patches = {each.__code__ for each in state.functions_among(state.patches())}
    with scoped(_recording, recording := Recording(patches)):
        capture = call.proceed()
    show(recording, capture)
    return capture


@models.wraps("torch._dynamo.convert_frame:compile_frame", when=_is_recording)
def _watch_attempts(call: Call) -> Any:
    return _recording.get().watch_attempts(call)


@models.wraps("torch._dynamo.utils:get_fake_value", "node", when=_is_recording)
def _run_node(call: Call) -> Any:
    return _recording.get().run_node(call)


@models.wraps(
    "torch._dynamo.variables.functions:invoke_and_store_as_constant", "tx", "fn", when=_is_recording
)
def _run_constant(call: Call) -> Any:
    return _recording.get().run_constant(call)
