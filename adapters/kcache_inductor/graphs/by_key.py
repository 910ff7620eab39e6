"""Loads an AOTAutograd entry by its key, for a caller that has neither graph nor example inputs."""

import inspect
from collections.abc import Callable
from typing import Any

from kcache_remote import Cache, Call, Hook

from ..kinds import AOT_AUTOGRAD
from ..lockstep import has_compile_time_collectives, lookup_needs_all_ranks
from . import entries
from .links import DEFERRED, halves_of

by_key = Hook("inductor.by-key", "loads graphs for restored frames", requires=(entries.graphs,))
by_key.needs("torch._functorch._aot_autograd.autograd_cache:AOTAutogradCache._lookup")
by_key.needs("torch._functorch._aot_autograd.autograd_cache:FXGraphCacheMiss")
by_key.needs("torch._guards:tracing")
by_key.needs("torch._inductor.config:triton.cudagraphs")
by_key.needs("torch._inductor.cudagraph_utils:BoxedDeviceIndex")
by_key.needs("torch._inductor.utils:BoxedBool")
by_key.needs("torch._subclasses:FakeTensorMode")


def why_graphs_do_not_load() -> str:
    """The setting that keeps `load_graph` from being used, or an empty text."""
    from torch._functorch._aot_autograd.autograd_cache import should_use_remote_autograd_cache
    from torch._inductor import config

    if has_compile_time_collectives() or lookup_needs_all_ranks():
        return "ranks exchange messages while they compile it"
    if getattr(config, "cudagraph_policy", None) is not None:
        return "a policy for CUDA graphs needs example inputs"
    return "" if should_use_remote_autograd_cache() else "the AOTAutograd cache is off"


def is_whole(entry: Any) -> bool:
    """Whether an AOTAutograd entry can run without a compile: it has no uncompiled backward."""
    return DEFERRED not in halves_of(entry)


def load_graph(cache: Cache, key: str, region: str | None = None) -> Callable[..., Any] | None:
    """Load the entry that has PyTorch's key string, as a function of a list. None if it misses.

    The caller vouches for all that the key and the guards stand for, and has PyTorch's
    `evaluate_guards` choose the variant. `region` is the `name` that `torch.compile` was given.
    """
    import torch
    from torch._functorch._aot_autograd.autograd_cache import AOTAutogradCache, FXGraphCacheMiss
    from torch._guards import TracingContext, tracing
    from torch._inductor import config
    from torch._inductor.cudagraph_utils import BoxedDeviceIndex
    from torch._inductor.utils import BoxedBool
    from torch.fx.experimental.symbolic_shapes import ShapeEnv

    def load() -> Any:
        if (found := AOTAutogradCache._lookup(key, True, True, [], {}, None)) is None:
            return None
        options = {
            "cudagraphs": BoxedBool(config.triton.cudagraphs),
            "boxed_forward_device_index": BoxedDeviceIndex(None),
            "compile_region_name": region,
        }
        entry = found[0]
        try:
            is_loadable = is_whole(entry)
            return is_loadable and entry.wrap_post_compile([], entry.sanitized_aot_config, options)
        except FXGraphCacheMiss:
            return None

    with tracing(TracingContext(torch._subclasses.FakeTensorMode(shape_env=ShapeEnv()))):
        call = Call(cache, load, inspect.signature(load).bind())
        return entries.load_through(call, AOT_AUTOGRAD) or None
