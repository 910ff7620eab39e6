"""The switches with which a program turns PyTorch's and Triton's caches off."""

import sys


def caches_are_disabled() -> bool:
    """Whether the program has imported torch and set `force_disable_caches`."""
    torch = sys.modules.get("torch")
    return torch is not None and bool(torch.compiler.config.force_disable_caches)


def kernels_are_overridden() -> bool:
    """Whether Triton takes hand-edited IR in place of what it compiles. It imports Triton."""
    from triton import knobs

    return bool(knobs.compilation.override)


def why_kernels_are_uncached() -> str:
    """The switch that keeps kernels from being read or shared, or an empty text."""
    from triton import knobs

    if knobs.compilation.always_compile:
        return "TRITON_ALWAYS_COMPILE is set"
    if kernels_are_overridden():
        return "TRITON_KERNEL_OVERRIDE is set"
    return "caches are disabled" if caches_are_disabled() else ""
