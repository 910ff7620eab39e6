"""Inductor's C++ kernels and `cpp_wrapper` libraries, and the probes that it builds before them."""

import ctypes
import uuid
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from kcache_remote import (
    Call,
    Entry,
    Hook,
    Key,
    PerCache,
    UncertainError,
    checked_parts,
    digest,
    scoped,
)
from kcache_triton.api import caches_are_disabled

from .graphs.leases import may_wait_for_others
from .host import toolchain
from .kinds import CPP_KERNEL, CPU_PROBE

_CODECACHE = "torch._inductor.codecache"
_FILE = "library.so"

cpp_kernels = Hook("inductor.cpp-kernels", "shares compiled C++ kernels and wrappers")
cpp_kernels.needs("torch._inductor.config:cpp")
cpp_kernels.needs("torch._inductor.cpp_builder:get_cpp_compiler")
cpp_kernels.needs("torch._inductor.cpp_builder:CppBuilder.get_target_file_path")
cpp_kernels.needs(f"{_CODECACHE}:write_atomic", "path_", "content")
cpu_probes = Hook(
    "inductor.cpu-probes",
    "shares the results of instruction-set probes",
    encloses=["inductor.cpp-kernels"],
)
cpu_probes.needs("torch._inductor.cpu_vec_isa:VecISA._arch_flags")
cpu_probes.needs("torch._inductor.exc:InvalidCxxCompiler")
cpu_probes.needs("torch._inductor.cpp_builder:get_cpp_compiler")


@dataclass
class _Library:
    """What is known of one C++ library, from the call that asks for it until it has loaded."""

    kernel_code: str
    """The code of the kernels, where `cpp_wrapper` builds them apart from the wrapper."""
    commands: list[str] = field(default_factory=list)
    """The wrapper's command line, then the kernels'."""
    key: Key | None = None
    is_on_disk: bool = False
    """Whether it needs no build, since it was fetched or in Inductor's disk cache."""
    build_seconds: float = 0.0


_loading: ContextVar[_Library | None] = ContextVar("loading", default=None)
"""The library that this thread's `load_async` is working on."""
_unloaded: PerCache[dict[Path, _Library]] = PerCache(dict)
"""By path, the libraries that this host has or builds. Each is shared once it has loaded."""


def _link_flags() -> list[str]:
    from torch._inductor import config

    return list(getattr(config.cpp, "extra_ldflags", ()))


@cpp_kernels.wraps(f"{_CODECACHE}:CppCodeCache.load_async", "optimized_code", "extra_flags")
def _load(call: Call) -> Any:
    """Mark the C++ library that Inductor is about to build as one to cache, in `_loading`.

    If a flag names a path, it is built unshared and counted as a bypass.
    """
    if caches_are_disabled():
        return call.proceed()
    if any("/" in flag for flag in (*call["extra_flags"], *_link_flags())):
        call.cache.events.bypass(CPP_KERNEL, "its flags name files that no key covers")
        return call.proceed()
    with scoped(_loading, _Library(call["optimized_code"] or "")):
        return call.proceed()


@cpp_kernels.wraps("torch._inductor.cpu_vec_isa:VecISA.check_build")
def _build_probe(call: Call) -> Any:
    """Clear `_loading` while a probe is built, so its command line stays out of a library's key.

    A process's first load of a library may build the probes.
    """
    with scoped(_loading, None):
        return call.proceed()


@cpp_kernels.wraps("torch._inductor.cpp_builder:CppBuilder.get_command_line")
def _note_command(call: Call) -> Any:
    """Record a command line for the key of the library that is being loaded.

    Inductor asks for the command lines before it names the library, since it names it by them.
    """
    command = call.proceed()
    if (library := _loading.get()) and library.key is None:
        library.commands.append(command)
    return command


@cpp_kernels.wraps(f"{_CODECACHE}:write", "content", "extension", "extra", "key")
def _write_source(call: Call) -> Any:
    """Write a library's source under a name that covers its key, and fetch the library if need be.

    Inductor names a library by this call, before it builds anything.
    """
    library = _loading.get()
    if library is None or call["extension"] not in ("main.cpp", "optimized.cpp"):
        return call.proceed()
    is_main = call["extension"] == "main.cpp"
    if is_main:
        with call.cache.events.bypass_on_error(CPP_KERNEL, "derive a C++ kernel's key"):
            library.key = _key(call, library)
    # With the key in its name, Inductor's own disk cache never serves another build either.
    unique = library.key.digest if library.key else uuid.uuid4().hex
    name, source_path = call.proceed(extra=f"{call['extra']} {call['key']} {unique}", key=None)
    if is_main and library.key:
        path = Path(source_path).with_suffix(".so")
        if path.exists() or not call.cache.load(library.key, partial(_write_library, path)):
            _unloaded(call.cache).setdefault(path, library)
        library.is_on_disk = path.exists()
    return name, source_path


def _key(call: Call, library: _Library) -> Key:
    """The key of a library: its sources, command lines, headers and toolchain."""
    sources = [call["content"], *filter(None, [library.kernel_code])]
    if len(commands := library.commands[: len(sources)]) < len(sources):
        raise UncertainError("its command line is not known")
    parts = {
        "source": digest("\0".join(sources)),
        "command": toolchain.portable(" ".join((*commands, *_link_flags()))),
        "headers": toolchain.headers_digest(sources, commands[0]),
    }
    return call.cache.key(CPP_KERNEL, checked_parts(parts | toolchain.parts()))


def _write_library(path: Path, entry: Entry) -> bool:
    """Write a fetched library to `path`. Raises `OSError` if the dynamic linker refuses it."""
    from torch._inductor.codecache import write_atomic

    write_atomic(str(path), entry.files[_FILE])
    try:
        ctypes.CDLL(str(path))
    except OSError:
        path.unlink(missing_ok=True)
        raise
    return True


@cpp_kernels.wraps(f"{_CODECACHE}:_precompile_header")
def _precompile_header(call: Call) -> Any:
    """Skip precompiling the header if the library is already on disk."""
    library = _loading.get()
    return None if library and library.is_on_disk else call.proceed()


@cpp_kernels.wraps(f"{_CODECACHE}:_worker_compile_cpp", "cpp_builders")
def _build(call: Call) -> Any:
    """Build a library and note the time that took, or skip its object files if it is on disk."""
    last_step = call["cpp_builders"][-1]
    path, started = Path(last_step.get_target_file_path()), call.cache.clock.monotonic()
    if path.exists():  # a fetched library needs none of the object files it was linked from
        return call.proceed(cpp_builders=[last_step])
    result = call.proceed()
    if library := _unloaded(call.cache).get(path):
        library.build_seconds = call.cache.clock.monotonic() - started
    return result


@cpp_kernels.wraps(f"{_CODECACHE}:CppCodeCache._load_library", "path")
def _share_once_loaded(call: Call) -> Any:
    """Load a library, and then share it if it was built here or was in Inductor's disk cache."""
    loaded, path = call.proceed(), Path(call["path"])
    if (library := _unloaded(call.cache).pop(path, None)) and library.key:

        def read() -> Entry:
            return Entry({_FILE: path.read_bytes()}, compile_seconds=library.build_seconds)

        with call.cache.faults.catch("store a C++ kernel"):
            if library.is_on_disk:
                call.cache.share(library.key, read)
            else:
                call.cache.put(library.key, read())
    return loaded


@cpu_probes.wraps("torch._inductor.cpu_vec_isa:VecISA.check_build", "self", "code")
def _probe(call: Call) -> bool:
    """Tell whether an instruction set works, from the fleet's result or else by probing here.

    Only a success is shared, since a failure may be a passing one.
    """
    if caches_are_disabled() or not _has_compiler():
        return bool(call.proceed())

    def key_parts() -> dict[str, str]:
        isa = f"{call['self']} {call['self']._arch_flags}"
        return {"source": digest(call["code"]), "isa": isa, **toolchain.parts()}

    def probe() -> bool:
        if not (works := bool(call.proceed())):
            with call.cache.faults.catch("record a failed probe"), suppress(UncertainError):
                call.cache.events.excuse(call.cache.key(CPU_PROBE, key_parts()))
        return works

    return call.cache.memoize(
        CPU_PROBE,
        key=key_parts,
        build=probe,
        save=lambda works: Entry({}) if works else None,
        load=lambda entry: True,
        # A CPU graph's key depends on the probes, so they run before its own lease is taken.
        single_flight=may_wait_for_others(),
    )


def _has_compiler() -> bool:
    """Whether Inductor finds a working C++ compiler."""
    from torch._inductor.cpp_builder import get_cpp_compiler
    from torch._inductor.exc import InvalidCxxCompiler

    try:
        return bool(get_cpp_compiler())
    except InvalidCxxCompiler:
        return False
