"""Triton's helper and launcher modules, so that a GPU host needs no C compiler for them."""

import ctypes
import platform
import sysconfig
import tempfile
import time
from pathlib import Path

from kcache_remote import Cache, Call, Entry, Hook, Key, Kind

from .digests import digest
from .kernels import switched_off

LAUNCHER = Kind("triton-launcher")
_FILE = "module.so"

launchers = Hook("triton.launchers", "shares Triton's helper and launcher modules")
launchers.needs("triton.knobs:build.impl cache")
launchers.needs("triton.runtime.cache:triton_key")


@launchers.wraps(
    "triton.runtime.build:_build", "name", "src", "srcdir", "include_dirs", "libraries", "ccflags"
)
def _build(call: Call) -> str:
    cache, key = call.cache, None
    with cache.contained("load a Triton launcher"), cache.loading(LAUNCHER) as load:
        key = _key(call)
        if key and (entry := cache.get(key)):
            if _passes_trial(cache, key, entry.files[_FILE]):
                path = Path(call["srcdir"], _FILE)
                path.write_bytes(entry.files[_FILE])
                return str(path)
            load.turned_down = "unusable"
    started = time.monotonic()
    built: str = call.proceed()
    if key:
        with cache.contained("store a Triton launcher"):
            seconds = time.monotonic() - started
            cache.put(key, Entry({_FILE: Path(built).read_bytes()}, compile_seconds=seconds))
    return built


def _passes_trial(cache: Cache, key: Key, module: bytes) -> bool:
    """In Triton's cache, where it will be loaded from: TMPDIR may forbid running code."""
    from triton import knobs

    Path(knobs.cache.dir).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=knobs.cache.dir, ignore_cleanup_errors=True) as folder:
        Path(folder, _FILE).write_bytes(module)
        return loads(cache, key, Path(folder, _FILE))


def loads(cache: Cache, key: Key, library: Path) -> bool:
    """Whether the dynamic linker takes a fetched library. If not, its entry is set aside."""
    try:
        ctypes.CDLL(str(library))
    except OSError as error:
        library.unlink(missing_ok=True)
        cache.set_aside(key, error)
        return False
    return True


def _key(call: Call) -> Key | None:
    """The compiler is left out, since a reader may have none. It is given no `-march`."""
    import triton
    from triton.runtime.cache import triton_key

    home = Path(triton.__file__).resolve().parent
    has_own_headers = any(
        not Path(folder).resolve().is_relative_to(home) for folder in call["include_dirs"]
    )
    if switched_off() or has_own_headers or call["ccflags"] or triton.knobs.build.impl:
        return None
    parts = {
        "name": call["name"],
        "source": digest(Path(call["src"]).read_bytes()),
        "libraries": " ".join(call["libraries"]),
        "triton": digest(triton_key()),
        "libc": " ".join(platform.libc_ver()),
        "python": sysconfig.get_config_var("SOABI"),
    }
    return call.cache.key(LAUNCHER, parts)
