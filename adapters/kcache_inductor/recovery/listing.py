"""Keeps the cache's threads from failing a trace of code that reads `sys.modules`.

Dynamo walks that live dict as it traces and as it builds guards, and fails if another thread
imports a module meanwhile. The cache's threads import their libraries as they first need them.
"""

import sys
from typing import Any

from kcache_remote import Call, Hook

_ATTEMPTS = 100
_PAUSE_SECONDS = 0.1  # in which the import goes on at full speed

listing = Hook("inductor.listing", "lets a trace read `sys.modules` while another thread imports")


@listing.wraps(
    "torch._dynamo.variables.builder:VariableBuilder._wrap",
    "value",
    when=lambda self, value: value is sys.modules,
)
def _list_modules(call: Call) -> Any:
    return _repeat_if_disturbed(call)


@listing.wraps("torch._dynamo.guards:CheckFunctionManager.__init__")
def _repeat_if_disturbed(call: Call) -> Any:
    """Have Dynamo list the modules, or build its guards, again while imports make that fail.

    That goes on for up to 10 s. An attempt that fails leaves nothing in the trace.
    """
    for _ in range(_ATTEMPTS - 1):
        before = list(sys.modules)
        try:
            return call.proceed()
        except (AssertionError, RuntimeError):  # the first for a guard that fails at once
            if list(sys.modules) == before:
                raise
        call.cache.clock.sleep(_PAUSE_SECONDS)
    return call.proceed()
