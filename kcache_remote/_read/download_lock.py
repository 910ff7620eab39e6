"""Lets the processes of one machine take turns at a blob, so that the first fetches it for all."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from .._base.clock import Clock
from .._format.blobs import BlobRef
from .._stores.deadline import STEP_BYTES, on_progress
from .._stores.local import LocalStore
from .._tiers.tier import Tier

# A download that has stalled is not waited for: its process may be stopped, or the store down.
_STALLED_AFTER_SECONDS = 0.7
_POLL_SECONDS = 0.01


@contextmanager
def turn_to_download(local: Tier, ref: BlobRef) -> Iterator[None]:
    """Wait while another process downloads this blob, then keep the others waiting for the block.

    Ask the local tier inside the block. Small blobs take no turn: they cost less than the wait.
    """
    with ExitStack() as stack:
        if ref.size > STEP_BYTES and isinstance(local.backend, LocalStore):
            with suppress(OSError):
                path = local.backend.root.with_name("downloads") / ref.sha256
                _take_turn(path, stack, local.guarded.clock)
        yield


def _take_turn(path: Path, stack: ExitStack, clock: Clock) -> None:
    """Lock the file until `stack` ends, or give up waiting for a holder that has stalled.

    The holder touches the file as its download moves, and its lock ends with its process.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = stack.enter_context(path.open("a"))
    while True:
        with suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            break
        # By its age, so that a stopped process costs one wait however many turns it holds.
        if abs(clock.now() - os.fstat(lock.fileno()).st_mtime) > _STALLED_AFTER_SECONDS:
            return
        clock.sleep(_POLL_SECONDS)

    def touch(size: int) -> None:
        with suppress(OSError):
            os.utime(path)

    def release() -> None:
        with suppress(OSError):
            path.unlink(missing_ok=True)
            fcntl.flock(lock, fcntl.LOCK_UN)  # a forked child has the file open too

    stack.callback(release)
    stack.enter_context(on_progress(touch))
