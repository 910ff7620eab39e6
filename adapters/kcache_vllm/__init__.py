"""Shares the whole compiled artifact of each model that vLLM serves, so that no pod traces it."""

from importlib import import_module

from kcache_inductor.api import vouch_for
from kcache_remote import Adapter, active_cache
from kcache_triton.api import TORCH

from . import identity
from .hook import models
from .kinds import MANIFEST, MODEL, VLLM

# These add wrappers to the hook.
for _module in ("pieces", "serving", "traces.captures"):
    import_module(f"{__name__}.{_module}")

ADAPTER = Adapter(hooks=[models], kinds=[MODEL, MANIFEST], tested=[VLLM, TORCH])

vouch_for("vllm", lambda: identity.of_code() if active_cache(ADAPTER) else "")
