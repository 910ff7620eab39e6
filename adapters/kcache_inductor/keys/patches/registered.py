"""The Python kernels that were registered for ops, which PyTorch itself cannot list."""

from typing import Any

registered_kernels: dict[str, Any] = {}
"""Each kernel by PyTorch's name for it, such as "aten/sin/CPU". The hook `graph_keys` fills it."""
