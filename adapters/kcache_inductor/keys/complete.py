"""Completes PyTorch's graph keys.

The completed key is handed back to PyTorch, so that it guards Inductor's disk cache as well.
"""

from __future__ import annotations

import copy
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from kcache_remote import Cache, Call, Key, UncertainError, checked_parts, digest
from kcache_triton.api import kernels_are_overridden

from ..host import traits
from ..kinds import AOT_AUTOGRAD, FX_GRAPH
from . import compiles, own_table
from .capture import explained
from .compiles import Lowering, Trace
from .hook import graph_keys
from .pickles import keying

if TYPE_CHECKING:
    from .survey import Survey

_KINDS = {"f": FX_GRAPH, "a": AOT_AUTOGRAD}
# PyTorch's letter for the kind, our digest, and a tag for the CPU that it was made for.
_COMPLETED = re.compile(r"([fa])([0-9a-f]{64})-(any|[0-9a-f]{8})")

_made: dict[str, Key] = {}
"""By its string, each key that this process has completed, with its parts."""


def shared_key(text: str) -> Key | None:
    """The `Key` behind one of PyTorch's key strings, or None if it is not a completed key."""
    match = _COMPLETED.fullmatch(text)
    return match and (_made.get(text) or Key(_KINDS[match[1]], match[2]))


def suits_this_cpu(text: str) -> bool:
    """Whether a key string was made for this host's CPU or for any, or is not a completed key.

    An AOTAutograd entry names its FX entries by key, so those keys are not derived again.
    """
    match = _COMPLETED.fullmatch(text)
    return match is None or match[3] == "any" or match[3] == _tag(traits.cpu())


@graph_keys.wraps(
    "torch._inductor.codecache:compiled_fx_graph_hash", "gm", "example_inputs", "fx_kwargs"
)
def _fx_key(call: Call) -> Any:
    """Replace PyTorch's FX graph key with the completed one.

    If that is uncertain, bypass the graph and its traces: give a key that nothing matches.
    """
    with keying():
        stock_key, debug_lines = call.proceed(fx_kwargs=own_table.left_out_of(call["fx_kwargs"]))
    current = compiles.lowering.get() or Lowering(())
    with call.cache.events.bypass_on_error(FX_GRAPH, "complete an FX graph's key") as bypass:
        return _complete_fx_key(call, stock_key, current), debug_lines
    current.doubt_traces(bypass.reason)
    return compiles.unmatched_key("f"), debug_lines


def _complete_fx_key(call: Call, stock_key: str, current: Lowering) -> str:
    """Make an FX graph's completed key from PyTorch's. Raises `UncertainError`.

    It also starts to watch the compile for changes to PyTorch that have no digest.
    """
    from torch._inductor.utils import get_donated_idxs

    from . import frozen, inputs
    from .custom_ops import digests
    from .patches import changes

    graph, examples = call["gm"], call["example_inputs"]
    survey = _survey(graph, examples)
    digests.digest_lowered(survey)
    frozen.digest_weights(survey, graph)
    parts = _parts(stock_key, survey, examples)
    if inputs.tells_offsets(graph) or (inputs.share_memory(examples) and inputs.mutates(graph)):
        parts["placement"] = digest(inputs.placement(examples))
    is_backward = call["fx_kwargs"].get("is_backward")
    if is_backward:
        parts["donated"] = digest(str(sorted(get_donated_idxs() or ())))
    outer = compiles.trace.get()
    # With no outside code, nothing can have changed PyTorch since AOTAutograd's key was made.
    is_unchanged = (
        outer and outer.changes and not (outer.changes.has_outside_code or survey.foreign)
    )
    changed = outer.changes if outer and outer.changes and is_unchanged else changes.find()
    state = _state(survey, examples, changed.of_process)
    if is_backward:
        _doubt_traces_if_state_changed(current, state)
    if (table := own_table.among(call["fx_kwargs"])) is not None:
        changed = changes.find(decompositions=table)
        state = _state(survey, examples, changed.of_process | changed.of_call)
    key = _make_key(call.cache, "f", parts, state)
    if compiles.lowering.get():
        current.guards_before = len(getattr(compiles.shape_env(), "guards", ()))
        current.storable = frozen.storable_constants(graph)
        current.watch.start(changed.unknown)
    return key


def _doubt_traces_if_state_changed(current: Lowering, state: _State) -> None:
    """Mark a trace for bypass if a switch or a change to PyTorch differs since its forward pass.

    An AOTAutograd key holds the state at the forward pass, and must also fit the backward graph.
    """
    for trace in current.traces:
        switched = (
            name for name, now in state.process.items() if trace.switches.get(name, now) != now
        )
        changed = trace.changes and trace.changes.of_process.items() ^ state.changes.items()
        if name := next(switched, "") or (changed and min(changed)[0]):
            trace.doubt = trace.doubt or f"{name} changed between the forward and backward passes"


@graph_keys.wraps(
    "torch._functorch._aot_autograd.autograd_cache:autograd_cache_key", "example_inputs", "config"
)
def _aot_key(call: Call) -> Any:
    """Replace PyTorch's AOTAutograd key with the completed one.

    If that is uncertain, bypass the graph: give a key under which nothing is saved.
    """
    config = copy.copy(call["config"])
    vars(config)["precompile_backend_id"] = None  # new in each process, and no part of the code
    with keying():
        stock_key, debug_lines = call.proceed(config=config)
    module = call.get("gm") if call.get("mod") is None else call["mod"]  # `gm` on torch 2.11
    with call.cache.events.bypass_on_error(AOT_AUTOGRAD, "complete an AOTAutograd graph's key"):
        graph, examples = _graph_of(module), call["example_inputs"]
        return complete_aot_key(call.cache, stock_key, graph, examples, config), debug_lines
    with suppress(Exception):
        return _key_of_bypassed(call, _graph_of(module)), debug_lines
    return compiles.unmatched_key("a"), debug_lines


def _graph_of(module: Any) -> Any:
    return module if hasattr(module, "graph") else module.gm


def _key_of_bypassed(call: Call, graph: Any) -> str:
    """A key that tells bypassed graphs apart as PyTorch's own would.

    A library may compile once for graphs with equal keys, as vLLM does for equal layers, so random
    ones would make it compile more than it does without kcache.
    """
    from .survey import POLICY, holds_outside_object, launches_triton, nodes_of

    calls = (n for n in nodes_of(graph) if holds_outside_object(n) and not launches_triton(n))
    if any(calls) or any(POLICY in getattr(each, "meta", ()) for each in graph.modules()):
        return compiles.unmatched_key("a")  # PyTorch has no key for these
    return compiles.unsaved_key(call.proceed()[0])


def complete_aot_key(cache: Cache, stock_key: str, graph: Any, examples: Any, config: Any) -> str:
    """Make an AOTAutograd graph's completed key from PyTorch's. Raises `UncertainError`.

    It also notes on the current trace what the entry's guards will need, and starts to watch the
    compile for changes to PyTorch that have no digest.
    """
    import torch

    from . import inputs
    from .custom_ops import digests
    from .patches import changes

    if not stock_key.startswith("a"):
        raise UncertainError("PyTorch gave it a random key")
    trace, decompositions = compiles.trace.get() or Trace(), config.decompositions or {}
    survey = _survey(graph, examples)
    if survey.foreign or survey.subclasses:
        digests.digest_traced(survey, graph, examples, decompositions)
    digests.digest_constants(survey, graph)
    digests.digest_policies(survey, graph)
    parts = _parts(stock_key, survey, examples)
    steps = {"the back end's own compiler": trace.compilers}
    changed = changes.find(survey.module_classes, decompositions, steps)
    state = _state(survey, examples, changed.of_process | changed.of_call)
    trace.key = _make_key(cache, "a", parts, state)
    if compiles.trace.get():
        trace.changes, trace.switches = changed, state.process
        trace.inputs, trace.sources = examples, config.aot_autograd_arg_pos_to_source or ()
        sizes = [
            each for each in examples if isinstance(each, torch.SymInt) and each.node.has_hint()
        ]
        trace.numbers = inputs.floats(examples) + sizes
        trace.placement = digest(inputs.placement(examples))[:32]
        trace.shares_memory = inputs.share_memory(examples)
        compiles.traces_of_frame().append(trace)
        trace.watch.start(changed.unknown)
    return trace.key


def _survey(graph: Any, examples: Any) -> Survey:
    """Survey a graph and its inputs. Raises `UncertainError` if its kernels may be overridden."""
    from torch.utils._triton import has_triton_package

    from .survey import Survey

    survey = Survey()
    survey.add_graph(graph, examples)
    if survey.gpus and has_triton_package() and kernels_are_overridden():
        raise UncertainError("TRITON_KERNEL_OVERRIDE is set")
    return survey


def _parts(stock_key: str, survey: Survey, examples: Any) -> dict[str, str]:
    """The parts of both kinds of key: PyTorch's key, the host's traits, inputs and custom code."""
    from . import inputs

    parts = {
        "graph": stock_key,
        "python": traits.python(),
        "torch": traits.torch_build(),
        "install": traits.torch_install(),
        "numerics": traits.numerics(),
        "relations": digest(inputs.relations(examples)),
    }
    if survey.computes_on_cpu:
        parts["cpu"] = traits.cpu()
    if survey.gpus:
        parts |= {"gpu": traits.gpus(survey.gpus), "triton": traits.triton_build()}
    if survey.depends_on_rank:
        parts["rank"] = traits.rank()
    if survey.annotations:
        parts["annotations"] = digest(" ".join(survey.annotations))
    return parts | {
        f"code of {name}": digest(" ".join(each)) for name, each in survey.digests.items()
    }


class _State(NamedTuple):
    """The key parts that `kcache explain` shows name by name."""

    process: Mapping[str, str]
    region: Mapping[str, str]
    changes: Mapping[str, str]
    sizes: Mapping[str, str]


def _state(survey: Survey, examples: Any, changes: Mapping[str, str]) -> _State:
    """Read the switches and dynamic sizes, and put them with the given changes to PyTorch."""
    from . import inputs, switches

    process = switches.of_process(on_cpu=survey.computes_on_cpu, on_gpu=bool(survey.gpus))
    sizes = inputs.sizes(examples, compiles.shape_env())
    return _State(process, switches.of_region(), changes, sizes)


def _make_key(cache: Cache, letter: str, parts: dict[str, str], state: _State) -> str:
    """Make the `Key`, keep it for `shared_key`, and return the key string to hand to PyTorch."""
    switches = {**state.process, **state.region}
    spelt_out = {"switches": switches, "changes": state.changes, "sizes": state.sizes}
    parts |= {name: digest(str(sorted(each.items()))) for name, each in spelt_out.items()}
    key = cache.key(_KINDS[letter], checked_parts(parts))
    text = f"{letter}{key.digest}-{_tag(parts['cpu']) if 'cpu' in parts else 'any'}"
    _made[text] = explained(key, spelt_out)
    return text


def _tag(cpu: str) -> str:
    return digest(cpu)[:8]
