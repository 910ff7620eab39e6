"""FX graph and AOTAutograd entries, with one variant for each set of shape guards."""

import base64
import re
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kcache_remote import Cache, Call, Entry, Hook, KcacheError, Key, Kind, MissReason, scoped

from ..keys.complete import shared_key, suits_this_cpu
from ..keys.hook import graph_keys
from ..keys.pickles import stable_pickles
from ..kinds import AOT_AUTOGRAD, FX_GRAPH
from ..lockstep import lockstep, lookup_needs_all_ranks
from ..remote_cache import follows_local, interface, provide
from ..startup import workers
from . import binaries, links, verify
from .debug_texts import debug_texts

_CODECACHE = "torch._inductor.codecache"
_AUTOGRAD_CACHE = "torch._functorch._aot_autograd.autograd_cache"
_FILE = "graph.pickle"

graphs = Hook(
    "inductor.graphs",
    "shares FX graph and AOTAutograd entries",
    requires=(interface, graph_keys, lockstep, debug_texts),
    encloses=["inductor.debug-texts"],
    # So that it sees only complete keys and guards, and no graph that ranks compile together.
    inside=["inductor.graph-keys", "inductor.lockstep"],
)
graphs.needs(f"{_AUTOGRAD_CACHE}:AOTAutogradCache._get_tmp_dir_for_key")
graphs.needs(
    f"{_CODECACHE}:FxGraphCache.get_remote_cache FxGraphCache.iterate_over_candidates get_path"
)
graphs.needs("torch._functorch.config:enable_autograd_cache enable_remote_autograd_cache")
graphs.needs("torch._inductor.config:fx_graph_cache fx_graph_remote_cache")


@dataclass
class _Load:
    """Where the graph of one load attempt came from, and what went wrong with it."""

    is_nested: bool
    """Whether it runs inside another load, as an FX graph's does for an AOTAutograd entry."""
    fetched: tuple[Key, str] | None = None
    """The key and variant of the entry that the cache gave."""
    on_disk: tuple[Key, Any, bytes] | None = None
    """The key, the graph and the pickle that Inductor's own disk cache gave."""
    module: str = ""
    """Inductor's name for the generated code of a fetched FX graph."""
    failure: Exception | str = ""
    is_being_verified: bool = False


_being_saved: ContextVar[tuple[Cache, Any]] = ContextVar("being_saved")
_being_loaded: ContextVar[_Load | None] = ContextVar("being_loaded", default=None)


@dataclass
class RemoteGraphCache:
    """Stands in for PyTorch's remote FX graph and AOTAutograd caches."""

    cache: Cache
    guards_hold: Callable[[str], bool] = lambda guards: True
    fetched: tuple[Key, str] | None = None

    def get(self, key: str) -> dict[str, Any] | None:
        """The variant whose guards hold, in the form that PyTorch expects, or None."""
        shared = shared_key(key)
        if shared is None or (entry := self.cache.get(shared, accept=self.guards_hold)) is None:
            return None
        self.fetched = shared, entry.variant
        milliseconds = int(entry.compile_seconds * 1000)
        return {"data": base64.b64encode(entry.files[_FILE]), "time_taken_ms": milliseconds}

    def put(self, key: str, value: dict[str, Any]) -> None:
        """Share the graph that `_save` is saving, if it has a complete key and is portable."""
        # PyTorch keeps this object, which may so outlive the cache that it was made for.
        cache, graph = _being_saved.get((self.cache, None))
        with cache.faults.catch("store a graph"):
            if graph is not None and (shared := shared_key(key)) and _is_portable(cache, graph):
                pickled = base64.b64decode(value["data"])
                cache.put(shared, _entry(shared, graph, pickled, links.last_compiled.get()))


provide(graphs, "RemoteFxGraphCache", lambda cache, _: RemoteGraphCache(cache))
provide(graphs, "RemoteAOTAutogradCache", lambda cache, _: RemoteGraphCache(cache))


def _is_portable(cache: Cache, graph: Any) -> bool:
    """Whether a graph's code names no file in Inductor's cache. If it names one, count a bypass.

    On a GPU, `cpp_wrapper` code opens its kernels by their paths on this host.
    """
    from torch._inductor.runtime.runtime_utils import cache_dir

    outside_comments = rf"^(?![ \t]*(?:#|//)).*{re.escape(cache_dir())}/"
    code = getattr(graph, "source_code", "")
    if cache_dir() in code and re.search(outside_comments, code, re.MULTILINE):
        cache.events.bypass(FX_GRAPH, "its code names files on this host")
        return False
    return True


def _entry(key: Key, graph: Any, pickled: bytes, needs: Sequence[Key]) -> Entry:
    """Make a graph's entry. It links to `needs`, or for AOTAutograd to its FX graphs."""
    if key.kind is AOT_AUTOGRAD:
        needs = list(filter(None, map(shared_key, links.halves_of(graph))))
    fields = ("_time_taken_ns", "forward_time_taken_ns", "backward_time_taken_ns")
    nanoseconds = sum(getattr(graph, name, None) or 0 for name in fields)
    return Entry({_FILE: pickled}, graph.guards_expr or "", nanoseconds / 1e9, links=needs)


@graphs.wraps("torch._inductor.utils:should_use_remote_fx_graph_cache")
def _fx_switch(call: Call) -> bool:
    """Turn the remote FX graph cache on wherever the local one is, unless the user has set it."""
    from torch._inductor import config

    return follows_local(config.fx_graph_remote_cache, config.fx_graph_cache)


@graphs.wraps(f"{_AUTOGRAD_CACHE}:should_use_remote_autograd_cache")
def _aot_switch(call: Call) -> bool:
    """Turn the remote AOTAutograd cache on with the local one and the remote FX one, unless set."""
    from torch._functorch import config
    from torch._inductor.utils import should_use_remote_fx_graph_cache

    # An AOTAutograd entry only points at FX entries, so it is no use to the fleet without them.
    local = config.enable_autograd_cache and should_use_remote_fx_graph_cache()
    return follows_local(config.enable_remote_autograd_cache, local)


@graphs.wraps(
    f"{_CODECACHE}:GuardedCache.find_guarded_entry",
    "key",
    "local",
    "remote_cache",
    "evaluate_guards",
    "hints",
)
def _find(call: Call) -> Any:
    """Look up the variant whose guards hold, and note in `_Load` where the graph came from.

    A graph for another CPU, and a hit that is chosen for verifying, are given as misses.
    """
    key, load = shared_key(call["key"]), _being_loaded.get() or _Load(is_nested=True)
    is_suited = False
    with call.cache.faults.catch("compare a graph's CPU with this host's"):
        is_suited = suits_this_cpu(call["key"])
    if not is_suited:
        return call.proceed(local=False, remote_cache=None)
    if key is None or not isinstance(call["remote_cache"], RemoteGraphCache):
        return call.proceed()

    def guards_hold(guards: str) -> bool:
        return not guards or bool(call["evaluate_guards"](guards, call["hints"]))

    remote = RemoteGraphCache(call.cache, guards_hold)
    graph, pickled, info = call.proceed(remote_cache=remote)
    load.fetched = remote.fetched
    if graph is None:
        load.failure = "it does not unpickle" if remote.fetched else ""
        return graph, pickled, info
    if remote.fetched:
        load.module = graph.cache_key if key.kind is FX_GRAPH else ""
        binaries.note_fetched(call.cache, key, graph)
    elif _is_portable(call.cache, graph):
        load.on_disk = key, graph, pickled
    # FX entries that are loaded for an AOTAutograd entry are verified when that one is.
    if not load.is_nested and verify.hold_for_verifying(call.cache, call["key"], key, graph):
        load.is_being_verified = True
        return call.proceed(local=False, remote_cache=None)
    return graph, pickled, info


@graphs.wraps(f"{_CODECACHE}:FxGraphCache.load_with_key")
def _load_fx(call: Call) -> Any:
    """Load an FX graph with `load_through`."""
    return load_through(call, FX_GRAPH)


@graphs.wraps(f"{_AUTOGRAD_CACHE}:AOTAutogradCache.try_load")
def _load_aot(call: Call) -> Any:
    """Load an AOTAutograd entry with `load_through`."""
    return load_through(call, AOT_AUTOGRAD)


def load_through(call: Call, kind: Kind) -> Any:
    """Run PyTorch's load of a graph, and share the graph if it came from Inductor's disk cache.

    A fetched entry that does not load is rejected, and the lookup is repeated unless the ranks vote
    on it. A miss starts the compile workers.
    """
    load = _Load(is_nested=_being_loaded.get() is not None)
    with call.cache.events.loading(kind) as hit, links.gathering(call.cache) as needs:
        result = _attempt(call, load)
        has_missed = (result[0] if isinstance(result, tuple) else result) is None
        if load.on_disk:
            key, graph, pickled = load.on_disk
            variant = graph.guards_expr or ""
            call.cache.share(key, lambda: _entry(key, graph, pickled, needs), variant=variant)
        if has_missed:
            hit.miss_reason = (
                MissReason.BEING_VERIFIED if load.is_being_verified else MissReason.UNUSABLE
            )
    if load.fetched and load.failure:
        call.cache.reject(load.fetched[0], load.failure, variant=load.fetched[1])
        _remove_module(load.module)
        if kind is FX_GRAPH or not lookup_needs_all_ranks():
            return load_through(call, kind)
    if has_missed and not load.is_nested:
        workers.start()
    call.cache.faults.raise_if_strict()
    return result


def _remove_module(name: str) -> None:
    """Delete a rejected entry's generated code, which a fresh compile would otherwise reuse."""
    from torch._inductor.codecache import get_path

    if name:
        Path(get_path(name, "py")[2]).unlink(missing_ok=True)


def _attempt(call: Call, load: _Load) -> Any:
    """Call PyTorch's load once, without workers. A fetched entry's error is noted as a miss."""
    try:
        with scoped(_being_loaded, load), workers.loading_in_process():
            return call.proceed()
    except Exception as error:
        is_repeatable = load.is_nested or not lookup_needs_all_ranks()
        if isinstance(error, KcacheError) or not (load.fetched and is_repeatable):
            raise
        load.failure = error  # if the fault is not the entry's, a fresh compile raises it again
        return None


@graphs.wraps(f"{_CODECACHE}:FxGraphCache._save_graph", "key", "compiled_graph")
def _save_fx(call: Call) -> Any:
    """Save an FX graph through `_save`."""
    return _save(call, call["compiled_graph"])


@graphs.wraps(f"{_AUTOGRAD_CACHE}:AOTAutogradCache.save", "key", "entry")
def _save_aot(call: Call) -> Any:
    """Save an AOTAutograd entry through `_save`."""
    return _save(call, call["entry"])


def _save(call: Call, graph: Any) -> Any:
    """Run PyTorch's save with stable pickles, and hand the graph to `RemoteGraphCache.put`.

    `put` needs the graph's guards, which the remote interface does not pass on. A graph that equals
    the hit being verified is not stored again.
    """
    is_stored = verify.is_confirmed(call.cache, call["key"], graph)
    with scoped(_being_saved, (call.cache, None if is_stored else graph)), stable_pickles():
        result = call.proceed()
    call.cache.faults.raise_if_strict()
    return result


@graphs.wraps("torch._utils_internal:log_cache_bypass", "args")
def _count_bypass(call: Call) -> Any:
    """Count a bypass that PyTorch logs. While a fetched entry loads, note a failure instead."""
    if len(call["args"]) == 2:
        source, reason = call["args"]
        if (load := _being_loaded.get()) and load.fetched:
            load.failure = _headline(reason)  # AOTAutograd calls an error in loading a bypass
        else:
            kind = FX_GRAPH if source == "bypass_fx_graph" else AOT_AUTOGRAD
            call.cache.events.bypass(kind, _headline(reason))
    return call.proceed()


def _headline(reason: str) -> str:
    """A reason's first line without addresses, so that equal reasons count together."""
    return re.sub(r" at 0x[0-9a-f]+", "", reason.partition("\n")[0]).strip()[:160] or "unspecified"
