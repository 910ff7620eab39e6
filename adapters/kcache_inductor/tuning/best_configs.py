"""Inductor's best configs: one entry for each kernel, and bundled autotune for each graph."""

import json
import os
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from kcache_remote import Cache, Call, Entry, Hook, Key, PerCache, checked_parts
from kcache_triton.api import BINARIES, KERNEL, KEY_FILE

from ..host import traits
from ..kinds import AUTOTUNE, BUNDLED_AUTOTUNE
from ..remote_cache import follows_local, interface, provide

_MODULE = "torch._inductor.runtime.autotune_cache"
BEST_CONFIG_FILE = "best_config.json"

autotune = Hook("inductor.autotune", "shares each kernel's best config", requires=(interface,))
autotune.needs(f"{_MODULE}:AutotuneCache.local_cache AutotuneCache.remote_cache")
autotune.needs("torch._inductor.runtime.runtime_utils:cache_dir")
bundled_autotune = Hook(
    "inductor.bundled-autotune", "shares each graph's best configs", requires=(interface,)
)

unbundled: PerCache[set[str]] = PerCache(set)
"""Triton's hashes of the candidates that their graph's entry does not hold."""


@dataclass(frozen=True)
class RemoteAutotuneCache:
    """Stands in for Inductor's remote cache of best configs, for one list of competing configs."""

    cache: Cache
    configs: str
    """Inductor's digest of its build, Triton's, and the configs that compete."""

    def get(self, key: str) -> Any:
        """The fleet's best config for a kernel, or None."""
        with self.cache.faults.catch("load a best config"):
            entry = self.cache.get(self.key_of(key))
            return entry and json.loads(entry.files[BEST_CONFIG_FILE])
        return None

    def put(self, key: str, value: dict[str, Any]) -> None:
        """Share a kernel's best config."""
        with self.cache.faults.catch("store a best config"):
            self.cache.put(self.key_of(key), _entry(self.cache, value))

    def key_of(self, kernel: str) -> Key:
        """The key of a kernel's best config among these configs."""
        return self.cache.key(AUTOTUNE, checked_parts({"configs": self.configs, "kernel": kernel}))


def _origin() -> dict[str, str]:
    """Notes of the torch build and the GPU, for `kcache ls` and `purge`. Keys hold only digests."""
    import torch

    gpu = {"gpu": traits.gpus([torch.cuda.current_device()])} if torch.cuda.is_initialized() else {}
    return {"torch": traits.torch_build(), **gpu}


def key_of_tuner(tuner: Any) -> Key | None:
    """The key of the best config of a `CachingAutotuner`, if it has anything to tune."""
    tuning = getattr(tuner.save_cache_hook, "__self__", None)
    remote, kernel = getattr(tuning, "remote_cache", None) or (None, "")
    return remote.key_of(kernel) if isinstance(remote, RemoteAutotuneCache) else None


def _entry(cache: Cache, best_config: dict[str, Any]) -> Entry:
    """Make a best config's entry. It links to the winning binary if the graph's entry lacks that.

    Its notes lead `kcache inspect` from the kernel's name to the winning binary's entry.
    """
    from torch._inductor.runtime.runtime_utils import cache_dir

    triton_hash = best_config.get("triton_cache_hash") or ""
    notes = {"name": "", "triton_cache_hash": triton_hash, **_origin()}
    roots = [*Path(cache_dir()).glob("triton/*"), Path(os.environ.get("TRITON_CACHE_DIR", ""))]
    for folder in (root / triton_hash for root in roots if triton_hash):
        with suppress(OSError, StopIteration):
            notes["binary"] = (folder / KEY_FILE).read_text()
            notes["name"] = next(path for path in folder.iterdir() if path.suffix in BINARIES).stem
    seconds = (best_config.get("time_taken_ms") or 0) / 1000
    files = {BEST_CONFIG_FILE: json.dumps(best_config).encode()}
    needs_link = "binary" in notes and (
        best_config.get("found_by_coordesc") or triton_hash in unbundled(cache)
    )
    links = [Key(KERNEL, notes["binary"])] if needs_link else []
    return Entry(files, compile_seconds=seconds, notes=notes, links=links)


provide(autotune, "RemoteAutotuneCache", RemoteAutotuneCache)


@autotune.wraps(f"{_MODULE}:_should_use_remote_autotune_cache", "inductor_meta")
def _switch(call: Call) -> bool:
    """Turn the remote autotune cache on wherever the local one is, unless the user has set it."""
    meta = call["inductor_meta"]
    return follows_local(meta.get("autotune_remote_cache"), meta.get("autotune_local_cache", True))


@autotune.wraps(f"{_MODULE}:AutotuneCache._read", "self")
def _read_fleet_first(call: Call) -> Any:
    """Return the fleet's best config, or else the one on this host's disk, which is then shared."""
    tuning = call["self"]
    remote, kernel = tuning.remote_cache or (None, "")
    if not isinstance(remote, RemoteAutotuneCache):
        return call.proceed()
    if best_config := remote.get(kernel):
        return best_config
    if best_config := call.proceed(self=replace(tuning, remote_cache=None)):
        call.cache.share(remote.key_of(kernel), lambda: _entry(call.cache, best_config))
    return best_config


@dataclass(frozen=True)
class RemoteBundledAutotuneCache:
    """Stands in for Inductor's bundled autotune cache, which holds all of a graph's best configs.

    Inductor writes each member to disk under its name, so each is a file of the entry.
    """

    cache: Cache

    def get(self, key: str) -> Any:
        """A graph's best configs by file name, or None."""
        with self.cache.faults.catch("load a graph's best configs"):
            entry = self.cache.get(self._key_of(key))
            return entry and {name: json.loads(data) for name, data in entry.files.items()}
        return None

    def put(self, key: str, value: dict[str, Any]) -> None:
        """Share a graph's best configs as one entry."""
        with self.cache.faults.catch("store a graph's best configs"):
            files = {name: json.dumps(best_config).encode() for name, best_config in value.items()}
            self.cache.put(self._key_of(key), Entry(files, notes=_origin()))

    def _key_of(self, code: str) -> Key:
        return self.cache.key(
            BUNDLED_AUTOTUNE, checked_parts({"code": code, "torch": traits.torch_build()})
        )


provide(
    bundled_autotune,
    "RemoteBundledAutotuneCache",
    lambda cache, _: RemoteBundledAutotuneCache(cache),
)
bundled_autotune.needs(f"{_MODULE}:AutotuneCacheBundler.end_compile")


@bundled_autotune.wraps(f"{_MODULE}:AutotuneCacheBundler.begin_compile", "inductor_meta", "code")
def _begin_bundle(call: Call) -> Any:
    """Begin bundled autotune for a graph that has Triton kernels, after ending the last graph's.

    It is on unless the user has turned it or the remote autotune cache off.
    """
    meta = call["inductor_meta"]
    wanted = follows_local(
        meta.get("bundled_autotune_remote_cache"), meta.get("autotune_remote_cache") is not False
    )
    # Inductor raises on a host without a Triton backend, and for a graph that begins before the
    # last one has run, as a cached backward graph does.
    has_kernels = "triton_heuristics" in (call["code"] or "")
    if not (wanted and has_kernels and isinstance(meta.get("backend_hash"), str)):
        return None
    call["cls"].end_compile()
    return call.proceed(inductor_meta={**meta, "bundled_autotune_remote_cache": True})
