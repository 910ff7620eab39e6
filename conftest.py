from multiprocessing.util import _finalizer_registry

import pytest

from kcache_remote._base.background import Background


@pytest.fixture(scope="module", autouse=True)
def _caches_end_with_their_module():
    """Stop the background tasks of the caches that a module has made in pytest's own process.

    Hundreds of them would go on trying servers that are gone, and starve the later tests.
    """
    earlier = set(_finalizer_registry)
    yield
    for key in set(_finalizer_registry) - earlier:
        finalizer = _finalizer_registry.get(key)
        if isinstance(
            owner := finalizer and getattr(finalizer._callback, "__self__", 0), Background
        ):
            finalizer.cancel()
            with owner._changed:
                owner.schedule = lambda *arguments, **options: None
                owner._due.clear()
