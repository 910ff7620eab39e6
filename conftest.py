import os
import tempfile
from multiprocessing.util import _finalizer_registry

import pytest

from kcache_remote._base.background import Background

# Before any test imports torch: pytest's own process must reach neither the developer's store nor
# the compilers' folders, where an earlier run may have left what a test expects to build.
for name in [name for name in os.environ if name.startswith(("KCACHE_", "TORCHINDUCTOR_"))]:
    del os.environ[name]
_compiled = tempfile.TemporaryDirectory(prefix="kcache-tests-")
for name in ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "TORCH_EXTENSIONS_DIR"):
    os.environ[name] = f"{_compiled.name}/{name}"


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
