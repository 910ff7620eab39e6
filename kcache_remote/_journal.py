"""What the cache did, as one line of JSON for each event, filed by run and process."""

import json
import logging
import os
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, fields
from enum import StrEnum
from pathlib import Path

log = logging.getLogger("kcache")

RUN_VARIABLE = "_KCACHE_RUN"
"""Inherited by compile workers and other children, so that their events count as one run."""
_RUNS_KEPT = 200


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
        self._directory = directory
        self._run = run
        self._warned: set[object] = set()

    def record(self, event: Event) -> None:
        """Append to this process's own file. Statistics are not worth failing a program for."""
        log.debug("%s", event)
        values = {name: value for name, value in vars(event).items() if value}
        self.append(f"{os.getpid()}.jsonl", json.dumps(values) + "\n")

    def append(self, name: str, text: str) -> Path:
        """Add to a file among this run's events."""
        folder = self._directory / "runs" / self._run
        with suppress(OSError):
            if not folder.is_dir():
                folder.mkdir(parents=True, exist_ok=True)
                for old in set(runs(self._directory)[:-_RUNS_KEPT]) - {folder}:
                    shutil.rmtree(old, ignore_errors=True)
            with (folder / name).open("a") as file:
                file.write(text)
        return folder / name

    def warn_once(self, topic: object, message: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            log.warning("kcache: %s", message)


def runs(directory: Path) -> list[Path]:
    """This host's recorded runs, oldest first."""
    return sorted((directory / "runs").glob("*"))


def read_events(run: Path) -> Iterator[Event]:
    known = {each.name for each in fields(Event)}
    for path in sorted(run.glob("*.jsonl")):
        with suppress(FileNotFoundError), path.open(errors="replace") as lines:
            for line in lines:
                with suppress(ValueError, TypeError, AttributeError):  # cut short by a kill
                    values = {k: v for k, v in json.loads(line).items() if k in known}
                    yield Event(Outcome(values.pop("outcome", "")), **values)
