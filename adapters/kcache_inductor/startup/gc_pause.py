"""Puts off Python's full garbage collections while `torch.compile` imports Inductor.

Each one walks all of torch's objects, and finds next to nothing. Young objects are collected as
ever, and one full collection follows the import if it is due.
"""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from kcache_remote import Call, Hook

# Finite, so that a child which another thread forks meanwhile still collects in full.
_RAISED_THRESHOLD = 200

collector = Hook("inductor.collector", "puts off full garbage collections during Inductor's import")


@collector.wraps("torch._dynamo.eval_frame:_optimize")
def _prepare_backend(call: Call) -> Any:
    """Put off full collections while `torch.compile` sets up, if Inductor is not yet imported."""
    if "torch._inductor.compile_fx" in sys.modules:
        return call.proceed()
    with _full_collections_put_off():
        return call.proceed()


@contextmanager
def _full_collections_put_off() -> Iterator[None]:
    """Raise the threshold for full collections inside the block, and then restore the program's."""
    young, middle, old = gc.get_threshold()
    if old >= _RAISED_THRESHOLD:  # the program's choice, or another thread's turn
        yield
        return
    gc.set_threshold(young, middle, _RAISED_THRESHOLD)
    try:
        yield
    finally:
        young, middle, current = gc.get_threshold()  # the program may have set any of them
        if current == _RAISED_THRESHOLD:
            gc.set_threshold(young, middle, old)
