"""Triton's helper and launcher modules, so that a GPU host needs no C compiler for them."""

import ctypes
import tempfile
from functools import partial
from pathlib import Path

from kcache_remote import Call, Entry, Hook, abi_parts, digest

from .kinds import LAUNCHER
from .switches import why_kernels_are_uncached

_FILE = "module.so"

launchers = Hook(
    "triton.launchers", "shares Triton's helper and launcher modules", encloses=["triton.retries"]
)
launchers.needs("triton.knobs:build.impl cache compilation.always_compile compilation.override")
launchers.needs("triton.runtime.cache:triton_key")


@launchers.wraps(
    "triton.runtime.build:_build", "name", "src", "srcdir", "include_dirs", "libraries", "ccflags"
)
def _build(call: Call) -> str:
    """Fetch the module that Triton is about to compile, or share the one that it builds."""
    return call.cache.memoize(
        LAUNCHER,
        key=partial(_key_parts, call),
        build=call.proceed,
        save=lambda path: Entry({_FILE: Path(path).read_bytes()}),
        load=partial(_write_module, Path(call["srcdir"], _FILE)),
        single_flight=False,  # a build is quick, and its upload may wait for a whole tuning
    )


def _write_module(path: Path, entry: Entry) -> str:
    """Write a fetched module to `path`. Raises `OSError` if the dynamic linker refuses it."""
    from triton import knobs

    # It is tried in Triton's cache, where it will be loaded from: TMPDIR may forbid running code.
    Path(knobs.cache.dir).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=knobs.cache.dir, ignore_cleanup_errors=True) as folder:
        (trial := Path(folder, _FILE)).write_bytes(entry.files[_FILE])
        ctypes.CDLL(str(trial))
    path.write_bytes(entry.files[_FILE])
    return str(path)


def _key_parts(call: Call) -> dict[str, str] | None:
    """The parts of a module's key, or None for a build with headers, flags or a builder of its own.

    The compiler is left out, since a reader may have none. It is given no `-march`.
    """
    import triton
    from triton.runtime.cache import triton_key

    home = Path(triton.__file__).resolve().parent
    has_own_headers = any(
        not Path(folder).resolve().is_relative_to(home) for folder in call["include_dirs"]
    )
    if why_kernels_are_uncached() or has_own_headers or call["ccflags"] or triton.knobs.build.impl:
        return None
    return {
        "name": call["name"],
        "source": digest(Path(call["src"]).read_bytes()),
        "libraries": " ".join(call["libraries"]) or "none",
        "triton": digest(triton_key()),
        **abi_parts(),
    }
