"""Shows Dynamo's trace of a model to the code that is compiling that model.

Dynamo's guards leave out some of what it reads: what lies behind the standard library, such as
`os.getenv`, a key or an attribute that is absent, and the results of functions marked as constant.
"""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from kcache_remote import Call, scoped

from ..hook import models

_VARIABLES = "torch._dynamo.variables"


class ConstantCall(NamedTuple):
    """A call of a function under `assume_constant_result`. Its result is compiled in."""

    function: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    result: Any


@dataclass
class Trace:
    """Dynamo's capture, and what it read whether or not it kept a guard."""

    capture: Any = None
    sources: set[Any] = field(default_factory=set)
    guards: list[Any] = field(default_factory=list)
    absent: set[tuple[Any, str]] = field(default_factory=set)
    """Each attribute whose read raised, after the source of its owner."""
    constant_calls: list[ConstantCall] = field(default_factory=list)


on_trace: ContextVar[Callable[[Trace], None] | None] = ContextVar("on_trace", default=None)
_trace: ContextVar[Trace] = ContextVar("trace")


def _is_tracing(*arguments: Any, **options: Any) -> bool:
    return _trace.get(None) is not None


@models.wraps("torch._dynamo.convert_frame:fullgraph_capture")
def _capture(call: Call) -> Any:
    """Trace a function, and show the trace to `on_trace` before a back end changes it."""
    from torch._dynamo import config

    if (show := on_trace.get()) is None:
        return call.proceed()
    with (
        scoped(_trace, trace := Trace()),
        config.patch(skip_guards_on_constant_func_defaults=False),
    ):
        trace.capture = call.proceed()
    show(trace)
    return trace.capture


@models.wraps(f"{_VARIABLES}.builder:VariableBuilder.__call__", "self", when=_is_tracing)
def _note_source(call: Call) -> Any:
    """Read a value, and note where it came from."""
    _trace.get().sources.add(call["self"].source)
    return call.proceed()


@models.wraps("torch._guards:Source.make_guard", when=_is_tracing)
def _note_guard(call: Call) -> Any:
    """Make a guard, and note it before Dynamo can drop it."""
    _trace.get().guards.append(guard := call.proceed())
    return guard


@models.wraps(
    f"{_VARIABLES}.dicts:ConstDictVariable.getitem_const_raise_exception_if_absent",
    "self",
    "tx",
    "arg",
    when=_is_tracing,
)
def _guard_absent_key(call: Call) -> Any:
    """Look a key up in a dict, with a guard if it is not there."""
    if call["arg"] not in call["self"]:
        call["self"].install_dict_contains_guard(call["tx"], [call["arg"]])
    return call.proceed()


@models.wraps(
    "torch._dynamo.symbolic_convert:InstructionTranslatorBase._load_attr",
    "self",
    "attr",
    when=_is_tracing,
)
def _note_absent_attribute(call: Call) -> Any:
    """Read an attribute, and note it if that raises, which the model's code may catch."""
    owner = call["self"].stack[-1]
    try:
        return call.proceed()
    except Exception:
        if owner.source is not None:
            _trace.get().absent.add((owner.source, call["attr"]))
        raise


@models.wraps(f"{_VARIABLES}.functions:invoke_and_store_as_constant", "fn", when=_is_tracing)
def _note_constant_call(call: Call) -> Any:
    """Run a function whose result is compiled in, and note the call."""

    def noting(*args: Any, **kwargs: Any) -> Any:
        result = call["fn"](*args, **kwargs)
        _trace.get().constant_calls.append(ConstantCall(call["fn"], args, kwargs, result))
        return result

    return call.proceed(fn=noting)
