"""A store in Redis: on its own, or as the index beside another store."""

from __future__ import annotations

import copy
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any, Self

from .._base.forks import PerProcess, importing
from .redis_url import RedisUrl
from .store import COMMAND_ATTEMPTS, COMMAND_SECONDS, Listed, Store

if TYPE_CHECKING:
    from .redis_client import RedisClient

Command = Sequence[str | bytes | int | float]

_LISTED_AT_ONCE = 1000


class RedisStore(Store):
    """Keeps each name under a prefix, as one Redis string that may expire."""

    label = "redis"

    def __init__(self, url: str, prefix: str = "kcache:", expiry: int | None = None) -> None:
        super().__init__(url)
        self.prefix = prefix
        self._server = RedisUrl.parse(url)
        self._expiry = expiry
        self._client = PerProcess(self._new_client)

    def under(self, prefix: str, expiry: int) -> Self:
        """A store for other keys of the same server, which shares this one's connections."""
        other = copy.copy(self)
        other.prefix, other._expiry = prefix, expiry
        return other

    @property
    def spelling(self) -> str:
        """The server's address without the login, which differs from role to role."""
        return re.sub(r"(?<=://).*@", "", str(self.address)).partition("?")[0]

    def connect(self, *, writable: bool) -> None:
        self._client()

    def send(self, *commands: Command) -> Sequence[Any]:
        """Send commands in one round trip, and return their replies. Each names one whole key."""
        return self._client().send(commands)

    def keys(self, beginning: str) -> Iterator[str]:
        """Yield the whole names of the keys that begin so, from every node."""
        return self._client().scan(re.sub(r"[][*?\\]", r"\\\g<0>", beginning) + "*")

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

    def _new_client(self) -> RedisClient:
        with importing():
            from .redis_client import RedisClient

            if self.serves_command:
                return RedisClient(self._server, COMMAND_SECONDS, COMMAND_ATTEMPTS)
            return RedisClient(self._server, self.patience)
