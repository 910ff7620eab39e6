"""What a store must do. Retries, deadlines and checks all happen above it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from .._base.errors import Fault, StoreError
from .._base.redact import Url
from .._base.threads import parallel_map
from .deadline import STEP_BYTES, progress

PARALLEL_READS = 32
# For each request of a command, which should outwait a passing fault.
COMMAND_SECONDS, COMMAND_ATTEMPTS = 60.0, 5


class Listed(NamedTuple):
    """One name in a store's listing."""

    name: str
    size: int
    modified: float | None = None
    """The Unix time of the last write, where the store can tell."""


class Store(ABC):
    """Bytes by name, for one URL. Names are relative paths with "/" between their parts.

    The constructor does no I/O and raises `SettingError` for a bad URL. Every other method raises
    only `StoreError`, makes one attempt, and is safe across threads and forks.
    `kcache_remote.testing.check_store` tests what can be tested while the server works.
    """

    label: str
    """What statistics call this store, such as "s3"."""
    patience: float = 2.5
    """The timeout: the seconds that a program may lose to this store when it hangs or is slow."""
    serves_command = False
    """Whether a command uses it rather than a program, so that long timeouts are right."""
    keeps_deleted = False
    """Whether it was seen to keep an older version of something that it deleted."""

    def __init__(self, url: str) -> None:
        self.url = url
        self.address = Url.parse(url)
        """The URL as messages show it, without any secret."""

    @property
    def spelling(self) -> str:
        """A text that says where the store is, from this host's settings alone. Holds no secret."""
        return str(self.address)

    def import_libraries(self) -> None:  # noqa: B027 - optional
        """Import what `connect` will need, and reach no server."""

    @abstractmethod
    def connect(self, *, writable: bool) -> None:
        """Load libraries and credentials. It is called first, and has a longer deadline."""

    @abstractmethod
    def get(self, name: str, limit: int) -> bytes | None:
        """Read at most the first `limit` bytes. None if there is no such name."""

    def size(self, name: str, limit: int) -> int | None:
        """The length of what `get` would give. Override it where that takes no download."""
        return None if (data := self.get(name, limit)) is None else len(data)

    def get_many(self, limits: Mapping[str, int]) -> dict[str, bytes | None]:
        """Call `get` for each name and its limit, side by side. A forbidden name gives None."""

        def read(name: str) -> bytes | None:
            data = None
            with unless_forbidden():
                data = self.get(name, limits[name])
            progress(STEP_BYTES // PARALLEL_READS)
            return data

        return dict(zip(limits, parallel_map(read, limits, PARALLEL_READS), strict=True))

    @abstractmethod
    def put(self, name: str, data: bytes, *, replace: bool = True) -> bool:
        """Store all of `data` or none. False if the name exists and `replace` is off."""

    @abstractmethod
    def delete(self, name: str) -> None:
        """Remove the name, if it exists."""

    @abstractmethod
    def list(self, folder: str) -> Iterator[Listed]:
        """Yield everything below `folder`, which ends in "/", in no particular order."""


@contextmanager
def unless_forbidden(then: Callable[[StoreError], object] = lambda fault: None) -> Iterator[None]:
    """Leave the block without an error if the store forbids a request, and call `then`.

    That answer shows a store that works. Some servers give it for a name that does not exist.
    """
    try:
        yield
    except StoreError as fault:
        if fault.reason is not Fault.FORBIDDEN:
            raise
        then(fault)
