"""This adapter's checks for `kcache doctor`."""

from collections.abc import Iterator, Mapping
from importlib.metadata import entry_points

from kcache_remote import Finding

_SWITCHES = {
    "TORCH_DEVICE_BACKEND_AUTOLOAD": ("0", "Unset it, or call kcache_remote.enable()."),
    "TORCHINDUCTOR_FORCE_DISABLE_CACHES": ("1", "Unset it."),
    "TORCH_COMPILE_FORCE_DISABLE_CACHES": ("1", "Unset it."),
}


def check_switches(environment: Mapping[str, str]) -> Iterator[Finding]:
    """Fail for each thing that keeps torch from starting the cache, or from using it."""
    if not entry_points(group="torch.backends", name="kcache"):
        yield Finding.fail("import torch", "does not start kcache. Install it with pip.")
    for name, (value, remedy) in _SWITCHES.items():
        if environment.get(name) == value:
            yield Finding.fail(name, f"is {value}, which keeps the cache off. {remedy}")
