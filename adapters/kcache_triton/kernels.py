"""Each compiled kernel as one entry: its binary, its metadata and its IRs travel together."""

import json
import sys
import time
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from kcache_remote import Cache, Call, Entry, Hook, Key, Kind, UncertainError

KERNEL = Kind("triton-kernel")
_PRIVATE_MARK = "kcache-private"

_doubt: ContextVar[str | None] = ContextVar("doubt", default=None)

kernels = Hook("triton.kernels", "shares compiled Triton kernels")
kernels.needs("triton.runtime.cache:CacheManager.get_group", "filename")
kernels.needs("triton.runtime.cache:CacheManager.put_group", "filename", "group")
kernels.needs("triton.knobs:compilation.always_compile")
kernels.needs("triton.knobs:compilation.override")
kernels.needs("triton.knobs:compilation.store_binary_only")


@kernels.wraps("triton.runtime.cache:get_cache_key", "src")
def _complete_key(call: Call) -> str:
    """Triton's key misses constants that are reached through a module or an object."""
    key: str = call.proceed()
    _doubt.set("its key could not be completed")
    with call.cache.contained("complete a Triton kernel's key"):
        try:
            key += _surroundings(call["src"])
            _doubt.set(None)
        except UncertainError as doubt:
            _doubt.set(str(doubt))
    return key


def _surroundings(source: Any) -> str:
    from .fingerprint import TritonFingerprint

    if not hasattr(source, "fn"):  # built from an IR file, all of which Triton hashes
        return ""
    fingerprint = TritonFingerprint()
    constants = tuple(sorted(source.constants.items()))
    return fingerprint.digest((fingerprint.surroundings(source.fn), constants))


@kernels.wraps("triton.runtime.cache:get_cache_manager", "key")
def _shared_manager(call: Call) -> Any:
    return SharedManager(call.cache, call["key"], call.proceed())


class SharedManager:
    """Goes around Triton's own manager, so the files on disk lie where Inductor expects them."""

    def __init__(self, cache: Cache, triton_key: str, disk: Any) -> None:
        self._cache = cache
        self._triton_key = triton_key
        self._disk = disk
        self._started = time.monotonic()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._disk, name)

    def get_group(self, filename: str) -> dict[str, str] | None:
        group: dict[str, str] | None = self._disk.get_group(filename)
        if reason := _bypass_reason():
            self._cache.bypass(KERNEL, reason)
        elif not group or filename not in group:
            group = self._fetch(filename) or group
        elif self._disk.get_file(_PRIVATE_MARK) is None and _has_binary(group):
            self._cache.offer(self._key(), lambda: _read(group or {}, 0.0))
        self._started = time.monotonic()
        return group

    def put_group(self, filename: str, group: dict[str, str]) -> Any:
        if _is_overridden(group[filename]):
            self._disk.put(b"", _PRIVATE_MARK)  # nor may a later run offer it
        elif not _bypass_reason():
            with self._cache.contained("store a Triton kernel"):
                self._cache.put(self._key(), _read(group, time.monotonic() - self._started))
        return self._disk.put_group(filename, group)

    def _fetch(self, filename: str) -> dict[str, str] | None:
        with self._cache.contained("load a Triton kernel"), self._cache.loading(KERNEL):
            if entry := self._cache.get(self._key()):
                group = {name: self._disk.put(data, name) for name, data in entry.files.items()}
                self._disk.put_group(filename, group)
                return group
        return None

    def _key(self) -> Key:
        from triton import knobs

        files = "binary" if knobs.compilation.store_binary_only else "all"
        return self._cache.key(KERNEL, {"triton": self._triton_key, "files": files})


def _read(group: dict[str, str], seconds: float) -> Entry:
    files = {name: Path(path).read_bytes() for name, path in group.items()}
    return Entry(files, compile_seconds=seconds)


def _has_binary(group: dict[str, str]) -> bool:
    """Triton 3.6 returns what is left of a group that was partly deleted."""
    return any(name.endswith((".cubin", ".hsaco", ".spv", ".zebin", ".so")) for name in group)


def _is_overridden(metadata_path: str) -> bool:
    """Whether hand-edited IR went in, which Triton's key does not cover."""
    from triton import knobs

    metadata = json.loads(Path(metadata_path).read_bytes())
    return bool(knobs.compilation.override or metadata.get("ir_override"))


def _bypass_reason() -> str | None:
    from triton import knobs

    if knobs.compilation.always_compile:
        return "TRITON_ALWAYS_COMPILE is set"
    if knobs.compilation.override:
        return "TRITON_KERNEL_OVERRIDE is set"
    torch = sys.modules.get("torch")
    if torch is not None and torch.compiler.config.force_disable_caches:
        return "caches are disabled"
    return _doubt.get()
