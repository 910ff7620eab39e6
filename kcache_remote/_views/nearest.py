"""Finds, in a stream of records, the one that came nearest to serving a miss."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from .._format.details import DETAILS_NOTE, FUNCTION_NOTE, NoteReader, name_of, sections_of
from .._format.key import Key
from .._format.record import Record
from .._format.wording import Details
from .differences import Difference, compare_details, compare_parts, distance, is_same_work

# An entry that was signed this long after the miss was not there for it, whatever the clocks say.
_CLOCK_SKEW_SECONDS = 60
_LONGEST_VARIANT = 300


@dataclass
class Search:
    """The search for one miss, which happened at the Unix time `time`. Show it every record."""

    key: Key
    details: Details
    function: str
    time: float
    explains_nothing: Callable[[Record], bool]
    """Tells the records that are not to be compared, such as those the run stored afterwards."""
    same_key: list[Record] = field(default_factory=list)
    nearest: Record | None = None
    differences: list[Difference] = field(default_factory=list)
    _rank: tuple[float, ...] = ()
    _seen: int = 0
    _without_details: int = 0

    def __post_init__(self) -> None:
        self._wording = self.key.kind.wording
        self._name = name_of(self.function)
        self._notes = NoteReader(self.details)

    def consider(self, record: Record) -> None:
        """Compare a record with the miss, and keep it if it is the nearest so far."""
        if record.key.digest == self.key.digest:
            self.same_key.append(record)
        elif record.created < self.time + _CLOCK_SKEW_SECONDS and not self.explains_nothing(record):
            self._seen += 1
            is_namesake = record.notes.get(FUNCTION_NOTE) == self._name
            if differences := self._compare(record, is_namesake):
                rank = (distance(differences) - is_namesake, not is_namesake, -record.created)
                if self.nearest is None or rank < self._rank:
                    self.nearest, self.differences, self._rank = record, differences, rank

    def _compare(self, record: Record, is_namesake: bool) -> list[Difference]:
        """List how a record's key differs from the miss's. Empty if it is for other work."""
        if self.details and (note := record.notes.get(DETAILS_NOTE)):
            work = self._wording.work_section
            is_alike = work and sections_of(note).get(work) == self.details.get(work)
            if not (is_namesake or is_alike):
                return []
            if differences := compare_details(self.details, self._notes.read(note), self._wording):
                return differences
        else:
            self._without_details += bool(self.details)
        # The parts also show what only one side has, such as a custom lowering.
        if is_same_work(self.key.parts, record.key.parts, self._wording):
            return compare_parts(self.key.parts, record.key.parts, self._wording)
        return []

    @property
    def was_already_made(self) -> bool:
        """Whether the very entry was signed before the miss. It may not have been sent yet."""
        return any(record.created <= self.time for record in self.same_key)

    def describe_nearest(self) -> dict[str, Any]:
        """The nearest entry and its differences, as `--json` shows them."""
        assert self.nearest is not None
        return {
            "key": self.nearest.key.digest,
            "namespace": self.nearest.namespace,
            "function": self.nearest.notes.get(FUNCTION_NOTE, ""),
            "host": self.nearest.notes.get("host", ""),
            "created": self.nearest.created,
            "differences": [vars(difference) for difference in self.differences],
        }

    def why_nothing_is_near(self) -> str:
        """The cause to give when no entry could be compared."""
        kind = self.key.kind.name
        if self.was_already_made:
            return "its entry had been made, but had not reached the store yet"
        if not self.key.parts:
            return "the store did not have it, and the run recorded nothing to compare"
        if not self._seen:
            return f"the store had no {kind} entry that this host trusts"
        for part in self._wording.when_new.keys() & self.key.parts.keys():
            return self._wording.when_new[part]
        if not self.details:
            return f"it is new: no {kind} entry in the store was made from the same code"
        cause = "it is new: no entry was made from this function"
        cause += f" or the same {work}" if (work := self._wording.work_section) else ""
        if self._without_details:
            return f"{cause}, unless it is among the {self._without_details} with no details"
        return cause

    def why_no_variant_fits(self) -> str:
        """The cause to give when the key had entries, and the lookup accepted none of them."""
        earlier = (record for record in self.same_key if record.created <= self.time)
        stored = [record.variant[:_LONGEST_VARIANT] for record in earlier]
        if self._wording.variants:
            return self._wording.variants(self.details, stored)
        return f"none of its entry's variants was accepted: {', '.join(map(repr, stored))}"
