"""A store's id: a random text that is kept in the store, however hosts spell its address.

.kcache/id                      in the store
kcache-index:id-of:SPELLING     in the index, so that a host that Redis serves need not ask S3
.ids/SPELLING                   in the local tier: the id that this host saw last
"""

import hashlib
import re
import uuid
from contextlib import suppress
from typing import Literal

from .._base.errors import Fault, StoreError
from .._stores.folder import FolderStore
from .._stores.guarded import BACKGROUND, FOREGROUND, GuardedStore, Priority
from .._stores.guarded_redis import GuardedRedis
from .._stores.store import unless_forbidden

FOLDER = ".kcache/"
NAME = f"{FOLDER}id"
_ID = re.compile(rb"\s*([0-9a-f]{32})\s*")
_MAX_BYTES = 64
_ASK_AGAIN_SECONDS = 30.0
# As long as reports of use, which a host with only local hits must file under the right id.
_IN_INDEX_SECONDS = 30 * 24 * 3600


class Identity:
    """Finds out the store's id, and remembers it."""

    def __init__(
        self, local: GuardedStore, index: GuardedRedis | None, store: GuardedStore, *, creates: bool
    ) -> None:
        """`creates` says whether this host gives an id to a store that has none."""
        self.spelling = hashlib.sha256(store.backend.spelling.encode()).hexdigest()[:16]
        """A digest of how this host names the store. It stands in for an id that is not known."""
        self._local, self._index, self._store = local, index, store
        self._creates = creates
        self._key_in_index = f"kcache-index:id-of:{self.spelling}"
        self._found = ""
        self._remembered: str | None = None
        self._ask_again_at = 0.0

    @property
    def known(self) -> str:
        """The id that was found, or else the one seen last under this spelling. Asks no server."""
        if self._remembered is None:
            self._remembered = ""
            with suppress(StoreError):
                self._remembered = _parse(self._local.get(f".ids/{self.spelling}", _MAX_BYTES))
        return self._found or self._remembered

    def find(self, priority: Priority) -> str:
        """Ask the index for the id, or else the store, unless it was found lately.

        Returns an empty text if it stays unknown. Faults are reported, and none is raised.
        """
        is_due = self._store.clock.monotonic() >= self._ask_again_at
        if self._found and not is_due:
            return self._found
        is_folder = isinstance(self._store.backend, FolderStore)  # as quick to ask as the index
        if not is_folder:
            with suppress(StoreError):
                if self._adopt(self._ask_index(priority)):
                    return self._found
        if is_folder or is_due:
            with suppress(StoreError):
                self.confirm(priority)
        return self.known

    def require(self, priority: Priority) -> str:
        """The id, for a request to the index. Raises `StoreError` if it cannot be found."""
        priority = FOREGROUND if priority is FOREGROUND else BACKGROUND
        if found := self._found or self.find(priority):
            return found
        self._ask_index(priority)  # Redis also takes statistics, so its faults must be reported
        raise StoreError(Fault.NOT_FOUND, "the store's id is not known")

    def confirm(self, priority: Priority = BACKGROUND) -> str:
        """Ask the store itself for its id. One that has none gets one, unless this host only reads.

        A host whose rights end at its namespace goes by what it knows. Raises `StoreError`.
        """
        store = self._store

        def read() -> bytes | Literal[False] | None:
            with unless_forbidden():
                return store.backend.get(NAME, _MAX_BYTES)
            return False

        def create() -> None:
            with unless_forbidden():
                store.backend.put(NAME, new_id, replace=is_damaged)

        data = store.read(read, priority)
        if not _parse(data) and self._creates:
            new_id, is_damaged = uuid.uuid4().hex.encode(), isinstance(data, bytes)
            store.write(create, priority)
            data = store.read(read, priority)
        if data is not False and not self._adopt(_parse(data)):
            self._found = self._remembered = ""  # whatever was here before, this is another store
        self._ask_again_at = store.clock.monotonic() + _ASK_AGAIN_SECONDS
        return self.known

    def announce(self) -> None:
        """Put the id in the index, for hosts that spell the store this way. Raises `StoreError`."""
        if self._index and self._found:
            self._index.tell(("SET", self._key_in_index, self._found, "EX", _IN_INDEX_SECONDS))

    def _ask_index(self, priority: Priority) -> str:
        """The id that a writer has announced, or an empty text."""
        command = ("GETRANGE", self._key_in_index, 0, _MAX_BYTES)
        return _parse(self._index and self._index.ask(command, priority))

    def _adopt(self, found: str) -> bool:
        """Take an id as the store's, and keep it on disk. False for an empty one."""
        if found:
            self._ask_again_at = self._store.clock.monotonic() + _ASK_AGAIN_SECONDS
            is_new, self._found = found != self.known, found
            if is_new:
                with suppress(StoreError):
                    self._local.put(f".ids/{self.spelling}", found.encode())
        return bool(found)


def _parse(data: object) -> str:
    """The id in an answer, or an empty text for anything else."""
    match = isinstance(data, bytes) and _ID.fullmatch(data)
    return match[1].decode() if match else ""
