"""A store in Redis: on its own, or as the index beside another store."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Self, cast
from urllib.parse import urlsplit

from .._errors import Fault, SettingError, StoreError
from .._per_process import PerProcess
from .._redact import redact
from . import Listed, Store

if TYPE_CHECKING:
    from redis import Redis

_SOCKET_SECONDS = 1
# A timeout bounds a whole send, however well it goes, so large ones get connections of their own.
_LARGE_BYTES, _LARGE_SECONDS = 256 << 10, 120
# An index can be rebuilt, so its copies expire: what left the store leaves the index too.
_INDEX_SECONDS = 7 * 24 * 3600


class RedisStore(Store):
    label = "redis"

    def __init__(self, url: str, prefix: str = "kcache:", expiry: int | None = None) -> None:
        super().__init__(url)
        if not _is_redis_url(url):
            raise SettingError(
                f"{redact(url)} is not redis://[USER:PASSWORD@]HOST[:PORT][/NUMBER]. "
                "Use rediss:// for TLS, and percent-encode special characters in the password."
            )
        self._prefix = prefix
        self._expiry = expiry
        self._client = PerProcess(lambda: self._new_client(_SOCKET_SECONDS))
        self._patient_client = PerProcess(lambda: self._new_client(_LARGE_SECONDS))

    @classmethod
    def index_of(cls, store: Store, url: str) -> Self:
        """An index for `store`, apart from those of other stores on the same server."""
        name = hashlib.sha256(store.url.encode()).hexdigest()[:8]
        return cls(url, f"kcache-index:{name}:", _INDEX_SECONDS)

    def connect(self, *, writable: bool) -> None:
        self._client()

    def get(self, name: str, limit: int) -> bytes | None:
        with _store_errors():
            return cast(bytes, self._client().getrange(self._prefix + name, 0, limit - 1)) or None

    def put(self, name: str, data: bytes, *, replace: bool = True) -> bool:
        with _store_errors():
            client = self._patient_client() if len(data) > _LARGE_BYTES else self._client()
            return bool(client.set(self._prefix + name, data, nx=not replace, ex=self._expiry))

    def delete(self, name: str) -> None:
        with _store_errors():
            self._client().unlink(self._prefix + name)

    def list(self, folder: str) -> Iterator[Listed]:
        pattern = re.sub(r"[][*?\\]", r"\\\g<0>", self._prefix + folder) + "*"
        with _store_errors():
            client = self._client()
            for key in client.scan_iter(pattern, count=1000):
                yield Listed(key.decode().removeprefix(self._prefix), client.strlen(key))

    def _new_client(self, seconds: float) -> Redis:
        from redis import Redis
        from redis.backoff import NoBackoff
        from redis.retry import Retry

        try:
            return Redis.from_url(
                self.url,
                socket_connect_timeout=_SOCKET_SECONDS,
                socket_timeout=seconds,
                retry=Retry(NoBackoff(), 0),  # its retries would multiply ours
            )
        except ValueError as error:
            raise StoreError(Fault.FAILED, f"the URL has a bad option ({error})") from error


def _is_redis_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        has_address = bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
    has_database = re.fullmatch(r"/?\d*/?", parts.path) is not None
    return parts.scheme in ("redis", "rediss") and has_address and has_database and "#" not in url


@contextmanager
def _store_errors() -> Iterator[None]:
    from redis import exceptions

    faults = (
        (exceptions.AuthenticationError, Fault.BAD_CREDENTIALS),  # a ConnectionError, so first
        (exceptions.BusyLoadingError, Fault.BUSY),
        (exceptions.TimeoutError, Fault.SLOW),
        (exceptions.ConnectionError, Fault.UNREACHABLE),
        (exceptions.NoPermissionError, Fault.FORBIDDEN),
        (exceptions.ReadOnlyError, Fault.READ_ONLY),
        (exceptions.OutOfMemoryError, Fault.FULL),
    )
    try:
        yield
    except exceptions.RedisError as error:
        fault = next((fault for kind, fault in faults if isinstance(error, kind)), Fault.FAILED)
        raise StoreError(fault, str(error)) from error
