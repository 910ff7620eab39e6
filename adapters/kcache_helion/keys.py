"""The key of a search: Helion's own, and all that Helion leaves out of it."""

import dataclasses
import inspect
import os
from collections.abc import Mapping
from typing import Any

from kcache_remote import UncertainError
from kcache_triton.api import TritonFingerprint, timing_parts

# Every other setting is in the key, so one that a release adds can only cost a miss.
_HARMLESS_SETTINGS = {
    "autotune_cache",
    "autotune_compile_timeout",  # which each search lowers as it goes
    "autotune_precompile",
    "autotune_precompile_jobs",
    "autotune_progress_bar",
    "autotune_random_seed",  # the time, by default
    "force_autotune",
    "ignore_warnings",
    "output_origin_lines",
    "print_output_code",
    "print_repro",
}
_LOG_SETTINGS = "autotune_log"
_HARMLESS_VARIABLES = {
    "HELION_ASSERT_CACHE_HIT",
    "HELION_AUTOTUNER_TRITON_FAILURE_DUMP_DIR",
    "HELION_CACHE_DIR",
    "HELION_KEEP_CACHE",
    "HELION_KEEP_TRITON_CACHE",
    "HELION_LOGS",
    "HELION_REMOTE_CACHE_BACKEND",
    "HELION_SKIP_CACHE",
}


class HelionFingerprint(TritonFingerprint):
    """A `Fingerprint` that also covers Helion's kernels, and tensors by their rough size."""

    libraries = TritonFingerprint.libraries | {"helion"}

    def describe(self, value: Any) -> str | tuple[Any, ...]:
        """Reduce a value to text or simpler values. A device's index is left out."""
        import helion
        import torch

        if isinstance(value, torch.Tensor):
            # Without static shapes Helion's key has no sizes, though the best config follows them.
            return str(value.dtype), *map(helion.next_power_of_2, value.shape)
        if isinstance(value, torch.device):
            return str(value.type)
        if isinstance(value, helion.Kernel):
            return "kernel", value.fn
        if type(value).__module__ == "torch._ops" and callable(value):
            return str(value)
        return super().describe(value)


def key_parts(search: Any, options: Mapping[str, Any]) -> dict[str, str]:
    """The parts of the key of a search, which was made with these options."""
    import torch
    from helion.autotuner import FiniteSearch
    from helion.autotuner.base_cache import helion_key
    from torch.utils._pytree import tree_leaves

    kernel, own = search.kernel.kernel, _own_key(search)
    del own["hardware"]  # the part "gpu" says more
    inputs = [x for x in tree_leaves(search.args) if torch.is_tensor(x) or inspect.isfunction(x)]
    candidates = [each.config for each in kernel.configs] if type(search) is FiniteSearch else None
    described = {
        "code": (own.pop("kernel_source_hash"), kernel.fn),
        "arguments": (own.pop("specialization_key"), own.pop("extra_results"), inputs),
        "search": (type(search), sorted(options.items()), candidates, own),
        "settings": _settings_of(search.settings),
        "helion-variables": _variables_beside(search.settings),
    }
    return {
        "name": kernel.name,
        **{name: HelionFingerprint().digest(value) for name, value in described.items()},
        "helion": helion_key(),
        "torch": f"{torch.__version__} {torch.version.git_version}",
        **timing_parts(),
    }


def _own_key(search: Any) -> dict[str, Any]:
    """The fields of the key under which Helion would keep the search's result on its disk."""
    from helion.autotuner import LocalAutotuneCache

    key = getattr(LocalAutotuneCache(search), "key", None)
    if key is None or not getattr(search, "_search_policy_cacheable", True):
        raise UncertainError("Helion itself does not cache this search")
    return dict(vars(key))


def _settings_of(settings: Any) -> dict[str, Any]:
    """The settings that can change the kernel's code, or which config wins."""
    names = (field.name for field in dataclasses.fields(settings))
    return {
        name: getattr(settings, name)
        for name in names
        if name not in _HARMLESS_SETTINGS and not name.startswith(_LOG_SETTINGS)
    }


def _variables_beside(settings: Any) -> list[tuple[str, str]]:
    """Helion's variables, but for the harmless ones and those that only give a setting."""
    return sorted(
        (name, value)
        for name, value in os.environ.items()
        if name.startswith(("HELION_", "TRITON_INTERPRET"))
        and name not in _HARMLESS_VARIABLES
        and not hasattr(settings, name.removeprefix("HELION_").lower())
    )
