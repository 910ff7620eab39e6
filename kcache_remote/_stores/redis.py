"""A store in Redis: on its own, or as the index beside another store."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any, Self

from .._base.forks import PerProcess, importing
from .redis_url import RedisUrl
from .store import BATCH_ATTEMPTS, BATCH_SECONDS, Listed, Store

if TYPE_CHECKING:
    from .redis_client import Link

Command = Sequence[str | bytes | int | float]

# An index can be rebuilt, so its copies expire: what left the store leaves the index too.
_INDEX_SECONDS = 7 * 24 * 3600
# The store behind it may fail at the same moment, and the two together must cost under 5 s.
_INDEX_PATIENCE = 1.25
_LISTED_AT_ONCE = 1000


class RedisStore(Store):
    label = "redis"

    def __init__(self, url: str, prefix: str = "kcache:", expiry: int | None = None) -> None:
        super().__init__(url)
        self.prefix = prefix
        self._server = RedisUrl.parse(url)
        self._expiry = expiry
        self._link = PerProcess(self._new_link)

    @classmethod
    def index(cls, url: str) -> Self:
        """An empty index, until it is told of which store."""
        index = cls(url, expiry=_INDEX_SECONDS)
        index.patience = _INDEX_PATIENCE
        index.serve_as_index_of("unknown")
        return index

    def serve_as_index_of(self, store_id: str) -> None:
        """Keep apart from the indexes of other stores on the same server."""
        self.prefix = f"kcache-index:{store_id}:"

    @property
    def spelling(self) -> str:
        """Without the login, which differs from role to role."""
        return re.sub(r"(?<=://).*@", "", str(self.address)).partition("?")[0]

    def connect(self, *, writable: bool) -> None:
        self._link()

    def warm_up(self) -> None:
        self._link().warm_up()

    def send(self, *commands: Command) -> Sequence[Any]:
        """The replies to commands that each name one whole key, sent in one round trip."""
        return self._link().send(commands)

    def keys(self, beginning: str) -> Iterator[str]:
        """The whole names of the keys that begin so, on every node."""
        return self._link().scan(re.sub(r"[][*?\\]", r"\\\g<0>", beginning) + "*")

    def get(self, name: str, limit: int) -> bytes | None:
        return self.get_many({name: limit})[name]

    def get_many(self, limits: Mapping[str, int]) -> dict[str, bytes | None]:
        reads = [("GETRANGE", self.prefix + name, 0, limit - 1) for name, limit in limits.items()]
        return {name: data or None for name, data in zip(limits, self.send(*reads), strict=True)}

    def size(self, name: str, limit: int) -> int | None:
        return min(self.send(("STRLEN", self.prefix + name))[0], limit) or None

    def put(self, name: str, data: bytes, *, replace: bool = True) -> bool:
        condition = () if replace else ("NX",)
        expiry = ("EX", self._expiry) if self._expiry else ()
        return bool(self.send(("SET", self.prefix + name, data, *condition, *expiry))[0])

    def delete(self, name: str) -> None:
        self.send(("UNLINK", self.prefix + name))

    def list(self, folder: str) -> Iterator[Listed]:
        keys = self.keys(self.prefix + folder)
        while batch := tuple(islice(keys, _LISTED_AT_ONCE)):
            sizes = self.send(*(("STRLEN", key) for key in batch))
            for key, size in zip(batch, sizes, strict=True):
                yield Listed(key.removeprefix(self.prefix), size)

    def _new_link(self) -> Link:
        with importing():
            from .redis_client import Link

            if self.is_batch:
                return Link(self._server, BATCH_SECONDS, BATCH_ATTEMPTS)
            return Link(self._server, self.patience)
