"""Finds, in a stream of records, the one that came nearest to serving a miss."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from .._format.details import DETAILS_NOTE, FUNCTION_NOTE, NoteReader, sections_of
from .._format.key import Details, Key
from .._format.record import Record
from .differences import Difference, compare, distance, is_same_work, of_parts

# An entry that was signed this long after the miss was not there for it, whatever the clocks say.
_CLOCK_SKEW_SECONDS = 60
_LONGEST_GUARDS = 300


@dataclass
class Search:
    key: Key
    details: Details
    function: str
    time: float
    explains_nothing: Callable[[Record], bool]
    same_key: list[Record] = field(default_factory=list)
    nearest: Record | None = None
    differences: list[Difference] = field(default_factory=list)
    _rank: tuple[float, ...] = ()
    _seen: int = 0
    _without_details: int = 0

    def __post_init__(self) -> None:
        self._parts = of_parts(self.key.parts)
        self._notes = NoteReader(self.details)

    def consider(self, record: Record) -> None:
        if record.key.digest == self.key.digest:
            self.same_key.append(record)
        elif record.created < self.time + _CLOCK_SKEW_SECONDS and not self.explains_nothing(record):
            self._seen += 1
            is_namesake = record.notes.get(FUNCTION_NOTE) == self.function.partition(" (")[0]
            if differences := self._compare(record, is_namesake):
                rank = (distance(differences) - is_namesake, not is_namesake, -record.created)
                if self.nearest is None or rank < self._rank:
                    self.nearest, self.differences, self._rank = record, differences, rank

    def _compare(self, record: Record, is_namesake: bool) -> list[Difference]:
        """Nothing for an entry that holds other work altogether."""
        if self.details and (note := record.notes.get(DETAILS_NOTE)):
            is_alike = sections_of(note).get("operations") == self.details.get("operations")
            if not (is_namesake or is_alike):
                return []
            if differences := compare(self.details, self._notes.read(note)):
                return differences
        else:
            self._without_details += bool(self.details)
        # The parts also show what only one side has, such as a custom lowering.
        if is_same_work(self.key.parts, record.key.parts):
            return compare(self._parts, of_parts(record.key.parts))
        return []

    @property
    def was_already_made(self) -> bool:
        """Whether the very entry was signed before the miss. It may not have been sent yet."""
        return any(record.created <= self.time for record in self.same_key)

    def describe_nearest(self) -> dict[str, Any]:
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
        kind = self.key.kind.name
        if self.was_already_made:
            return "its entry had been made, but had not reached the store yet"
        if not self.key.parts:
            return "the store did not have it, and the run recorded nothing to compare"
        if not self._seen:
            return f"the store had no {kind} entry that this host trusts"
        if "exact" in self.key.parts:
            return "its code, options, GPU target or Triton build is new: its key is one digest"
        if not self.details:
            return f"it is new: no {kind} entry in the store was made from the same code"
        cause = "it is new: no entry was made from this function or the same operations"
        if self._without_details:
            return f"{cause}, unless it is among the {self._without_details} with no details"
        return cause

    def guards(self) -> str:
        sizes = ", ".join(f"{name} = {n}" for name, n in self.details.get("sizes", {}).items())
        stored = [
            re.sub(r"L\['(t\d+)'\]", r"\1", record.variant)[:_LONGEST_GUARDS]
            for record in self.same_key
            if record.created <= self.time
        ]
        return (
            "the guards of its entry did not hold"
            + (f" for the sizes {sizes}" if sizes else "")
            + (f": {'; or else '.join(stored)}" if stored else "")
        )
