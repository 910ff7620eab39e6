"""Purges as they are stored: rules that say which records no host may serve.

The list is not signed. It can only cause misses, as can anyone who is able to write it.
"""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, fields, replace
from functools import cached_property
from typing import Any

from .record import SignedRecord
from .selection import Selection

MAX_LIST_BYTES = 1 << 20
AFTER_NOTE = "after-purges"
CLOCK_ERROR_SECONDS = 24 * 3600
_FORMAT = 1


@dataclass(frozen=True)
class Purge:
    """One run of `kcache purge`, as a rule."""

    selection: Selection
    """It ends at the time of the purge, so that what is compiled afterwards is served."""
    ids: tuple[str, ...] = ()
    """Records that were dated later still, by a writer whose clock ran ahead."""
    name: str = ""
    """Work that is done after the purge gives this in a note, which no clock can get wrong.

    Without that note, a record counts as older unless it is dated over a day later.
    """

    def covers(self, signed: SignedRecord) -> bool:
        """Whether this purge withdraws the record."""
        if self.ids and signed.id in self.ids:
            return True
        is_after = self.name and self.name in signed.record.notes.get(AFTER_NOTE, "").split()
        return not is_after and self.reach.matches(signed.record, signed.signer)

    @cached_property
    def reach(self) -> Selection:
        """The selection, with its end put a day later for a named purge, since clocks differ."""
        error = CLOCK_ERROR_SECONDS if self.name else 0
        return replace(self.selection, until=(self.selection.until or 0) + error)


def encode_purges(purges: Iterable[Purge]) -> bytes:
    """Write a list of purges as JSON."""
    items = [asdict(purge.selection) | {"ids": purge.ids, "name": purge.name} for purge in purges]
    brief = [{name: value for name, value in item.items() if value} for item in items]
    return json.dumps({"format": _FORMAT, "purges": brief}, separators=(",", ":")).encode()


def decode_purges(data: bytes) -> list[Purge] | None:
    """Read a list of purges. None if it is damaged.

    A condition from a later release is left out, which purges more.
    """
    try:
        return [_purge(item) for item in json.loads(data)["purges"]]
    except (KeyError, TypeError, ValueError, OverflowError, RecursionError):
        return None


def _purge(item: Any) -> Purge:
    conditions: dict[str, Any] = {"until": float(item["until"])}
    for each in fields(Selection):
        if each.name in item:
            value = item[each.name]
            if isinstance(each.default, tuple):
                conditions[each.name] = tuple(map(str, value))
            else:
                conditions[each.name] = float(value) if each.default is None else str(value)
    ids = tuple(map(str, item.get("ids", ())))
    return Purge(Selection(**conditions), ids, str(item.get("name", "")))
