"""What the cache did, as one line of JSON for each event, filed by run and process."""

import fcntl
import json
import logging
import os
import re
import uuid
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, fields
from enum import StrEnum
from itertools import takewhile
from pathlib import Path

from .._base.clock import SYSTEM_CLOCK, Clock
from .._base.errors import KcacheError
from .._base.files import DRAFT_PATTERN
from .._format.key import Policy, digest

log = logging.getLogger("kcache")

RUN_VARIABLE = "_KCACHE_RUN"
"""Inherited by compile workers and other children, so that their events count as one run."""
RUNS_KEPT = 200
LOSSES_FILE = "misses.json"
"""In the folder of a run that has missed: by report, the seconds that were sent to the fleet."""
_RUN_NAME = re.compile(r"\d{17}-[0-9a-f]{8}")
_FILE_OF_A_RUN = re.compile(
    r"\d+\.jsonl|[0-9a-f]{16}\.diff|stores\.txt|reported\.(json|lock|new)|misses\.json|"
    r"[\w-]+\.(outage|\d+)|" + DRAFT_PATTERN
)


class Outcome(StrEnum):
    """What an event is about."""

    HIT = "hit"
    MISS = "miss"
    BYPASS = "bypass"
    REFUSAL = "refusal"
    WRITE = "write"
    ERROR = "error"
    VERIFICATION = "verification"
    COMPILE = "compile"
    """What a miss cost."""
    COMPILE_UNCACHED = "compile-uncached"
    """What a bypass cost."""
    BUILT = "built"
    """Work was done for an entry, whether or not this host shares it."""
    EXCUSED = "excused"
    """A missed key is not meant to have an entry."""


class MissReason(StrEnum):
    """Why a lookup gave no entry, where no `Refusal` says why."""

    ABSENT = "absent"
    NOT_INDEXED = "not-indexed"
    """The index had none, and a sweep spared the store."""
    OTHER_VARIANTS = "other-variants"
    PURGED = "purged"
    UNUSABLE = "unusable"
    """It was found, but did not load."""
    BEING_VERIFIED = "being-verified"
    """It was found, but KCACHE_VERIFY has it compiled afresh."""
    STORE_UNAVAILABLE = "store-unavailable"


@dataclass
class Event:
    """One thing that the cache did. Each outcome uses only some of the fields."""

    outcome: Outcome
    kind: str = ""
    key: str = ""
    tier: str = ""
    """A tier's label. For an error that is no store's, the action that failed."""
    reason: str = ""
    size: int = 0
    """Bytes moved to or from the shared stores."""
    saved_seconds: float = 0.0
    time: float = 0.0
    """The Unix time. `Journal.record` fills it in."""
    function: str = ""
    """The user's function that was being compiled, as "NAME (FILE:LINE)"."""
    compile_seconds: float = 0.0
    """What the work took that followed a miss or a bypass."""
    policy: str = Policy.CONTENT
    variant: str = ""
    """For a hit, a build, or a miss of what was found, the entry's `variant_mark`."""
    evidence: str = field(default="", repr=False)
    """For a miss, the key's policy, parts and details, packed. For a refusal, what was wrong."""


def new_run() -> str:
    """Make a name for a run. Names sort by their starting time."""
    return f"{int(SYSTEM_CLOCK.now() * 1e6):017}-{uuid.uuid4().hex[:8]}"


def start_of(run: Path) -> float:
    """The Unix time at which a run began, from its name. Zero for a name from elsewhere."""
    return int(run.name[:17]) / 1e6 if _RUN_NAME.fullmatch(run.name) else 0.0


def variant_mark(variant: str) -> str:
    """A short digest by which events tell a key's variants apart."""
    return digest(variant)[:16] if variant else ""


class Journal:
    """Writes one run's events and warnings. A disk that fails loses them, and raises nothing."""

    def __init__(
        self,
        directory: Path,
        run: str,
        clock: Clock = SYSTEM_CLOCK,
        on_event: Callable[[], None] = lambda: None,
    ) -> None:
        self.folder = directory / "runs" / run
        self._directory, self._clock, self._on_event = directory, clock, on_event
        self._warned: set[object] = set()
        self._is_held = False

    def record(self, event: Event) -> None:
        """Append an event to this process's own file."""
        event.time = event.time or self._clock.now()
        log.debug("%s", event)
        values = {name: value for name, value in vars(event).items() if value}
        self.append(f"{os.getpid()}.jsonl", json.dumps(values) + "\n")
        self._on_event()

    def append(self, name: str, text: str) -> Path:
        """Append text to a file in this run's folder, and return the file's path."""
        self.begin()
        with suppress(OSError), (self.folder / name).open("a") as file:
            file.write(text)
        return self.folder / name

    def begin(self) -> None:
        """Make this run's folder, so that the run is listed even if nothing happens in it."""
        with suppress(OSError):
            if not (self._is_held and self.folder.is_dir()):
                self._begin()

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
        """Log a warning, unless one on this topic was logged before."""
        if topic not in self._warned:
            self._warned.add(topic)
            log.warning("kcache: %s", message)


def runs(directory: Path) -> list[Path]:
    """This host's recorded runs, oldest first."""
    return named_as_runs(directory / "runs")


def named_as_runs(folder: Path) -> list[Path]:
    """The paths in a folder that have a run's name, oldest first. Others are not kcache's."""
    return sorted(path for path in folder.glob("*") if _RUN_NAME.fullmatch(path.name))


def _remove_unless_held(run: Path) -> None:
    """Remove an old run's files and folder, unless one of its processes still lives."""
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
    """The eight characters by which the commands name a run."""
    return run.name.rpartition("-")[2]


def find_run(directory: Path, name: str = "last") -> Path:
    """Find a run by its name, the start of its short name, or "last". Raises `KcacheError`."""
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
    """Yield all of a run's events, process by process."""
    return read_new_events(run, {})


def read_new_events(run: Path, offsets: dict[str, int]) -> Iterator[Event]:
    """Yield a run's events beyond `offsets`, the bytes read of each file, and advance those."""
    known = {each.name for each in fields(Event)}
    for path in sorted(run.glob("*.jsonl")):
        with suppress(FileNotFoundError), path.open("rb") as lines:
            lines.seek(offsets.setdefault(path.name, 0))
            for line in takewhile(lambda line: line.endswith(b"\n"), lines):
                offsets[path.name] += len(line)
                with suppress(ValueError, TypeError, AttributeError):  # cut short by a kill
                    values = {k: v for k, v in json.loads(line).items() if k in known}
                    yield Event(Outcome(values.pop("outcome", "")), **values)
