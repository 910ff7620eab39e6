"""Makes PyTorch's pickles, and so its keys, independent of what a program imported first."""

import copyreg
import pkgutil
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from kcache_remote import scoped

is_keying: ContextVar[bool] = ContextVar("is_keying", default=False)
"""Whether PyTorch is pickling for a key that gets completed, and so may take stand-ins."""


@contextmanager
def keying() -> Iterator[None]:
    """Mark the block as one that makes or describes PyTorch's part of a completed key."""
    with stable_pickles(), scoped(is_keying, True):
        yield


@contextmanager
def stable_pickles() -> Iterator[None]:
    """Pickle memory formats and quantization schemes by their names in `torch`, inside the block.

    Otherwise `torch.contiguous_format` is pickled via the first module that imported torch. The
    rule is lifted afterwards, so that the program's own pickles stay as they are.
    """
    import torch

    kinds = {torch.memory_format, torch.qscheme} - set(copyreg.dispatch_table)
    for kind in kinds:
        copyreg.pickle(kind, _by_name)
    try:
        yield
    finally:
        for kind in kinds:
            copyreg.dispatch_table.pop(kind, None)


def _by_name(value: Any) -> tuple[Any, tuple[str]]:
    return pkgutil.resolve_name, (str(value).replace(".", ":"),)
