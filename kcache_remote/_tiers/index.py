"""The index: a Redis beside the store, with copies of its records and small blobs."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from .._stores.guarded import BACKGROUND, GuardedStore, Priority
from .._stores.guarded_redis import GuardedRedis
from .._stores.redis import RedisStore

T = TypeVar("T")

# One blob from S3 costs a process half a second of boto3's imports. Kernels fit, and so do the
# graphs of models that start in seconds, while Redis's memory is not spent on larger ones.
LARGEST_BLOB_BYTES = 768 << 10
_EXPIRY_SECONDS = 7 * 24 * 3600
# The store may fail at the same moment, and the two together must cost under 5 s.
_TIMEOUT_SECONDS = 1.25


class Index(GuardedRedis):
    """A store's part of a Redis. Its keys lie under the store's id, so stores can share a server.

    Each read and write first calls `store_id`, which raises `StoreError` while the id is unknown.
    """

    def __init__(
        self,
        url: str,
        store: GuardedStore,
        store_id: Callable[[Priority], str],
        outage_folder: Path | None = None,
    ) -> None:
        backend = RedisStore(url, _prefix(""), _EXPIRY_SECONDS)
        backend.patience = _TIMEOUT_SECONDS
        super().__init__(
            backend,
            writable=store.writable,
            on_fault=store.on_fault,
            clock=store.clock,
            fallback=store,
            outage_folder=outage_folder,
        )
        self._store_id = store_id

    def pin(self, store_id: str) -> None:
        """Use this id from now on. With an empty one, the index is empty."""
        self._store_id = lambda priority: store_id
        self.backend.prefix = _prefix(store_id)

    def read(self, request: Callable[[], T], priority: Priority = BACKGROUND, **options: Any) -> T:
        self.backend.prefix = _prefix(self._store_id(priority))
        return super().read(request, priority, **options)

    def write(self, request: Callable[[], T], priority: Priority = BACKGROUND, **options: Any) -> T:
        self.backend.prefix = _prefix(self._store_id(priority))
        return super().write(request, priority, **options)


def _prefix(store_id: str) -> str:
    return f"kcache-index:{store_id or 'unknown'}:"
