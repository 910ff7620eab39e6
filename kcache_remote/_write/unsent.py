"""The uploads that have failed and wait for another try, within a bound on their memory."""

from .._base.errors import Fault
from .._events.journal import Event, Journal, Outcome
from .upload import Upload

# For entries that wait in memory because the local tier could not keep them.
_HELD_BYTES = 256 << 20


class Unsent:
    """One process's failed uploads, and those that it has lost. Called under the queue's lock."""

    def __init__(self, journal: Journal) -> None:
        self.uploads: dict[str, Upload] = {}
        """By id, oldest first."""
        self.lost: set[str] = set()
        self.has_new_losses = False
        self._journal = journal
        self._bytes_in_memory = 0

    def add(self, upload: Upload) -> None:
        """Keep an upload. Past the bound, the oldest go, and are lost unless they are on disk."""
        self.uploads[upload.id] = upload
        self._bytes_in_memory += upload.bytes_in_memory
        while self._bytes_in_memory > _HELD_BYTES and len(self.uploads) > 1:
            self.remove(oldest := next(iter(self.uploads.values())))
            if oldest.blobs_in_memory:
                self.lose(oldest)

    def remove(self, upload: Upload) -> None:
        """Stop keeping an upload, if it is kept."""
        if kept := self.uploads.pop(upload.id, None):
            self._bytes_in_memory -= kept.bytes_in_memory

    def lose(self, upload: Upload) -> None:
        """Count and warn of an upload whose blobs are gone."""
        if upload.id in self.lost:  # an earlier listing of the outbox can queue it again
            return
        self.lost.add(upload.id)
        self.has_new_losses = True
        self._journal.record(Event(Outcome.ERROR, tier="upload queue", reason=Fault.FULL))
        self._journal.warn_once(
            "lost",
            "entries that waited for upload were dropped for lack of room, and will be compiled "
            "again. To outlast longer outages, raise KCACHE_DIR_SIZE or free its disk.",
        )
