"""Inductor's C++ kernels and `cpp_wrapper` libraries, and the probes that it builds before them."""

import time
import uuid
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kcache_remote import Cache, Call, Entry, Hook, Key, Kind, UncertainError
from kcache_triton.digests import digest, whole
from kcache_triton.launchers import loads

from .host import headers, toolchain

CPP_KERNEL = Kind("cpp-kernel")
CPU_PROBE = Kind("cpu-probe")
_CODECACHE = "torch._inductor.codecache"
_FILE = "library.so"

cpp_kernels = Hook("inductor.cpp-kernels", "shares compiled C++ kernels and wrappers")
cpp_kernels.needs("torch._inductor.config:cpp")
cpp_kernels.needs("torch._inductor.cpp_builder:get_cpp_compiler")
cpp_kernels.needs("torch._inductor.cpp_builder:CppBuilder.get_target_file_path")
cpp_kernels.needs(f"{_CODECACHE}:write_atomic", "path_", "content")
cpu_probes = Hook("inductor.cpu-probes", "shares the results of instruction-set probes")
cpu_probes.needs("torch._inductor.cpu_vec_isa:VecISA._arch_flags")
cpu_probes.needs("torch._inductor.exc:InvalidCxxCompiler")
cpu_probes.needs("torch._inductor.cpp_builder:get_cpp_compiler")


@dataclass
class _Library:
    kernels_apart: str
    """The code of the kernels, where `cpp_wrapper` builds them apart from the wrapper."""
    commands: list[str] = field(default_factory=list)
    """The wrapper's command line, then the kernels'."""
    key: Key | None = None
    at_hand: bool = False
    build_seconds: float = 0.0


_loading: ContextVar[_Library | None] = ContextVar("loading", default=None)
_unloaded: dict[Path, _Library] = {}
"""By path, the libraries that this host has or builds. Each is shared once it has loaded."""


def _caches_are_disabled() -> bool:
    import torch

    return bool(torch.compiler.config.force_disable_caches)


def _link_flags() -> list[str]:
    from torch._inductor import config

    return list(getattr(config.cpp, "extra_ldflags", ()))


@cpp_kernels.wraps(f"{_CODECACHE}:CppCodeCache.load_async", "optimized_code", "extra_flags")
def _load(call: Call) -> Any:
    if _caches_are_disabled():
        return call.proceed()
    if any("/" in flag for flag in (*call["extra_flags"], *_link_flags())):
        call.cache.bypass(CPP_KERNEL, "its flags name files that no key covers")
        return call.proceed()
    token = _loading.set(_Library(call["optimized_code"] or ""))
    try:
        return call.proceed()
    finally:
        _loading.reset(token)


@cpp_kernels.wraps("torch._inductor.cpu_vec_isa:VecISA.check_build")
def _build_probe(call: Call) -> Any:
    """A process's first load may build these, whose command lines are not the library's."""
    token = _loading.set(None)
    try:
        return call.proceed()
    finally:
        _loading.reset(token)


@cpp_kernels.wraps("torch._inductor.cpp_builder:CppBuilder.get_command_line")
def _note_command(call: Call) -> Any:
    """Inductor asks for the command lines to name the library by, before it names it."""
    command = call.proceed()
    if (library := _loading.get()) and library.key is None:
        library.commands.append(command)
    return command


@cpp_kernels.wraps(f"{_CODECACHE}:write", "content", "extension", "extra", "key")
def _write_source(call: Call) -> Any:
    """Inductor names a library here, before it builds anything."""
    library = _loading.get()
    if library is None or call["extension"] not in ("main.cpp", "optimized.cpp"):
        return call.proceed()
    is_main = call["extension"] == "main.cpp"
    if is_main:
        with call.cache.contained("derive a C++ kernel's key"):
            try:
                library.key = _key(call, library)
            except UncertainError as doubt:
                call.cache.bypass(CPP_KERNEL, str(doubt))
    # With the key in its name, Inductor's own disk cache never lends another build either.
    unique = library.key.digest if library.key else uuid.uuid4().hex
    name, source_path = call.proceed(extra=f"{call['extra']} {call['key']} {unique}", key=None)
    if is_main and library.key:
        with call.cache.contained("load a C++ kernel"):
            path = Path(source_path).with_suffix(".so")
            if path.exists() or not _fetch(call.cache, library.key, path):
                _unloaded.setdefault(path, library)
            library.at_hand = path.exists()
    return name, source_path


def _key(call: Call, library: _Library) -> Key:
    sources = [call["content"], *filter(None, [library.kernels_apart])]
    if len(commands := library.commands[: len(sources)]) < len(sources):
        raise UncertainError("its command line is not known")
    parts = {
        "source": digest("\0".join(sources)),
        "command": toolchain.portable(" ".join((*commands, *_link_flags()))),
        "headers": headers.digest_of(sources, toolchain.include_folders(commands[0])),
    }
    return call.cache.key(CPP_KERNEL, whole(parts | toolchain.parts()))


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
    if _caches_are_disabled() or not _has_compiler():
        return bool(call.proceed())
    key = None
    with call.cache.contained("look up an instruction-set probe"):
        isa = call["self"]
        probe = {"source": digest(call["code"]), "isa": f"{isa} {isa._arch_flags}"}
        key = call.cache.key(CPU_PROBE, whole(probe | toolchain.parts()))
        if call.cache.get(key):
            return True
    started = time.monotonic()
    works = bool(call.proceed())
    if works and key:
        call.cache.put(key, Entry({}, compile_seconds=time.monotonic() - started))
    return works


def _has_compiler() -> bool:
    from torch._inductor.cpp_builder import get_cpp_compiler
    from torch._inductor.exc import InvalidCxxCompiler

    try:
        return bool(get_cpp_compiler())
    except InvalidCxxCompiler:
        return False
