"""Each compiled kernel as one entry: its binary, its metadata and its IRs travel together."""

import json
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from kcache_remote import Cache, Call, Entry, Hook, Key

from .kernel_files import entry_of, files_for
from .kernel_keys import KERNEL, Request, kernel_keys, request

KEY_FILE = "kcache-key"
"""In a kernel's folder, the digest of its entry. A folder without one is never shared."""
BINARIES = (".cubin", ".hsaco", ".spv", ".zebin", ".so")

kernels = Hook("triton.kernels", "shares compiled Triton kernels", requires=(kernel_keys,))
kernels.needs("triton.runtime.cache:CacheManager.get_group", "filename")
kernels.needs("triton.runtime.cache:CacheManager.put_group", "filename", "group")
kernels.needs("triton.knobs:compilation.always_compile")
kernels.needs("triton.knobs:compilation.override")

_held_back: ContextVar[list[tuple[Key, Entry]] | None] = ContextVar("held_back", default=None)


@contextmanager
def building_anew() -> Iterator[list[tuple[Key, Entry]]]:
    """Inside, no kernel comes from a cache, and those that are built are listed but not shared."""
    built: list[tuple[Key, Entry]] = []
    token = _held_back.set(built)
    try:
        yield built
    finally:
        _held_back.reset(token)


@kernels.wraps("triton.runtime.cache:get_cache_manager", "key")
def _shared_manager(call: Call) -> Any:
    disk, wanted = call.proceed(), request.get()
    if wanted is None:  # not a kernel, but a helper module or tuning results
        return disk
    request.set(None)
    if (reason := switched_off()) or wanted.key is None:
        with _named(call.cache, wanted):
            call.cache.bypass(KERNEL, reason or wanted.doubt)
        return disk
    return SharedManager(call.cache, wanted.key, wanted, call["key"], disk)


def _named(cache: Cache, wanted: Request) -> AbstractContextManager[None]:
    return cache.compiling(wanted.function) if wanted.function else nullcontext()


class SharedManager:
    """Goes around Triton's own manager, so the files on disk lie where Inductor expects them."""

    def __init__(
        self, cache: Cache, key: Key, wanted: Request, triton_hash: str, disk: Any
    ) -> None:
        self._cache = cache
        self._key = key
        self._wanted = wanted
        self._triton_hash = triton_hash
        self._disk = disk
        self._started = time.monotonic()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._disk, name)

    def get_group(self, filename: str) -> dict[str, str] | None:
        if _held_back.get() is not None:
            return None
        group: dict[str, str] = self._disk.get_group(filename) or {}
        # Triton 3.6 returns what is left of a group that was partly deleted.
        if filename not in group or not any(name.endswith(BINARIES) for name in group):
            with _named(self._cache, self._wanted):
                return self._fetch(filename)
        if self._disk.get_file(KEY_FILE):
            self._cache.offer(self._key, lambda: entry_of(group))
        return group

    def put_group(self, filename: str, group: dict[str, str]) -> Any:
        with self._cache.contained("store a Triton kernel"):
            # Triton's key holds the path of hand-edited IR, but not its text.
            if not json.loads(Path(group[filename]).read_bytes()).get("ir_override"):
                self._disk.put(self._key.digest, KEY_FILE)
                entry = entry_of(group, time.monotonic() - self._started)
                if (held_back := _held_back.get()) is None:
                    self._cache.put(self._key, entry)
                else:
                    held_back.append((self._key, entry))
        return self._disk.put_group(filename, group)

    def _fetch(self, filename: str) -> dict[str, str] | None:
        with self._cache.contained("load a Triton kernel"), self._cache.loading(KERNEL):
            if entry := self._cache.get(self._key):
                files = files_for(
                    entry, filename.removesuffix(".json"), self._wanted.name, self._triton_hash
                )
                group = {name: self._disk.put(data, name) for name, data in files.items()}
                self._disk.put(self._key.digest, KEY_FILE)
                self._disk.put_group(filename, group)
                return group
        self._started = time.monotonic()
        return None


def switched_off() -> str | None:
    from triton import knobs

    if knobs.compilation.always_compile:
        return "TRITON_ALWAYS_COMPILE is set"
    if knobs.compilation.override:
        return "TRITON_KERNEL_OVERRIDE is set"
    torch = sys.modules.get("torch")
    if torch is not None and torch.compiler.config.force_disable_caches:
        return "caches are disabled"
    return None
