"""Shares the modules that FlashInfer builds, and the timings of its autotuner."""

from kcache_remote import Adapter

from .kinds import FLASHINFER, MODULE, TIMINGS
from .modules import modules
from .tuning import tuning

ADAPTER = Adapter(hooks=(modules, tuning), kinds=(MODULE, TIMINGS), tested=(FLASHINFER,))
