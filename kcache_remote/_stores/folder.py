"""A store in a folder, which many hosts may share over a network file system."""

import errno
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .._deadline import progress, read_in_steps
from .._errors import Fault, StoreError
from . import Listed, Store

_FAULTS = {
    errno.ENOSPC: Fault.FULL,
    errno.EDQUOT: Fault.FULL,
    errno.EFBIG: Fault.FULL,
    errno.EROFS: Fault.READ_ONLY,
    errno.EACCES: Fault.FORBIDDEN,
    errno.EPERM: Fault.FORBIDDEN,
    errno.ENOENT: Fault.NOT_FOUND,
    errno.ENOTDIR: Fault.NOT_FOUND,
    errno.EEXIST: Fault.NOT_FOUND,  # a file stands where a folder must be
    errno.ESTALE: Fault.BUSY,
}


@contextmanager
def store_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StoreError(_FAULTS.get(error.errno or 0, Fault.FAILED), str(error)) from error


class FolderStore(Store):
    """Files appear by rename or hard link, both atomic on NFS, so no locks are needed."""

    label = "folder"

    def __init__(self, url: str) -> None:
        super().__init__(url)
        self.root = Path(url.removeprefix("file://"))

    def connect(self, *, writable: bool) -> None:
        """Nothing to load, and a folder on a frozen mount must be touched under a deadline."""
        self._may_create = writable

    def get(self, name: str, limit: int) -> bytes | None:
        progress(0)
        with store_errors():
            try:
                with (self.root / name).open("rb") as file:
                    return read_in_steps(file.read, limit)
            except FileNotFoundError:
                if self._may_create or self.root.exists():
                    return None
                raise StoreError(Fault.NOT_FOUND, f"there is no folder {self.root}") from None

    def put(self, name: str, data: bytes, *, replace: bool = True) -> bool:
        path = self.root / name
        draft = path.with_name(f".{uuid.uuid4().hex}.draft")
        with store_errors():
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                draft.write_bytes(data)
                if not replace:
                    return _link(draft, path)
                draft.replace(path)
                return True
            finally:
                with suppress(OSError):
                    draft.unlink()

    def delete(self, name: str) -> None:
        with store_errors():
            (self.root / name).unlink(missing_ok=True)

    def list(self, folder: str) -> Iterator[Listed]:
        with store_errors():
            for path, status in walk(self.root / folder):
                if not path.name.startswith("."):
                    name = path.relative_to(self.root).as_posix()
                    yield Listed(name, status.st_size, status.st_mtime)


def walk(folder: Path) -> Iterator[tuple[Path, os.stat_result]]:
    """Every file below `folder` that is still there when its turn comes."""
    for parent, _, names in os.walk(folder, onerror=_raise_unless_gone):
        for name in names:
            with suppress(FileNotFoundError):
                yield (path := Path(parent, name)), path.stat()


def _raise_unless_gone(error: OSError) -> None:
    """A listing that left out an unreadable folder would make its records' blobs look unused."""
    if not isinstance(error, FileNotFoundError):
        raise error


def _link(draft: Path, path: Path) -> bool:
    try:
        path.hardlink_to(draft)
    except OSError:
        if path.exists():
            return False
        draft.replace(path)  # no hard links here, as on most FUSE mounts: the last writer wins
    return True
