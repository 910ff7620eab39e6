"""Takes the place of vLLM's look for a compiled model on its own disk, and of its compile."""

from contextvars import ContextVar
from pathlib import Path
from typing import Any

from kcache_remote import Call
from kcache_triton.api import caches_are_disabled

from .hook import models

_DISABLING = "force_disable_caches"

_put_off: ContextVar[Call | None] = ContextVar("put_off", default=None)


@models.wraps(
    "vllm.compilation.decorators:_try_load_aot_compiled_fn", "model", "aot_compilation_path"
)
def _put_off_look(call: Call) -> Any:
    """Tell vLLM that its disk has nothing, so that it goes on to `_compile` with the arguments."""
    from vllm import envs

    config = call["model"].compilation_config
    is_portable = envs.VLLM_USE_STANDALONE_COMPILE and config.compile_cache_save_format == "binary"
    is_disabled = caches_are_disabled() or config.inductor_compile_config.get(_DISABLING)
    if config.backend != "inductor" or not is_portable or is_disabled:
        return call.proceed()
    _put_off.set(call)
    return None


@models.wraps(
    "vllm.compilation.wrapper:TorchCompileWithNoGuardsWrapper.aot_compile", "self", "args", "kwargs"
)
def _compile(call: Call) -> Any:
    """Load the model's artifact from this host or the fleet, or else compile it and share that."""
    look = _put_off.get()
    _put_off.set(None)
    if look is None or look["model"] is not call["self"]:
        return call.proceed()
    from .start import Start

    folder = Path(look["aot_compilation_path"]).parent / "kcache"
    return Start(call, folder, lambda: call.instead(look.proceed)).run()
