"""Results that are printed as they come, as text or as one JSON object, under a progress bar."""

import json
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sized
from datetime import UTC, datetime
from typing import Any, Self, TypeVar

from rich.filesize import decimal

from .._admin.inventory import TRUSTED, Stored
from .._base.errors import EntryError
from .._format.selection import function_of, gpu_of, torch_of
from .._views.text import counted, printable

T = TypeVar("T")

_ROW = "{:12}  {:16}  {:>9}  {:16}  {:15}  {:16}  {}"
_HEADING = _ROW.format("KEY", "KIND", "SIZE", "WRITTEN (UTC)", "SIGNER", "HOST", "ABOUT")


class Output:
    """Prints a command's results. In JSON they are a list under "entries", beside the totals.

    While it is entered, it shows progress bars if stderr is a terminal.
    """

    def __init__(self, as_json: bool) -> None:
        self.as_json = as_json
        self.count = 0
        self._bars = None
        if sys.stderr.isatty():
            from rich import progress
            from rich.console import Console

            self._bars = progress.Progress(
                progress.TextColumn("{task.description}"),
                progress.BarColumn(),
                progress.MofNCompleteColumn(),
                progress.TimeElapsedColumn(),
                console=Console(stderr=True, soft_wrap=True),
                transient=True,
                redirect_stdout=sys.stdout.isatty(),
            )

    def __enter__(self) -> Self:
        if self._bars:
            self._bars.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bars:
            self._bars.stop()

    def track(self, items: Iterable[T], title: str) -> Iterator[T]:
        """Yield the items, and show their progress under a title."""
        if self._bars is None:
            yield from items
            return
        task = self._bars.add_task(title, total=len(items) if isinstance(items, Sized) else None)
        for item in items:
            yield item
            self._bars.advance(task)
        self._bars.remove_task(task)

    def item(self, fields: Mapping[str, Any], text: str, heading: str = "") -> None:
        """Print one result: its `fields` in JSON, or else its `text`, the first under `heading`."""
        if self.as_json:
            print(" ," if self.count else '{"entries": [\n  ', json.dumps(fields), sep="")
        else:
            print(f"{heading}\n{text}" if heading and not self.count else text)
        self.count += 1

    def entry(self, stored: Stored) -> None:
        """Print one entry, as `kcache ls` lists it."""
        self.item(fields := describe(stored), "" if self.as_json else _row(fields), _HEADING)

    def finish(self, totals: Mapping[str, Any], text: str) -> None:
        """End the output: with the `totals` in JSON, or else with `text`."""
        if self.as_json:
            opening = "" if self.count else '{"entries": ['
            print(f"{opening}], {json.dumps(totals).removeprefix('{')}")
        else:
            print(text)

    def outcomes(
        self, results: Iterable[tuple[Stored, str]], title: str, expected: Iterable[str]
    ) -> Counter[str]:
        """Count the results by outcome, and print the entries whose outcome is not `expected`."""
        counts: Counter[str] = Counter()
        for stored, outcome in self.track(results, title):
            counts[outcome] += 1
            if outcome not in expected:
                self.entry(stored)
        return counts


def describe(stored: Stored) -> dict[str, Any]:
    """The fields that a listing gives for an entry."""
    record, signer = stored.record, stored.signer
    return {
        "key": record.key.digest,
        "kind": record.key.kind.name,
        "slot": stored.slot,
        "namespace": record.namespace,
        "status": stored.status,
        "problem": stored.verdict.detail if isinstance(stored.verdict, EntryError) else "",
        "bytes": stored.size,
        "created": record.created,
        "signer": signer.fingerprint if signer else "",
        "host": record.notes.get("host", ""),
        "name": function_of(record),
        "torch": torch_of(record),
        "gpu": gpu_of(record),
        "compile_seconds": record.compile_seconds,
    }


def _row(fields: Mapping[str, Any]) -> str:
    """Format an entry's fields as a row of the listing."""
    about = [fields["name"], fields["torch"] and f"torch {fields['torch']}", fields["gpu"]]
    if fields["status"] != TRUSTED:
        about = [fields["status"].upper(), fields["problem"]]
    return _ROW.format(
        fields["key"][:12],
        fields["kind"],
        decimal(fields["bytes"]),
        date(fields["created"]),
        fields["signer"][:15] or "-",
        printable(fields["host"]) or "-",
        printable(", ".join(filter(None, about))),
    ).rstrip()


def date(time: float) -> str:
    """Format a Unix time in UTC, to the minute. It is "-" for zero or a time out of range."""
    try:
        return f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M}" if time else "-"
    except (OverflowError, ValueError, OSError):
        return "-"


def entries(count: int) -> str:
    """A number of entries in words, such as "1 entry"."""
    return counted(count, "entry", "entries")


def others(counts: Mapping[str, int], done: str) -> str:
    """The end of a summary's sentence, which counts the outcomes other than `done` as skipped."""
    rest = [f"{count:,} {outcome}" for outcome, count in counts.items() if outcome != done]
    return f"; skipped {', '.join(rest)}." if rest else "."
