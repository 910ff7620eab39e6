"""The key of a model's artifact: all that is known of its compile before it is traced."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from types import CodeType
from typing import Any

import torch

from kcache_inductor.api import digest_rules, has_compile_time_collectives, surroundings
from kcache_remote import UncertainError, digest
from kcache_traces import state
from kcache_traces.read_set import Frame
from kcache_traces.reads import files
from kcache_traces.reads.digests import Digests
from kcache_traces.reads.objects import PLAIN

from . import identity

_KEYED_WHOLE = {"torch", "vllm", *sys.stdlib_module_names} - {"__main__"}

_kept_passes: list[Any] = []
"""vLLM ends the ranks' shared workspace when the pass that made it is collected."""


@dataclass
class ModelKey:
    """A key's parts, with what is behind them."""

    parts: dict[str, str]
    details: dict[str, dict[str, str]]
    unknown: Mapping[CodeType, str]
    """The changes to PyTorch that have no digest, and so must not run in the compile."""
    gpus: set[torch.device]


def key_of(model: Any, frame: Frame) -> ModelKey:
    """Make the key for a model's first call. Raises `UncertainError`."""
    from torch._inductor import config as inductor_config

    config = model.vllm_config
    options = config.compilation_config.inductor_compile_config
    if has_compile_time_collectives():
        raise UncertainError("ranks exchange messages while they compile it")
    if options.get("freezing", inductor_config.freezing):
        raise UncertainError("its weights are frozen into the compiled code")
    fusions, digests = _agree_on_fusions(config), Digests()
    state.check_no_modes()
    tensors = filter(torch.is_tensor, (*model.parameters(), *frame.locals.values()))
    devices = {each.device for each in tensors}
    gpus = {each for each in devices if each.type == "cuda"}
    patches = state.patches()
    homes = {each: str(each.__globals__.get("__name__")) for each in state.functions_among(patches)}
    steps: dict[str, Iterable[Any]] = {
        "a pass in `inductor_compile_config`": options.values(),
        "what a patch of Dynamo reads": [e for e in homes if not _is_keyed_whole(homes[e])],
    }
    host = surroundings(devices, steps)
    tracing = state.of_process(digests, patches) | dict(state.settings(digests))
    del tracing[state.THREADS]  # which counts with the CPU, where that computes
    parallel = config.parallel_config
    details = {
        "model": {
            "vLLM's install": identity.install(),
            "the model's tag": str(getattr(model, "_compile_tag", model._compile_prefix)) or "none",
            "vLLM's rank": f"{parallel.rank} of replica {parallel.data_parallel_index}",
            "the set of fusions that could be set up": fusions,
            "the release of kcache": state.digest_of_check("kcache_vllm"),
            "the code of `forward`": digests.of_function(model.forward.__func__),
            **{f"the argument `{n}`": _outline(each, digests) for n, each in frame.locals.items()},
            **dict(_files_of_classes(model)),
            **dict(_outside_implementations()),
        },
        "config": {f"the config's {n}": each for n, each in identity.settings(config).items()},
        "variables": identity.variables(),
        "host": host.values | tracing,
    }
    parts = {
        f"{name} details": digest(repr(sorted(each.items()))) for name, each in details.items()
    }
    parts["model"] = f"{type(model).__module__}.{type(model).__qualname__}"
    return ModelKey(parts, details, host.unknown, gpus)


def _outline(value: Any, digests: Digests) -> str:
    """Outline an argument. This only keeps a key's variants few: the read set is what counts."""
    if type(value) is torch.Tensor:
        return f"{value.dtype} {list(value.shape)} on {value.device}"
    return state.shown(value, digests) if type(value) in PLAIN else type(value).__name__


def _agree_on_fusions(config: Any) -> str:
    """Set up the passes that need all ranks, and tell which of them work here.

    Fusing all-reduces begins with a collective. A rank that hits or waits would otherwise leave
    one that compiles waiting in it for ever. The compile finds the workspace made, and runs none.
    """
    from vllm.compilation.backends import VllmBackend

    has_ranks = config.parallel_config.world_size > 1
    if not (has_ranks and config.compilation_config.pass_config.fuse_allreduce_rms):
        return "none"
    (backend := VllmBackend(config)).configure_post_pass()
    _kept_passes.append(passes := backend.pass_manager.passes)
    is_off = {type(each).__name__: getattr(each, "disabled", False) for each in passes}
    if any(is_off[type(each).__name__] and hasattr(each, "max_token_num") for each in passes):
        raise UncertainError("its ranks could not make their workspace, and will try again")
    return digest(repr(is_off))


def _files_of_classes(model: Any) -> Iterator[tuple[str, str]]:
    """Yield a subject and a digest for each outside file that has a class of the model's."""
    classes = {base for kind in set(map(type, model.modules())) for base in kind.__mro__}
    for name in sorted({each.__module__ for each in classes} & sys.modules.keys()):
        if not _is_keyed_whole(name):
            scope = vars(sys.modules[name])
            yield f"the source of the module `{name}`", files.digest_of_scope(scope)


def _outside_implementations() -> Iterable[tuple[str, str]]:
    """A subject and a digest for each implementation that a plugin gave one of vLLM's IR ops."""
    from vllm.ir.op import IrOp

    return (
        (f"the {provider} implementation of `{name}`", digest_rules(each.impl_fn)[0])
        for name, op in IrOp.registry.items()
        for provider, each in op.impls.items()
        if not _is_keyed_whole(each.impl_fn.__module__)
    )


def _is_keyed_whole(module: str) -> bool:
    """Whether a module belongs to a package whose release or install is in every key."""
    return module.partition(".")[0] in _KEYED_WHOLE
