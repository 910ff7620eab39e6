import os
from collections.abc import Iterator
from importlib.metadata import PackageNotFoundError, entry_points, version
from importlib.util import find_spec

from .._activation import all_hooks
from .finding import Finding, State

_SWITCHES = {
    "TORCH_DEVICE_BACKEND_AUTOLOAD": ("0", "Unset it, or call kcache_remote.enable()."),
    "TORCHINDUCTOR_FORCE_DISABLE_CACHES": ("1", "Unset it."),
    "TORCH_COMPILE_FORCE_DISABLE_CACHES": ("1", "Unset it."),
}


def check_hooks() -> Iterator[Finding]:
    if not entry_points(group="torch.backends", name="kcache"):
        yield Finding(State.FAIL, "import torch", "does not start kcache. Install it with pip.")
    for name, (value, mend) in _SWITCHES.items():
        if os.environ.get(name) == value:
            yield Finding(State.FAIL, name, f"is {value}, which keeps the cache off. {mend}")
    # The checks import torch, which would start the cache and repeat what is wrong with it.
    for name in [name for name in os.environ if name.upper().startswith("KCACHE_")]:
        del os.environ[name]
    hooks = all_hooks()
    libraries = sorted({library for hook in hooks for library in hook.libraries})
    absent = {library for library in libraries if find_spec(library) is None}
    for library in libraries:
        if library in absent:
            yield Finding(State.NOTE, library, "is not installed, so its hooks are idle")
        else:
            yield Finding(State.OK, library, _version(library))
    present = [hook for hook in hooks if not hook.libraries & absent]
    for hook in present:
        hook.check()
    for hook in present:
        if hook.problem:
            mend = "Upgrade kcache-remote, or use a release of PyTorch that it supports."
            yield Finding(State.FAIL, hook.name, f"off: {hook.problem}. {mend}")
        else:
            yield Finding(State.OK, hook.name, hook.purpose)


def _version(library: str) -> str:
    try:
        return version(library)
    except PackageNotFoundError:  # ROCm's Triton, for one, goes by another name
        return "installed"
