"""Shares the configs that Helion's autotuner finds. The Triton adapter shares their binaries."""

from kcache_remote import Adapter
from kcache_triton.api import TORCH

from .kinds import CONFIG, HELION
from .tuning import tuning

ADAPTER = Adapter(hooks=(tuning,), kinds=(CONFIG,), tested=(HELION, TORCH))
