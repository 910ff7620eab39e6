"""Shares Triton's compiled kernels, whether Inductor or a person wrote them."""

from .kernels import kernels

HOOKS = (kernels,)
