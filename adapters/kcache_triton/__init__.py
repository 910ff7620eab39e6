"""Shares Triton's compiled kernels, whether Inductor or a person wrote them."""

from . import kernels

HOOKS = (kernels.kernels,)
