"""The local tier's folder, which stays within its size by dropping what was used longest ago."""

import os
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from .folder import FolderStore, store_errors, walk

# Trimming below the limit spreads the cost of one scan over many writes.
TRIM_TO = 0.8
_LOCK_SECONDS = 2.0
# Room is booked ahead, so that most writes need no lock.
_BOOKED_SHARE, _MOST_BOOKED_BYTES = 0.01, 1 << 20


class LocalStore(FolderStore):
    label = "local"

    def __init__(self, directory: Path, max_bytes: int) -> None:
        super().__init__(f"file://{directory / 'tier'}")
        self.max_bytes = max_bytes
        self._usage = directory / "tier.usage"
        self._lock_seconds = _LOCK_SECONDS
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
            stored = super().put(name, data, replace=replace)
            self._account(len(data))
            return stored

    def _account(self, added: int) -> None:
        """A process that was stopped while it held the lock is waited for once."""
        pid = os.getpid()
        self._booked[pid] = left = self._booked.get(pid, 0) - added
        if left >= 0:
            return
        ahead = min(int(self.max_bytes * _BOOKED_SHARE), _MOST_BOOKED_BYTES)
        try:
            with FileLock(f"{self._usage}.lock").acquire(self._lock_seconds, poll_interval=0.005):
                self._lock_seconds = _LOCK_SECONDS
                self._add_to_usage(ahead - left, ahead)
                self._booked[pid] += ahead - left
        except TimeoutError:
            self._lock_seconds = 0

    def _add_to_usage(self, added: int, unwritten: int) -> None:
        """Keep a running total. It errs high, and each trim sets it right."""
        try:
            usage = int(self._usage.read_text()) + added
        except (FileNotFoundError, ValueError):
            usage = self._trim(self.max_bytes) + unwritten
        if usage > self.max_bytes:
            usage = self._trim(int(self.max_bytes * TRIM_TO)) + unwritten
        self._usage.write_text(str(usage))

    def _trim(self, target: int) -> int:
        files = sorted(walk(self.root), key=lambda file: file[1].st_mtime_ns)
        usage = sum(status.st_size for _, status in files)
        for path, status in files:
            if usage <= target:
                break
            path.unlink(missing_ok=True)
            usage -= status.st_size
        return usage
