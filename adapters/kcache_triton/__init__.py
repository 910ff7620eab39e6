"""Shares Triton's compiled kernels and tuning results, whether Inductor or a person wrote them.

Other adapters may import `kcache_triton.api`. The other modules are private.
"""

from kcache_remote import Adapter

from . import head_start, kernel_keys, kernels, launchers, repairs, retries, tuning
from .kinds import KERNEL, LAUNCHER, TORCH, TRITON, TUNING

ADAPTER = Adapter(
    hooks=(
        kernel_keys.kernel_keys,
        kernels.kernels,
        retries.retries,
        launchers.launchers,
        tuning.tuning,
        repairs.repairs,
        head_start.head_start,
    ),
    kinds=(KERNEL, LAUNCHER, TUNING),
    tested=(TORCH, TRITON),
)
