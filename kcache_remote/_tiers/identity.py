"""A store's identity: a random id that is kept in the store, however hosts spell its address.

.kcache/id                      in the store
kcache-index:id-of:SPELLING     in the index, so that a host that Redis serves need not ask S3
.ids/SPELLING                   in the local tier: the id that this host saw last
"""

import hashlib
import re
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

from .._base.errors import Fault, StoreError
from .._stores.folder import FolderStore
from .._stores.guarded import Tier
from .._stores.redis import RedisStore

T = TypeVar("T")

FOLDER = ".kcache/"
NAME = f"{FOLDER}id"
_ID = re.compile(rb"\s*([0-9a-f]{32})\s*")
_MAX_BYTES = 64
_ASK_AGAIN_SECONDS = 30.0
# As long as reports of use, which a host with only local hits must file under the right id.
_ALIAS_SECONDS = 30 * 24 * 3600


class Identity:
    def __init__(self, local: Tier, index: Tier | None, store: Tier, *, creates: bool) -> None:
        self.spelling = hashlib.sha256(store.store.spelling.encode()).hexdigest()[:16]
        """A digest of how this host names the store. It stands in for an id that is not known."""
        self._local, self._index, self._store = local, index, store
        self._creates = creates
        self._found = ""
        self._remembered: str | None = None
        self._due = 0.0

    @property
    def known(self) -> str:
        """The id that was found, or else the one seen last under this spelling. Asks no server."""
        if self._remembered is None:
            self._remembered = ""
            with suppress(StoreError):
                self._remembered = _parse(self._local.get(f".ids/{self.spelling}", _MAX_BYTES))
        return self._found or self._remembered

    def find(self, hurried: bool) -> str:
        """The id, or an empty text. Each store's fault is reported, and none is raised."""
        is_near, is_due = isinstance(self._store.store, FolderStore), time.monotonic() >= self._due
        if self._found and not is_due:
            return self._found
        if self._index and not is_near:
            with suppress(StoreError):
                if self._adopt(self._alias(replace(self._index, hurried=hurried))):
                    return self._found
        if is_near or is_due:
            with suppress(StoreError):
                self.confirm(hurried=hurried)
        return self.known

    def confirm(self, *, hurried: bool = False) -> str:
        """Ask the store itself. One that has no id gets one, unless this host only reads.

        A host whose rights end at its namespace goes by what it knows. Raises `StoreError`.
        """
        tier, store = replace(self._store, hurried=hurried), self._store.store
        read = _false_if_forbidden(lambda: store.get(NAME, _MAX_BYTES))
        data = tier.read(read)
        if not _parse(data) and self._creates:
            fresh, is_damaged = uuid.uuid4().hex.encode(), isinstance(data, bytes)
            tier.write(_false_if_forbidden(lambda: store.put(NAME, fresh, replace=is_damaged)))
            data = tier.read(read)
        if data is not False and not self._adopt(_parse(data)):
            self._found = self._remembered = ""  # whatever was here before, this is another store
        self._due = time.monotonic() + _ASK_AGAIN_SECONDS
        return self.known

    def require_for_index(self, hurried: bool) -> None:
        """Point the index at this store's part of Redis. Raises `StoreError` if none is known."""
        assert self._index is not None
        if not (found := self._found or self.find(hurried)):
            # Redis also takes this host's statistics, and its faults must not go unsaid.
            self._alias(replace(self._index, hurried=hurried))
            raise StoreError(Fault.NOT_FOUND, "the store's id is not known")
        redis_of(self._index).serve_as_index_of(found)

    def announce(self) -> None:
        """Tell the hosts that spell the store this way its id. Raises `StoreError`."""
        if (index := self._index) and self._found:
            redis = redis_of(index)
            command = ("SET", self._alias_key, self._found, "EX", _ALIAS_SECONDS)
            index.write(lambda: redis.send(command))

    @property
    def _alias_key(self) -> str:
        return f"kcache-index:id-of:{self.spelling}"

    def _alias(self, index: Tier) -> str:
        redis = redis_of(index)
        command = ("GETRANGE", self._alias_key, 0, _MAX_BYTES)
        return _parse(index.read(lambda: redis.send(command)[0]))

    def _adopt(self, found: str) -> str:
        if found:
            self._due = time.monotonic() + _ASK_AGAIN_SECONDS
            is_new, self._found = found != self.known, found
            if is_new:
                with suppress(StoreError):
                    self._local.put(f".ids/{self.spelling}", found.encode())
        return found


def _false_if_forbidden(request: Callable[[], T]) -> Callable[[], T | bool]:
    def tolerant() -> T | bool:
        try:
            return request()
        except StoreError as fault:
            if fault.reason is not Fault.FORBIDDEN:
                raise
            return False

    return tolerant


def redis_of(index: Tier) -> RedisStore:
    assert isinstance(index.store, RedisStore)
    return index.store


def _parse(data: bytes | bool | None) -> str:
    match = isinstance(data, bytes) and _ID.fullmatch(data)
    return match[1].decode() if match else ""
