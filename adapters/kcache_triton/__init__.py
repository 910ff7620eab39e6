"""Shares Triton's compiled kernels and tuning results, whether Inductor or a person wrote them."""

from . import kernel_keys, kernels, launchers, tuning

HOOKS = (kernel_keys.kernel_keys, kernels.kernels, launchers.launchers, tuning.tuning)
