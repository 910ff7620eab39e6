"""An entry on its way to the store."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from .._format.blobs import BlobRef
from .._format.record import SignedRecord


@dataclass(frozen=True)
class Upload:
    """A signed record to send, and what is known of it. Most keep their blobs in the local tier."""

    signed: SignedRecord
    blobs_in_memory: Mapping[BlobRef, bytes] = field(default_factory=dict)
    """The blobs that the local tier could not keep."""
    in_store: bool = False
    """It was just read from the store, so only the index can lack it."""
    from_outbox: bool = False
    """Another process made it, and any may be sending it too."""
    was_hit: bool = False
    """It was a hit on this host, so the store's copy is checked by its sizes, with no download."""
    outbox_name: str = ""
    store_id: str = ""
    """The id of the store that it was queued for, if another program did that."""

    @property
    def id(self) -> str:
        """Its record's id."""
        return self.signed.id

    @property
    def bytes_in_memory(self) -> int:
        """The memory that it takes while it waits."""
        return len(self.signed.data) + sum(map(len, self.blobs_in_memory.values()))
