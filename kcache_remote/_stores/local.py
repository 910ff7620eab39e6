"""The local tier's folder, which stays within its size by dropping what was used longest ago."""

import math
import os
import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from .._base.clock import SYSTEM_CLOCK, Clock
from .._base.detached import run_detached
from .._base.errors import Fault, StoreError
from .._base.files import DRAFT_PATTERN
from .folder import FolderStore, store_errors

# Trimming below the limit spreads the cost of one scan over many writes.
TRIM_TO = 0.8
_LOCK_SECONDS = 2.0
# Room is booked ahead, so that most writes need no lock.
_BOOKED_SHARE, _MOST_BOOKED_BYTES = 0.01, 1 << 20
# A tier that takes more CPU than this to trim is left to a process of its own.
_INLINE_SECONDS, _HAND_OVER_SECONDS = 0.05, 5.0
# A queued record goes long after its blobs, so that the next writer can tell of the loss.
_OUTBOX_SECONDS = 7 * 24 * 3600
# Nothing else is counted or removed: not what others put here, nor the list of purges.
_TRIMMED_FOLDER = re.compile(
    r"[^/]+/(blobs|records/[a-z0-9-]+)/[0-9a-f]{2}|\.outbox/[0-9a-f]+(/[0-9a-f-]+)?"
)
_TRIMMED_FILE = re.compile(rf"[0-9a-f]{{64}}(\.\d+)?|{DRAFT_PATTERN}")


class LocalStore(FolderStore):
    """A folder store in KCACHE_DIR that counts its use of the disk, and trims itself."""

    label = "local"

    def __init__(self, directory: Path, max_bytes: int, clock: Clock = SYSTEM_CLOCK) -> None:
        super().__init__(f"file://{directory / 'tier'}")
        self.max_bytes = max_bytes
        self._usage = directory / "tier.disk-use"
        self._clock = clock
        self._lock_seconds = _LOCK_SECONDS
        self._next_trim = 0.0
        self._booked: dict[int, int] = {}
        """By process, the bytes that are counted and not yet written."""

    def connect(self, *, writable: bool) -> None:
        super().connect(writable=True)  # read-only hosts keep what they fetch, too

    def get(self, name: str, limit: int) -> bytes | None:
        data = super().get(name, limit)
        if data is not None:
            with suppress(OSError):
                os.utime(self.root / name)
        return data

    def put(self, name: str, data: bytes, *, replace: bool = True) -> bool:
        with store_errors():
            self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
            block = min(self.root.stat().st_blksize, 4096)
            blocks = math.ceil(len(data) / block) + (not (self.root / name).parent.exists())
            try:
                stored = super().put(name, data, replace=replace)
            except StoreError as fault:  # a trim may have removed its folder, while that was empty
                if fault.reason is not Fault.NOT_FOUND:
                    raise
                stored = super().put(name, data, replace=replace)
            self._account(blocks * block)
            return stored

    def trim(self, cpu_seconds: float = math.inf) -> bool:
        """Count the disk in use, and free some if it is too much. False if the time ran out."""
        deadline = time.thread_time() + cpu_seconds
        with suppress(TimeoutError), FileLock(f"{self._usage}.trim.lock", timeout=0):
            counted_before, found = self._read_total() or 0, []
            for each in _trimmable(str(self.root)):
                found.append(each)
                if time.thread_time() > deadline:
                    return False
            usage = sum(size for _, size, _ in found)
            target = self.max_bytes * (TRIM_TO if usage > self.max_bytes * TRIM_TO else 1)
            folders = {path: size for used, size, path in found if used == math.inf}
            for used, size, path in sorted(found):
                if usage <= target or used == math.inf:
                    break
                if time.thread_time() > deadline:
                    return False
                usage -= size
                with suppress(OSError):
                    Path(path).unlink(missing_ok=True)
                    Path(folder := path.rpartition("/")[0]).rmdir()
                    usage -= folders[folder]
            with self._locked_total():
                meanwhile = max(0, (self._read_total() or 0) - counted_before)
                self._usage.write_text(str(usage + meanwhile + self._booking_bytes))
        return True

    @property
    def _booking_bytes(self) -> int:
        return min(int(self.max_bytes * _BOOKED_SHARE), _MOST_BOOKED_BYTES)

    def _account(self, added: int) -> None:
        """Add to the running total, and trim if it is too high. Each trim sets the total right."""
        pid = os.getpid()
        self._booked[pid] = left = self._booked.get(pid, 0) - added
        if left >= 0:
            return
        with suppress(TimeoutError):
            with self._locked_total():
                if (usage := self._read_total()) is not None:
                    self._usage.write_text(str(usage := usage + self._booking_bytes - left))
                self._booked[pid] += self._booking_bytes - left
            is_due = usage is None or usage > self.max_bytes
            may_trim = self._clock.monotonic() >= self._next_trim
            if is_due and may_trim and not self.trim(_INLINE_SECONDS):
                self._next_trim = self._clock.monotonic() + _HAND_OVER_SECONDS
                if not run_detached(__name__, str(self.root.parent), str(self.max_bytes)):
                    self.trim()

    @contextmanager
    def _locked_total(self) -> Iterator[None]:
        """Hold the lock on the total. A process that stopped while holding it costs one wait."""
        seconds, lock = self._lock_seconds, FileLock(f"{self._usage}.lock")
        try:
            lock.acquire(seconds, poll_interval=0.005)
        except TimeoutError:
            self._lock_seconds = 0
            raise
        self._lock_seconds = _LOCK_SECONDS
        try:
            yield
        finally:
            lock.release()

    def _read_total(self) -> int | None:
        with suppress(FileNotFoundError, ValueError):
            return int(self._usage.read_text())
        return None


def _trimmable(root: str) -> Iterator[tuple[float, int, str]]:
    """Yield each file's time of last use, bytes on disk and path. A folder's time is infinite."""
    for folder, _, names in os.walk(root):
        if _TRIMMED_FOLDER.fullmatch(folder[len(root) + 1 :]):
            for name in (".", *filter(_TRIMMED_FILE.fullmatch, names)):
                path = folder if name == "." else f"{folder}/{name}"
                with suppress(FileNotFoundError):
                    status = os.lstat(path)
                    # Some file systems give a new file its blocks only later.
                    size = max(status.st_blocks * 512, status.st_size)
                    used = status.st_mtime + _OUTBOX_SECONDS * ("/.outbox/" in path)
                    yield math.inf if name == "." else used, size, path


if __name__ == "__main__":
    os.nice(10)
    LocalStore(Path(sys.argv[1]), int(sys.argv[2])).trim()
