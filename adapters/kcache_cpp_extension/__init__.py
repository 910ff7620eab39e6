"""Shares the C++ and CUDA extensions that `torch.utils.cpp_extension` builds as a program runs."""

from kcache_remote import Adapter
from kcache_triton.api import TORCH

from .builds import EXTENSION, builds

ADAPTER = Adapter(hooks=[builds], kinds=[EXTENSION], tested=[TORCH])
