import os
from collections.abc import Iterator
from contextlib import suppress
from importlib.metadata import entry_points
from importlib.util import find_spec

from .._activation import UNTESTED_MEND, load_adapters
from .._base.errors import SettingError
from .._config.settings import ALLOW_UNTESTED
from .._kit.releases import Releases, version_of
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
    allows_untested = False
    with suppress(SettingError):  # which the check of the settings shows
        allows_untested = ALLOW_UNTESTED.read(os.environ)
    # The checks import torch, which would start the cache and repeat what is wrong with it.
    for name in [name for name in os.environ if name.upper().startswith("KCACHE_")]:
        del os.environ[name]
    hooks, failures = load_adapters()
    for name, error in failures.items():
        mend = "Reinstall or remove its package. The other adapters are on."
        yield Finding(State.FAIL, f"adapter {name}", f"does not load ({error!r}). {mend}")
    libraries = sorted({library for hook in hooks for library in hook.libraries})
    absent = {library for library in libraries if find_spec(library) is None}
    present = [hook for hook in hooks if not hook.libraries & absent]
    for hook in present:
        hook.check()
    tested = {releases.library: releases for hook in hooks for releases in hook.tested}
    for library in libraries:
        if library in absent:
            yield Finding(State.NOTE, library, "is not installed, so its hooks are idle")
        else:
            yield _release(library, tested.get(library), allows_untested)
    if not allows_untested and any(releases.problem for releases in tested.values()):
        return
    for hook in present:
        if hook.problem:
            mend = "Upgrade kcache-remote, or use a release of PyTorch that it supports."
            yield Finding(State.FAIL, hook.name, f"off: {hook.problem}. {mend}")
        else:
            yield Finding(State.OK, hook.name, hook.purpose)


def _release(library: str, tested: Releases | None, allows_untested: bool) -> Finding:
    version = version_of(library) or "installed"
    if tested is None:
        return Finding(State.OK, library, version)
    if not tested.problem:
        return Finding(State.OK, library, f"{version} (tested: {tested.first} to {tested.last})")
    if allows_untested:
        return Finding(State.NOTE, library, f"{tested.problem} KCACHE_ALLOW_UNTESTED tries it.")
    return Finding(State.FAIL, library, f"{tested.problem} Every hook is off. {UNTESTED_MEND}")
