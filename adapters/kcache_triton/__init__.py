"""Shares Triton's compiled kernels and tuning results, whether Inductor or a person wrote them."""

from . import head_start, kernel_keys, kernels, launchers, repairs, retries, tuning

HOOKS = (
    kernel_keys.kernel_keys,
    kernels.kernels,
    retries.retries,
    launchers.launchers,
    tuning.tuning,
    repairs.repairs,
    head_start.head_start,
)
