"""Adds to an entry's guards what its compile turned out to depend on, or else bypasses it.

PyTorch keeps an entry's guards on sizes, and drops those on floats and on the overlap of inputs.
These *conditions* follow PyTorch's guard expression as JSON in a comment, so each set of them makes
a variant of the key.
"""

import json
from collections.abc import Sequence
from typing import Any

from kcache_remote import Call, UncertainError

from ..kinds import AOT_AUTOGRAD, FX_GRAPH
from . import compiles
from .compiles import Trace
from .complete import shared_key
from .hook import graph_keys

_AUTOGRAD_CACHE = "torch._functorch._aot_autograd.autograd_cache"
_RESULT = "torch._functorch._aot_autograd.aot_autograd_result:GenericAOTAutogradResult"
_COMMENT = "  # "
# The conditions' names, which `kcache explain` shows.
_FLOATS = "sizes and float arguments"
_OVERLAP = "inputs that overlap, and inputs that do not"
_PLACEMENT = "digest of the inputs' offsets"
_FAILED = "its guards could not be completed"


@graph_keys.wraps("torch._inductor.codecache:FxGraphCache._save_graph", "key", "compiled_graph")
def _save_fx(call: Call) -> Any:
    """Let PyTorch save an FX graph, under a key that nothing matches if it must be bypassed.

    It is bypassed, with its AOTAutograd traces, if the compile ran a change to PyTorch that has no
    digest, turned a float argument into a constant, or copied frozen weights.
    """
    from .frozen import check_no_weights_in

    if shared_key(call["key"]) is None:
        return call.proceed()
    current, action = compiles.lowering.get(), "complete an FX graph's guards"
    with call.cache.events.bypass_on_error(FX_GRAPH, action, _FAILED) as bypass:
        if current is None or (reason := current.watch.reached()):
            raise UncertainError(reason if current else _FAILED)
        if _float_guards()[1] >= current.guards_before:
            raise UncertainError("Inductor turned a float argument into a constant")
        if current.storable is not None:
            check_no_weights_in(call["compiled_graph"], current.storable)
    if not bypass.reason:
        return call.proceed()
    if current is not None:
        current.doubt_traces(bypass.reason)
    key = call["compiled_graph"]._fx_graph_cache_key = compiles.unmatched_key("f")
    return call.proceed(key=key)


@graph_keys.wraps(f"{_AUTOGRAD_CACHE}:AOTAutogradCache.save", "key", "entry")
def _save_aot(call: Call) -> Any:
    """Append the conditions to an AOTAutograd entry's guards, and let PyTorch save it.

    If they are uncertain, it is bypassed: saved under a key that nothing matches.
    """
    if call["key"].endswith(compiles.UNSAVED):
        return call.proceed(key=compiles.unmatched_key("a"))
    if shared_key(call["key"]) is None:
        return call.proceed()
    entry, action = call["entry"], "complete an AOTAutograd graph's guards"
    with call.cache.events.bypass_on_error(AOT_AUTOGRAD, action, _FAILED) as bypass:
        if conditions := _conditions_of(call["key"], entry):
            entry.guards_expr = f"{entry.guards_expr or True}{_COMMENT}{conditions}"
    return call.proceed(key=compiles.unmatched_key("a")) if bypass.reason else call.proceed()


def _conditions_of(key: str, entry: Any) -> str:
    """The conditions of the trace that has this key. Raises `UncertainError` if none has it.

    A frame that is split into several graphs may have compiled two with this key, which must agree.
    """
    traces = filter(None, (compiles.trace.get(), *compiles.traces_of_frame()))
    found = {_conditions(trace, entry) for trace in traces if trace.key == key}
    if len(found) != 1:
        raise UncertainError("it is not known which inputs it was traced with")
    return found.pop()


def _conditions(trace: Trace, entry: Any) -> str:
    """A trace's conditions on floats, overlap and offsets, as JSON, or "" if it has none.

    Raises `UncertainError` if its entry must be bypassed.
    """
    if reason := trace.doubt or trace.watch.reached():
        raise UncertainError(reason)
    conditions = {
        _FLOATS: _float_conditions(trace.numbers),
        _OVERLAP: [
            _overlap_of(trace, each) for each in compiles.input_guards()[trace.input_guards]
        ],
    }
    if trace.tells_offsets or (trace.shares_memory and _touches_inputs(entry.runtime_metadata)):
        conditions[_PLACEMENT] = trace.placement
    kept = {name: value for name, value in conditions.items() if value}
    return json.dumps(kept) if kept else ""


def _touches_inputs(metadata: Any) -> bool:
    """Whether the graph mutates an input, or returns an alias of one."""
    mutates = any(each.mutates_data or each.mutates_metadata for each in metadata.input_info)
    return mutates or metadata.num_outputs_aliased_to_inputs > 0


def _float_guards() -> tuple[list[Any], int]:
    """The frame's guards that involve a float, and the last one's index among all, or -1."""
    from torch.utils._sympy.symbol import SymT, symbol_is_type

    shapes = compiles.shape_env()
    found = {
        place: guard
        for place, guard in enumerate(shapes.guards if shapes else ())
        if any(symbol_is_type(symbol, SymT.FLOAT) for symbol in guard.expr.free_symbols)
    }
    return list(found.values()), max(found, default=-1)


def _float_conditions(numbers: Sequence[Any]) -> str:
    """The guards on floats among these symbolic inputs, as one Python expression, or ""."""
    symbols = {number.node._expr for number in numbers}
    guards = [guard for guard in _float_guards()[0] if guard.expr.free_symbols & symbols]
    if not guards:
        return ""
    if not all(guard.expr.free_symbols <= symbols for guard in guards):
        raise UncertainError("a float argument is compared with a size that the graph does not get")
    terms = (compiles.shape_env().produce_guards_expression(numbers, guards=guards) or "").split(
        " and "
    )
    # Dynamo passes no NaN as a symbol, and asking would make the reader's float a constant.
    return " and ".join(term for term in terms if "isnan" not in term)


def _overlap_of(trace: Trace, guard: Any) -> list[list[int]]:
    """A `StorageOverlap` guard as two lists of input indexes: those that overlap, and the rest.

    Raises `UncertainError` for any other guard, or one on inputs that the trace does not have.
    """
    from torch._guards import StorageOverlap

    if isinstance(guard, StorageOverlap):
        groups = guard.overlapping_sources, guard.non_overlapping_sources
        if all(source in trace.sources for group in groups for source in group):
            return [sorted(map(trace.sources.index, group)) for group in groups]
    raise UncertainError("one tensor is passed to it twice")


def _parse_conditions(guards: str | None) -> dict[str, Any]:
    """The conditions in the comment of an entry's guard expression, by name."""
    conditions: dict[str, Any] = json.loads((guards or "").partition(_COMMENT)[2] or "{}")
    return conditions


def _trace_being_looked_up() -> Trace | None:
    """The trace whose key is being looked up.

    None where a program loads an artifact of its own choice, without any inputs.
    """
    trace = compiles.trace.get()
    return trace if trace is not None and trace.inputs is not None else None


@graph_keys.wraps(f"{_AUTOGRAD_CACHE}:AOTAutogradCache.evaluate_guards", "guard_expr")
def _evaluate_guards(call: Call) -> Any:
    """Check an entry's conditions, and then PyTorch's own guards. After a fault, neither holds."""
    holds = False
    with call.cache.faults.catch("evaluate an AOTAutograd graph's guards"):
        trace = _trace_being_looked_up()
        holds = trace is None or _conditions_hold(_parse_conditions(call["guard_expr"]), trace)
    return holds and call.proceed()


def _conditions_hold(conditions: dict[str, Any], trace: Trace) -> bool:
    """Whether the trace's inputs meet an entry's conditions. It adds no guard to the program."""
    from torch._C._dynamo.guards import compute_overlapping_tensors

    if conditions.get(_PLACEMENT, trace.placement) != trace.placement:
        return False
    shapes, inputs = compiles.shape_env(), trace.inputs or ()
    if _FLOATS in conditions:
        hints = [number.node.hint for number in trace.numbers]
        if not shapes.evaluate_guards_expression(conditions[_FLOATS], hints):
            return False
    for overlapping, apart in conditions.get(_OVERLAP, ()):
        places = sorted(overlapping + apart)
        with shapes.suppress_guards():
            found = compute_overlapping_tensors([inputs[place] for place in places], symbolic=True)
        if sorted(places[each] for each in found) != overlapping:
            return False
    return True


@graph_keys.wraps(f"{_RESULT}.wrap_post_compile", "self")
def _install_guards(call: Call) -> Any:
    """After an entry is loaded, hand its conditions on floats and overlap to Dynamo as guards.

    Tracing would have added the same ones, so a later call that breaks one recompiles.
    """
    from torch._guards import StorageOverlap

    compiled = call.proceed()
    if trace := _trace_being_looked_up():
        conditions = _parse_conditions(call["self"].guards_expr)
        if _FLOATS in conditions:
            bool(
                compiles.shape_env().evaluate_guards_expression(conditions[_FLOATS], trace.numbers)
            )
        for groups in conditions.get(_OVERLAP, ()):
            sources = ([trace.sources[place] for place in group] for group in groups)
            compiles.input_guards().append(StorageOverlap(*sources))
    return compiled
