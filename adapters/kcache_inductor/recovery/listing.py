"""Keeps the cache's threads from failing a trace of code that reads `sys.modules`.

Dynamo walks that live dict, and fails if another thread imports a module meanwhile. The cache's
threads import their libraries only as they first need them, which may be during any trace.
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
    """Have Dynamo list the modules again, for up to 10 s, while an import disturbs it.

    A listing that fails leaves nothing in the trace.
    """
    for _ in range(_ATTEMPTS - 1):
        try:
            return call.proceed()
        except RuntimeError as error:
            if not str(error).endswith("during iteration"):
                raise
        call.cache.clock.sleep(_PAUSE_SECONDS)
    return call.proceed()
