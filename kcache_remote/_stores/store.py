"""Where bytes are kept. Stores are dumb: retries, deadlines and checks happen above them."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from importlib.metadata import EntryPoint, entry_points
from typing import NamedTuple
from urllib.parse import unquote

from .._base.errors import Fault, SettingError, StoreError
from .._base.redact import Url, redact
from .deadline import STEP_BYTES, progress, start

PARALLEL_READS = 32
BATCH_SECONDS, BATCH_ATTEMPTS = 60.0, 5
"""For each request of a command's."""
_EXAMPLES = "Use s3://BUCKET/PREFIX, redis://HOST:PORT, rediss://HOST:PORT or a folder's path."
# "s3:/bucket", "s3//bucket" and "host:6379" are slips, not folders that someone meant to create.
_MISTYPED = re.compile(r"(?i)[^/]*:.*|(?:s3|rediss?|file|https?)//.*", re.DOTALL)

_entry_points: dict[str, EntryPoint] = {}


class Listed(NamedTuple):
    name: str
    size: int
    modified: float | None = None
    """The Unix time of the last write, where the store can tell."""


class Store(ABC):
    """Bytes by name, for one URL. Names are relative paths with "/" between their parts.

    The constructor does no I/O and raises `SettingError` for a bad URL. Every other method raises
    `StoreError`, makes one attempt, and is safe across threads and forks.
    """

    label: str
    """What statistics call this store, such as "s3"."""
    patience: float = 2.5
    """The seconds that a program may lose to this store when it hangs or turns slow."""
    is_batch = False
    """Whether a command uses it, which should outwait a passing fault and not hurry on."""
    keeps_deleted = False
    """Whether it was seen to keep an older version of something that it deleted."""

    def __init__(self, url: str) -> None:
        self.url = url
        self.address = Url.parse(url)
        """How messages name it."""

    @property
    def spelling(self) -> str:
        """All that this host knows of where the store is, without asking it. Holds no secret."""
        return str(self.address)

    def import_libraries(self) -> None:  # noqa: B027 - optional
        """Import what `connect` will need, and reach no server."""

    @abstractmethod
    def connect(self, *, writable: bool) -> None:
        """Load libraries and credentials. It comes first, and has a longer deadline."""

    def warm_up(self) -> None:  # noqa: B027 - optional
        """Open a connection ahead of the first request, where that takes no request."""

    @abstractmethod
    def get(self, name: str, limit: int) -> bytes | None:
        """At most the first `limit` bytes, or None if there is no such name."""

    def size(self, name: str, limit: int) -> int | None:
        """The length of what `get` would give. Override it where that takes no download."""
        return None if (data := self.get(name, limit)) is None else len(data)

    def get_many(self, limits: Mapping[str, int]) -> dict[str, bytes | None]:
        """`get` for each name and its limit, all at once. Names that are forbidden are None."""
        unread, found = list(reversed(list(limits))), dict.fromkeys(limits)

        def read() -> None:
            while True:
                try:
                    name = unread.pop()
                except IndexError:
                    return
                try:
                    found[name] = self.get(name, limits[name])
                except StoreError as fault:
                    if fault.reason is not Fault.FORBIDDEN:
                        unread.clear()
                        raise
                progress(STEP_BYTES // PARALLEL_READS)

        for reader in [start(read) for _ in range(min(len(limits), PARALLEL_READS))]:
            reader.result()
        return found

    @abstractmethod
    def put(self, name: str, data: bytes, *, replace: bool = True) -> bool:
        """Store all of `data` or none. False if the name exists and `replace` is off."""

    @abstractmethod
    def delete(self, name: str) -> None:
        """Remove the name, if it exists."""

    @abstractmethod
    def list(self, folder: str) -> Iterator[Listed]:
        """Everything below `folder`, which ends in "/", in no particular order."""


def normalize_url(text: str) -> str:
    """One spelling for each store: a lower-case scheme, an absolute path, no trailing slash."""
    scheme, separator, rest = text.partition("://")
    if not separator:
        if _MISTYPED.fullmatch(text) or "PRIVATE KEY" in text:
            raise SettingError(f"{redact(text)} is neither a URL nor a path. {_EXAMPLES}")
        return "file://" + absolute_path(text)
    if scheme.lower() == "file":
        path = unquote(re.sub(r"^localhost(?=/)", "", rest))
        if not path.startswith(("/", "~", ".")):
            raise SettingError(f"{redact(text)} names no absolute path. Write file:///PATH.")
        return "file://" + absolute_path(path)
    return f"{scheme.lower()}://{rest if '?' in rest else rest.rstrip('/')}"


def absolute_path(text: str) -> str:
    return os.path.abspath(os.path.expanduser(os.path.expandvars(text)))  # noqa: PTH100, PTH111


def store_for(url: str) -> Store:
    """The store that is registered, in the group `kcache.stores`, for a normalized URL's scheme."""
    scheme = url.partition("://")[0]
    if entry_point := _registered(scheme):
        store: Store = entry_point.load()(url)
        return store
    hint = " An S3 server's address goes in AWS_ENDPOINT_URL." if scheme.startswith("http") else ""
    raise SettingError(f"no store handles {redact(scheme)}://. {_EXAMPLES}{hint}")


def _registered(scheme: str) -> EntryPoint | None:
    """Listing the installed packages is slow, so it is repeated only for an unknown scheme."""
    if scheme not in _entry_points:
        _entry_points.update({e.name: e for e in reversed([*entry_points(group="kcache.stores")])})
    return _entry_points.get(scheme)
