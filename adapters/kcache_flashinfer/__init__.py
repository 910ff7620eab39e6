"""Shares the modules that FlashInfer builds, and the timings of its autotuner."""

from kcache_remote import Adapter

from .kinds import FLASHINFER, TIMINGS
from .tuning import tuning

ADAPTER = Adapter(hooks=(tuning,), kinds=(TIMINGS,), tested=(FLASHINFER,))
