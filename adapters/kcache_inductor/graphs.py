"""FX graph and AOTAutograd entries, with one variant for each set of shape guards."""

import base64
import re
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from kcache_remote import Cache, Call, Entry, Hook, Kind

from . import verify
from .graph_keys import AOT_AUTOGRAD, FX_GRAPH, graph_keys, shared_key, suits_this_cpu
from .interface import follows_local, interface, provide
from .pickles import stable_pickles

_CODECACHE = "torch._inductor.codecache"
_AUTOGRAD_CACHE = "torch._functorch._aot_autograd.autograd_cache"
_FILE = "graph.pickle"

graphs = Hook(
    "inductor.graphs", "shares FX graph and AOTAutograd entries", requires=(interface, graph_keys)
)

_being_saved: ContextVar[Any] = ContextVar("being_saved")
_loads: ContextVar[tuple[Any, ...]] = ContextVar("loads", default=())


@dataclass(frozen=True)
class RemoteGraphCache:
    cache: Cache
    guards_hold: Callable[[str], bool] = lambda guards: True

    def get(self, key: str) -> dict[str, Any] | None:
        shared = shared_key(key)
        if shared is None or (entry := self.cache.get(shared, accept=self.guards_hold)) is None:
            return None
        milliseconds = int(entry.compile_seconds * 1000)
        return {"data": base64.b64encode(entry.files[_FILE]), "time_taken_ms": milliseconds}

    def put(self, key: str, value: dict[str, Any]) -> None:
        graph = _being_saved.get(None)
        if graph is not None and (shared := shared_key(key)) and _is_portable(self.cache, graph):
            self.cache.put(shared, _entry(graph, base64.b64decode(value["data"])))


provide(graphs, "RemoteFxGraphCache", lambda cache, _: RemoteGraphCache(cache))
provide(graphs, "RemoteAOTAutogradCache", lambda cache, _: RemoteGraphCache(cache))


def _is_portable(cache: Cache, graph: Any) -> bool:
    """On a GPU, `cpp_wrapper` code opens its kernels by their paths on this host."""
    from torch._inductor.runtime.runtime_utils import cache_dir

    outside_comments = rf"^(?![ \t]*(?:#|//)).*{re.escape(cache_dir())}/"
    code = getattr(graph, "source_code", "")
    if cache_dir() in code and re.search(outside_comments, code, re.MULTILINE):
        cache.bypass(FX_GRAPH, "its code names files on this host")
        return False
    return True


def _entry(graph: Any, pickled: bytes) -> Entry:
    fields = ("_time_taken_ns", "forward_time_taken_ns", "backward_time_taken_ns")
    nanoseconds = sum(getattr(graph, name, None) or 0 for name in fields)
    return Entry({_FILE: pickled}, graph.guards_expr or "", nanoseconds / 1e9)


@graphs.wraps("torch._inductor.utils:should_use_remote_fx_graph_cache")
def _fx_switch(call: Call) -> bool:
    from torch._inductor import config

    return follows_local(config.fx_graph_remote_cache, config.fx_graph_cache)


@graphs.wraps(f"{_AUTOGRAD_CACHE}:should_use_remote_autograd_cache")
def _aot_switch(call: Call) -> bool:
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
    """Ask for the variant whose guards hold, and offer the fleet what Inductor's disk had."""
    remote, key, asked = call["remote_cache"], shared_key(call["key"]), []
    if not suits_this_cpu(call["key"]):
        return call.proceed(local=False, remote_cache=None)
    if key is None or not isinstance(remote, RemoteGraphCache):
        return call.proceed()

    def guards_hold(guards: str) -> bool:
        asked.append(guards)
        return not guards or bool(call["evaluate_guards"](guards, call["hints"]))

    graph, pickled, info = call.proceed(remote_cache=RemoteGraphCache(call.cache, guards_hold))
    if graph is not None and not asked and _is_portable(call.cache, graph):
        call.cache.offer(key, lambda: _entry(graph, pickled), variant=graph.guards_expr or "")
    # FX entries that are loaded for an AOTAutograd entry are verified when that one is.
    loads = _loads.get()
    if (
        graph is not None
        and len(loads) == 1
        and verify.withhold(call.cache, call["key"], key, graph)
    ):
        loads[0].turned_down = "being-verified"
        return call.proceed(local=False, remote_cache=None)
    return graph, pickled, info


@graphs.wraps(f"{_CODECACHE}:FxGraphCache.load_with_key")
def _load_fx(call: Call) -> Any:
    return _load(call, FX_GRAPH)


@graphs.wraps(f"{_AUTOGRAD_CACHE}:AOTAutogradCache.try_load")
def _load_aot(call: Call) -> Any:
    return _load(call, AOT_AUTOGRAD)


def _load(call: Call, kind: Kind) -> Any:
    with call.cache.loading(kind) as load:
        token = _loads.set((*_loads.get(), load))
        try:
            result = call.proceed()
        finally:
            _loads.reset(token)
        if (result[0] if isinstance(result, tuple) else result) is None:
            load.turned_down = load.turned_down or "unusable"
    call.cache.raise_if_strict()
    return result


@graphs.wraps(f"{_CODECACHE}:FxGraphCache._save_graph", "key", "compiled_graph")
def _save_fx(call: Call) -> Any:
    return _save(call, call["compiled_graph"])


@graphs.wraps(f"{_AUTOGRAD_CACHE}:AOTAutogradCache.save", "key", "entry")
def _save_aot(call: Call) -> Any:
    return _save(call, call["entry"])


def _save(call: Call, graph: Any) -> Any:
    """Let `put` see the graph's guards, which the remote interface does not pass on."""
    token = _being_saved.set(None if verify.is_confirmed(call.cache, call["key"], graph) else graph)
    try:
        with stable_pickles():
            result = call.proceed()
    finally:
        _being_saved.reset(token)
    call.cache.raise_if_strict()
    return result


@graphs.wraps("torch._utils_internal:log_cache_bypass", "args")
def _count_bypass(call: Call) -> Any:
    if len(call["args"]) == 2:
        source, reason = call["args"]
        kind = FX_GRAPH if source == "bypass_fx_graph" else AOT_AUTOGRAD
        call.cache.bypass(kind, _headline(reason))
    return call.proceed()


def _headline(reason: str) -> str:
    """The first line without addresses, so that equal reasons count together."""
    return re.sub(r" at 0x[0-9a-f]+", "", reason.partition("\n")[0]).strip()[:160] or "unspecified"
