"""A store in a folder, which many hosts may share over a network file system."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .._base.errors import Fault, StoreError
from .._base.files import draft_file, draft_path
from .deadline import progress, read_in_steps
from .store import Listed, Store

_STEP_BYTES = 1 << 20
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
    """Turn an `OSError` into a `StoreError`."""
    try:
        yield
    except OSError as error:
        raise StoreError(_FAULTS.get(error.errno or 0, Fault.FAILED), str(error)) from error


class FolderStore(Store):
    """Keeps each name as a file. Files appear by rename or hard link, so even NFS needs no lock."""

    label = "folder"

    def __init__(self, url: str) -> None:
        super().__init__(url)
        self.root = Path(url.removeprefix("file://"))

    def connect(self, *, writable: bool) -> None:
        """Note whether the folder may be created. It is not touched, as its mount may be frozen."""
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

    def size(self, name: str, limit: int) -> int | None:
        with store_errors(), suppress(FileNotFoundError):
            return min((self.root / name).stat().st_size, limit)
        return None

    def put(self, name: str, data: bytes, *, replace: bool = True) -> bool:
        path = self.root / name
        with store_errors(), draft_file(path) as draft:
            _make_folder(path.parent)
            with draft.open("wb") as file:
                for start in range(0, len(data), _STEP_BYTES):
                    progress(file.write(data[start : start + _STEP_BYTES]))
            _share_like_its_folder(draft, 0o066)
            if not replace:
                return _link(draft, path)
            draft.replace(path)
            return True

    def delete(self, name: str) -> None:
        with store_errors():
            (self.root / name).unlink(missing_ok=True)

    def list(self, folder: str) -> Iterator[Listed]:
        with store_errors():
            for path, status in _walk(self.root / folder):
                if not path.name.startswith("."):
                    name = path.relative_to(self.root).as_posix()
                    yield Listed(name, status.st_size, status.st_mtime)


def _make_folder(folder: Path) -> None:
    """Make a folder and its parents. A shared one never appears without its permissions."""
    if folder.is_dir():
        return
    _make_folder(folder.parent)
    if not _shared_bits(folder.parent):
        folder.mkdir(exist_ok=True)
        return
    (draft := draft_path(folder)).mkdir()
    _share_like_its_folder(draft, 0o077)
    try:
        draft.rename(folder)
    except OSError:
        draft.rmdir()
        if not folder.is_dir():
            raise


def _shared_bits(folder: Path) -> int:
    """The folder's mode if a group may write in it and it is not sticky like /tmp. Else 0."""
    mode = folder.stat().st_mode
    return mode if mode & stat.S_IWGRP and not mode & stat.S_ISVTX else 0


def _share_like_its_folder(path: Path, mask: int) -> None:
    """Add a shared parent's permissions, or one writer's umask would shut out the group."""
    if bits := _shared_bits(path.parent) & mask:
        with suppress(OSError):  # some mounts have no permissions
            path.chmod(stat.S_IMODE(path.stat().st_mode) | bits)


def _walk(folder: Path) -> Iterator[tuple[Path, os.stat_result]]:
    """Yield every file below `folder` that is still there when its turn comes."""
    for parent, _, names in os.walk(folder, onerror=_raise_unless_gone):
        for name in names:
            with suppress(FileNotFoundError):
                yield (path := Path(parent, name)), path.stat()


def _raise_unless_gone(error: OSError) -> None:
    """Fail a listing on an unreadable folder, whose records' blobs would else look unused."""
    if not isinstance(error, FileNotFoundError):
        raise error


def _link(draft: Path, path: Path) -> bool:
    """Give the draft its name, unless that exists. Returns whether it did."""
    try:
        path.hardlink_to(draft)
    except OSError:
        if path.exists():
            return False
        draft.replace(path)  # no hard links here, as on most FUSE mounts: the last writer wins
    return True
