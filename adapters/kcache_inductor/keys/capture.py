"""Tells `kcache explain` which function is being compiled, and what is behind its graphs' keys."""

from collections.abc import Mapping
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any
from weakref import WeakKeyDictionary

from kcache_remote import Call, Hook, Key, scoped
from kcache_triton.api import caches_are_disabled, function_label

from ..kinds import FX_GRAPH
from .names import label_of

_COMPILE_FX = "torch._inductor.compile_fx"

explaining = Hook("inductor.explaining", "records what `kcache explain` compares")
explaining.needs("torch._functorch._aot_autograd.autograd_cache:AOTAutogradCachePickler")
explaining.needs("torch._inductor.config:fx_graph_cache fx_graph_remote_cache")
explaining.needs("torch._guards:TracingContext.try_get TracingContext.get_traced_code")
explaining.needs("torch._dynamo.symbolic_convert:InstructionTranslator.current_tx")
explaining.needs("torch.nn.modules.module:Module._wrapped_call_impl Module._compiled_call_impl")
explaining.needs("torch._inductor.codecache:FxGraphCachePickler.get_hash")


@dataclass
class _Details:
    """A key's details for `kcache explain`. They are made at the first call, never for a hit."""

    parts: Mapping[str, str]
    spelt_out: Mapping[str, Mapping[str, str]]
    """What is behind the parts that are digests of many named things."""
    hashed: Any
    """The object that PyTorch pickled for its key."""
    sections: Mapping[str, Mapping[str, str]] = field(default_factory=dict)

    def __call__(self) -> Mapping[str, Mapping[str, str]]:
        hashed, self.hashed = self.hashed, None
        if hashed is not None:
            from .details import describe

            self.sections = describe(self.parts, self.spelt_out, hashed)
        return self.sections


@dataclass
class _Compile:
    """The compile of one function: its label, what PyTorch hashed last, and its keys' details."""

    function: str
    hashed: Any = None
    details: list[_Details] = field(default_factory=list)


_compile: ContextVar[_Compile | None] = ContextVar("compile", default=None)
_labels: WeakKeyDictionary[Any, str] = WeakKeyDictionary()
"""By the `TracingContext` of each frame."""


def explained(key: Key, spelt_out: Mapping[str, Mapping[str, str]]) -> Key:
    """Return the key with details for `kcache explain`, of the graph that PyTorch just hashed.

    Outside a compile, the key is returned as it is.
    """
    if (current := _compile.get()) is None:
        return key
    current.details.append(details := _Details(key.parts, spelt_out, current.hashed))
    return replace(key, details=details)


@explaining.wraps("torch._inductor.codecache:FxGraphHashDetails.__init__", "self")
def _keep_what_is_hashed(call: Call) -> None:
    """Keep the `FxGraphHashDetails` that PyTorch has just built, for `explained`."""
    call.proceed()
    if current := _compile.get():
        current.hashed = call["self"]


@explaining.wraps(f"{_COMPILE_FX}:compile_fx")
@explaining.wraps(f"{_COMPILE_FX}:_compile_fx_inner")  # a backward graph is compiled on its own
def _label_compile(call: Call) -> Any:
    """Run a compile with its events filed under the traced function's label."""
    function, outer = _traced_function_label(call), _compile.get()
    if outer and outer.function == function:
        return call.proceed()
    current = _Compile(function)
    try:
        with scoped(_compile, current), call.cache.events.compiling(function):
            return call.proceed()
    finally:
        for details in current.details:  # keys outlive the compile, and must not hold its graphs
            details.hashed, details.spelt_out = None, {}


@explaining.wraps(f"{_COMPILE_FX}:fx_codegen_and_compile")
def _describe_before_codegen(call: Call) -> Any:
    """Make the keys' details before Inductor generates code, which changes the graph.

    It also counts a bypass if the program's own settings allowed no lookup.
    """
    with call.cache.faults.catch("describe a graph"):
        for details in (_compile.get() or _Compile("")).details:
            details()
        if switch := _disabling_setting():
            call.cache.events.bypass(FX_GRAPH, f"the program set {switch}")
    return call.proceed()


def _disabling_setting() -> str:
    """The setting with which the program has turned off lookups of FX graphs, or ""."""
    from torch._inductor import config

    if caches_are_disabled():
        return "force_disable_caches"
    if config.fx_graph_remote_cache is None:
        return "" if config.fx_graph_cache else "fx_graph_cache to False"
    return "" if config.fx_graph_remote_cache else "fx_graph_remote_cache to False"


def _traced_function_label(call: Call) -> str:
    """The label of the function that Dynamo has traced, or "" if it has traced none.

    It is kept for the backward graph, which is compiled when the function's frame is gone.
    """
    from torch._dynamo.symbolic_convert import InstructionTranslator
    from torch._guards import TracingContext

    context = TracingContext.try_get()
    if context is None or not context.traced_code:
        return ""
    if context not in _labels:
        _labels[context], variables = function_label(context.traced_code[0]), {}
        with suppress(AttributeError):  # no frame is being traced
            variables = InstructionTranslator.current_tx().f_locals
        with call.cache.faults.catch("name a compiled function"):
            _labels[context] = label_of(context.traced_code, variables)
    return _labels[context]
