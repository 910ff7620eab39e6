"""Inductor's C++ kernels and `cpp_wrapper` libraries, and the probes that it builds before them."""

import time
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kcache_remote import Cache, Call, Entry, Hook, Key, Kind
from kcache_triton.digests import digest
from kcache_triton.launchers import loads

from . import toolchain

CPP_KERNEL = Kind("cpp-kernel")
CPU_PROBE = Kind("cpu-probe")
_CODECACHE = "torch._inductor.codecache"
_FILE = "library.so"

cpp_kernels = Hook("inductor.cpp-kernels", "shares compiled C++ kernels and wrappers")
cpp_kernels.needs("torch._inductor.cpp_builder:get_cpp_compiler")
cpp_kernels.needs("torch._inductor.cpp_builder:CppBuilder.get_target_file_path")
cpp_kernels.needs("torch._inductor.cpu_vec_isa:pick_vec_isa")
cpp_kernels.needs(f"{_CODECACHE}:write_atomic", "path_", "content")
cpu_probes = Hook("inductor.cpu-probes", "shares the results of instruction-set probes")
cpu_probes.needs("torch._inductor.cpp_builder:get_cpp_compiler")


@dataclass
class _Library:
    has_kernels_apart: bool
    key: Key | None = None
    at_hand: bool = False
    build_seconds: float = 0.0


_loading: ContextVar[_Library | None] = ContextVar("loading", default=None)
_unloaded: dict[Path, _Library] = {}
"""By path, the libraries that this host has or builds. Each is shared once it has loaded."""


def _caches_are_disabled() -> bool:
    import torch

    return bool(torch.compiler.config.force_disable_caches)


@cpp_kernels.wraps(f"{_CODECACHE}:CppCodeCache.load_async", "optimized_code", "extra_flags")
def _load(call: Call) -> Any:
    if _caches_are_disabled():
        return call.proceed()
    if any("/" in flag for flag in call["extra_flags"]):
        call.cache.bypass(CPP_KERNEL, "its flags name files that no key covers")
        return call.proceed()
    token = _loading.set(_Library(has_kernels_apart=bool(call["optimized_code"])))
    try:
        return call.proceed()
    finally:
        _loading.reset(token)


@cpp_kernels.wraps(f"{_CODECACHE}:write", "content", "extension", "extra")
def _write_source(call: Call) -> Any:
    """Inductor names a library here, by its source and command line, before it builds anything."""
    if call["extension"] == "main.cpp" and (library := _loading.get()):
        with call.cache.contained("load a C++ kernel"):
            library.key = key = _key(call, library)
            # With the key in its name, a disk that hosts share never lends one another's build.
            name, source_path = call.proceed(extra=call["extra"] + key.digest)
            path = Path(source_path).with_suffix(".so")
            if path.exists() or not _fetch(call.cache, key, path):
                _unloaded.setdefault(path, library)
            library.at_hand = path.exists()
            return name, source_path
    return call.proceed()


def _key(call: Call, library: _Library) -> Key:
    from torch._inductor.cpu_vec_isa import pick_vec_isa

    parts = {"source": digest(call["content"]), "command": toolchain.portable(call["extra"])}
    if library.has_kernels_apart:  # their code is in `extra`, but not their command line
        parts["command"] = f"{digest(parts['command'])} {pick_vec_isa()}"
    return call.cache.key(CPP_KERNEL, parts | toolchain.parts())


def _fetch(cache: Cache, key: Key, path: Path) -> bool:
    from torch._inductor.codecache import write_atomic

    with cache.loading(CPP_KERNEL) as load:
        if entry := cache.get(key):
            write_atomic(str(path), entry.files[_FILE])
            if loads(cache, key, path):
                return True
            load.turned_down = "unusable"
    return False


@cpp_kernels.wraps(f"{_CODECACHE}:_precompile_header")
def _precompile_header(call: Call) -> Any:
    library = _loading.get()
    return None if library and library.at_hand else call.proceed()


@cpp_kernels.wraps(f"{_CODECACHE}:_worker_compile_cpp", "cpp_builders")
def _build(call: Call) -> Any:
    last_step = call["cpp_builders"][-1]
    path, started = Path(last_step.get_target_file_path()), time.monotonic()
    if path.exists():  # a fetched library needs none of the object files it was linked from
        return call.proceed(cpp_builders=[last_step])
    result = call.proceed()
    if library := _unloaded.get(path):
        library.build_seconds = time.monotonic() - started
    return result


@cpp_kernels.wraps(f"{_CODECACHE}:CppCodeCache._load_library", "path")
def _share_once_loaded(call: Call) -> Any:
    loaded, path = call.proceed(), Path(call["path"])
    if (library := _unloaded.pop(path, None)) and library.key:

        def read() -> Entry:
            return Entry({_FILE: path.read_bytes()}, compile_seconds=library.build_seconds)

        with call.cache.contained("store a C++ kernel"):
            if library.at_hand:
                call.cache.offer(library.key, read)
            else:
                call.cache.put(library.key, read())
    return loaded


@cpu_probes.wraps("torch._inductor.cpu_vec_isa:VecISA.check_build", "self", "code")
def _probe(call: Call) -> bool:
    """Only successes are shared: a failure may be this host's bad moment."""
    from torch._inductor.cpp_builder import get_cpp_compiler

    if _caches_are_disabled():
        return bool(call.proceed())
    get_cpp_compiler()  # a host without one gets Inductor's own error
    key = None
    with call.cache.contained("look up an instruction-set probe"):
        isa = call["self"]
        probe = {"source": digest(call["code"]), "isa": f"{isa} {isa._arch_flags}"}
        key = call.cache.key(CPU_PROBE, probe | toolchain.parts())
        if call.cache.get(key):
            return True
    started = time.monotonic()
    works = bool(call.proceed())
    if works and key:
        call.cache.put(key, Entry({}, compile_seconds=time.monotonic() - started))
    return works
