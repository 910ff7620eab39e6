"""Each compiled kernel as one entry: its binary, its metadata and its IRs travel together."""

import json
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import Any

from kcache_remote import Cache, Call, Entry, Hook, Key, scoped

from .kernel_files import BINARIES, KEY_FILE, entry_of, files_for
from .kernel_keys import Request, kernel_keys, request

kernels = Hook("triton.kernels", "shares compiled Triton kernels", requires=(kernel_keys,))
kernels.needs("triton.runtime.cache:CacheManager.get_group", "filename")
kernels.needs("triton.runtime.cache:CacheManager.put_group", "filename", "group")

_unshared: ContextVar[list[tuple[Key, Entry]] | None] = ContextVar("unshared", default=None)
_are_throwaway: ContextVar[bool] = ContextVar("are_throwaway", default=False)


def throwaway_kernels() -> AbstractContextManager[None]:
    """Neither fetch nor share the kernels built inside the block, such as a random search's."""
    return scoped(_are_throwaway, True)


@contextmanager
def building_anew() -> Iterator[list[tuple[Key, Entry]]]:
    """Take no kernel from a cache inside the block, and list those built but share none."""
    built: list[tuple[Key, Entry]] = []
    with scoped(_unshared, built):
        yield built


@kernels.wraps("triton.runtime.cache:get_cache_manager", "key")
def _shared_manager(call: Call) -> Any:
    """Put a `SharedManager` around Triton's, for the kernel whose key was just derived."""
    disk, wanted = call.proceed(), request.get()
    if wanted is None:  # a helper module, tuning results, or a kernel that is bypassed
        return disk
    request.set(None)
    return disk if _are_throwaway.get() else SharedManager(call.cache, wanted, call["key"], disk)


class SharedManager:
    """A cache manager for one kernel, which fetches it from the fleet and shares it once built.

    It goes around Triton's own manager, so the files on disk lie where Inductor expects them.
    Triton builds between its calls of `get_group` and `put_group`, so this cannot use `memoize`.
    """

    def __init__(self, cache: Cache, wanted: Request, triton_hash: str, disk: Any) -> None:
        self._cache = cache
        self._wanted = wanted
        self._triton_hash = triton_hash
        self._disk = disk
        self._build_started = cache.clock.monotonic()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._disk, name)

    def get_group(self, filename: str) -> dict[str, str] | None:
        """The paths of the kernel's files, from Triton's disk cache or else the fleet."""
        if _unshared.get() is not None:
            return None
        group: dict[str, str] = self._disk.get_group(filename) or {}
        # Triton 3.6 returns what is left of a group that was partly deleted.
        if filename in group and any(name.endswith(BINARIES) for name in group):
            if self._disk.get_file(KEY_FILE):
                self._cache.share(self._wanted.key, lambda: entry_of(group))
            return group
        with self._cache.events.compiling(self._wanted.function):
            fetched = self._cache.load(self._wanted.key, partial(self._write_files, filename))
        self._build_started = self._cache.clock.monotonic()
        return fetched

    def put_group(self, filename: str, group: dict[str, str]) -> Any:
        """Share the kernel that Triton has just built, and record it in Triton's disk cache."""
        cache, key = self._cache, self._wanted.key
        with cache.faults.catch("store a Triton kernel"):
            # Triton's key holds the path of hand-edited IR, but not its text.
            if not json.loads(Path(group[filename]).read_bytes()).get("ir_override"):
                self._disk.put(key.digest, KEY_FILE)
                entry = entry_of(group, cache.clock.monotonic() - self._build_started)
                if (unshared := _unshared.get()) is None:
                    cache.put(key, entry)
                else:
                    unshared.append((key, entry))
        return self._disk.put_group(filename, group)

    def _write_files(self, filename: str, entry: Entry) -> dict[str, str]:
        """Put a fetched kernel in Triton's disk cache, under this host's name for it."""
        stem = filename.removesuffix(".json")
        files = files_for(entry, stem, self._wanted.name, self._triton_hash)
        group = {name: self._disk.put(data, name) for name, data in files.items()}
        self._disk.put(self._wanted.key.digest, KEY_FILE)
        self._disk.put_group(filename, group)
        return group
