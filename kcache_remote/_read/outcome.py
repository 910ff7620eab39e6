"""What a lookup returns: a hit, or a miss with its cause."""

from dataclasses import dataclass
from typing import NamedTuple

from .._base.errors import EntryError, Refusal
from .._events.journal import MissReason
from .._format.entry import Entry
from .._format.record import SignedRecord
from .._tiers.tier import Role, Tier


class Refused(NamedTuple):
    """A record or blob that failed a check, and the tier that gave it."""

    tier: Tier
    error: EntryError


@dataclass(frozen=True)
class Hit:
    """An entry that passed every check."""

    signed: SignedRecord
    entry: Entry
    record_from: Role
    farthest: Tier
    """The farthest tier that its record or any of its blobs came from."""
    bytes_read: int
    """From the shared tiers."""
    refusals: tuple[Refused, ...]
    """What failed a check on the way to it."""
    unusable: tuple[SignedRecord, ...]
    """Trusted records on the way whose entries do not work. This process's `put` replaces them."""


@dataclass(frozen=True)
class Miss:
    """No tier had an entry to serve. `refusals` and `unusable` are as for a `Hit`."""

    reason: MissReason | Refusal
    refusals: tuple[Refused, ...]
    unusable: tuple[SignedRecord, ...]
