"""Shares AOTInductor's compiled objects and linked libraries, without the models' weights."""

from kcache_remote import Adapter
from kcache_triton.api import TORCH

from .builds import builds
from .kinds import LIBRARY, OBJECT

ADAPTER = Adapter(hooks=[builds], kinds=[OBJECT, LIBRARY], tested=[TORCH])
