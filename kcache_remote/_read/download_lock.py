"""Lets the processes of one machine take turns at a blob, so that the first fetches it for all."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from .._format.blobs import BlobRef
from .._stores.deadline import STEP_BYTES, listening
from .._stores.local import LocalStore
from .._stores.store import Store

# A download that has stalled is not waited for: its process may be stopped, or the store down.
_STALLED_AFTER_SECONDS = 0.7
_POLL_SECONDS = 0.01


@contextmanager
def turn_to_download(local: Store, ref: BlobRef) -> Iterator[None]:
    """Ask the local tier inside, not before. Small blobs cost less to fetch than to wait for."""
    with ExitStack() as stack:
        if ref.size > STEP_BYTES and isinstance(local, LocalStore):
            with suppress(OSError):
                _take_turn(local.root.with_name("downloads") / ref.sha256, stack)
        yield


def _take_turn(path: Path, stack: ExitStack) -> None:
    """The lock ends with its process, and the file's time tells that the download still moves."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = stack.enter_context(path.open("a"))
    while True:
        with suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            break
        # By its age, so that a stopped process costs one wait however many turns it holds.
        if abs(time.time() - os.fstat(lock.fileno()).st_mtime) > _STALLED_AFTER_SECONDS:
            return
        time.sleep(_POLL_SECONDS)

    def touch(size: int) -> None:
        with suppress(OSError):
            os.utime(path)

    def release() -> None:
        with suppress(OSError):
            path.unlink(missing_ok=True)
            fcntl.flock(lock, fcntl.LOCK_UN)  # a forked child has the file open too

    stack.callback(release)
    stack.enter_context(listening(touch))
