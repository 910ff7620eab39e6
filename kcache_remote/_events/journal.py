"""What the cache did, as one line of JSON for each event, filed by run and process."""

import fcntl
import json
import logging
import os
import re
import time
import uuid
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, fields
from enum import StrEnum
from itertools import takewhile
from pathlib import Path

from .._base.errors import KcacheError

log = logging.getLogger("kcache")

RUN_VARIABLE = "_KCACHE_RUN"
"""Inherited by compile workers and other children, so that their events count as one run."""
RUNS_KEPT = 200
_RUN_NAME = re.compile(r"\d{17}-[0-9a-f]{8}")
_FILE_OF_A_RUN = re.compile(
    r"\d+\.jsonl|[0-9a-f]{16}\.diff|stores\.txt|reported\.(json|lock|new)|[\w-]+\.(outage|\d+)"
)


class Outcome(StrEnum):
    HIT = "hit"
    MISS = "miss"
    BYPASS = "bypass"
    REFUSAL = "refusal"
    WRITE = "write"
    ERROR = "error"
    VERIFICATION = "verification"
    COMPILE = "compile"


@dataclass
class Event:
    outcome: Outcome
    kind: str = ""
    key: str = ""
    tier: str = ""
    reason: str = ""
    size: int = 0
    """Bytes moved to or from the shared stores."""
    saved_seconds: float = 0.0
    time: float = field(default_factory=time.time)
    function: str = ""
    """The user's function that was being compiled, as "NAME (FILE:LINE)"."""
    compile_seconds: float = 0.0
    """What the work took that followed a miss."""
    evidence: str = field(default="", repr=False)
    """For a miss, the key's policy, parts and details, packed. For a refusal, what was wrong."""


def new_run() -> str:
    """A name that sorts by starting time."""
    return f"{time.time_ns() // 1000:017}-{uuid.uuid4().hex[:8]}"


class Journal:
    def __init__(self, directory: Path, run: str) -> None:
        self.folder = directory / "runs" / run
        self.after_each_event: Callable[[Event], None] = lambda event: None
        self._directory = directory
        self._warned: set[object] = set()
        self._is_held = False

    def record(self, event: Event) -> None:
        """Append to this process's own file. Statistics are not worth failing a program for."""
        log.debug("%s", event)
        values = {name: value for name, value in vars(event).items() if value}
        self.append(f"{os.getpid()}.jsonl", json.dumps(values) + "\n")
        self.after_each_event(event)

    def append(self, name: str, text: str) -> Path:
        """Add to a file among this run's events."""
        with suppress(OSError):
            if not (self._is_held and self.folder.is_dir()):
                self._begin()
            with (self.folder / name).open("a") as file:
                file.write(text)
        return self.folder / name

    def _begin(self) -> None:
        """Hold this run's folder for as long as the process lives, and remove the oldest runs."""
        self.folder.mkdir(parents=True, exist_ok=True)
        self._is_held, folder = True, os.open(self.folder, os.O_RDONLY)
        weakref.finalize(self, os.close, folder).atexit = False
        with suppress(OSError):  # some file systems lock no folders
            fcntl.flock(folder, fcntl.LOCK_SH | fcntl.LOCK_NB)
        for old in set(runs(self._directory)[:-RUNS_KEPT]) - {self.folder}:
            with suppress(OSError):
                _remove_unless_held(old)

    def warn_once(self, topic: object, message: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            log.warning("kcache: %s", message)


def runs(directory: Path) -> list[Path]:
    """This host's recorded runs, oldest first."""
    return named_as_runs(directory / "runs")


def named_as_runs(folder: Path) -> list[Path]:
    """Oldest first. Other programs keep folders called runs too."""
    return sorted(path for path in folder.glob("*") if _RUN_NAME.fullmatch(path.name))


def _remove_unless_held(run: Path) -> None:
    folder = os.open(run, os.O_RDONLY | os.O_NOFOLLOW)
    try:
        try:
            fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if isinstance(error, BlockingIOError):
                return
        for path in run.iterdir():
            if _FILE_OF_A_RUN.fullmatch(path.name):
                path.unlink()
        run.rmdir()
    finally:
        os.close(folder)


def short_name(run: Path) -> str:
    return run.name.rpartition("-")[2]


def find_run(directory: Path, name: str = "last") -> Path:
    """By its name, or by the beginning of its short name."""
    if not (recorded := runs(directory)):
        raise KcacheError(f"no runs are recorded in {directory}. Try `kcache run -- COMMAND`.")
    if name == "last":
        return recorded[-1]
    found = [run for run in recorded if run.name == name or short_name(run).startswith(name)]
    if len(found) != 1:
        problem = f"{len(found)} runs have" if found else "no run has"
        raise KcacheError(f"{problem} a name that begins with {name!r}. `kcache runs` lists them.")
    return found[0]


def read_events(run: Path) -> Iterator[Event]:
    """Each process's events in turn."""
    return read_new_events(run, {})


def read_new_events(run: Path, offsets: dict[str, int]) -> Iterator[Event]:
    """Those beyond `offsets`, which says how much of each file was read, and is moved on."""
    known = {each.name for each in fields(Event)}
    for path in sorted(run.glob("*.jsonl")):
        with suppress(FileNotFoundError), path.open("rb") as lines:
            lines.seek(offsets.setdefault(path.name, 0))
            for line in takewhile(lambda line: line.endswith(b"\n"), lines):
                offsets[path.name] += len(line)
                with suppress(ValueError, TypeError, AttributeError):  # cut short by a kill
                    values = {k: v for k, v in json.loads(line).items() if k in known}
                    yield Event(Outcome(values.pop("outcome", "")), **values)
