"""A folder tree as an entry. It is one tar file inside, so the stored format needs no paths."""

import io
import os
import shutil
import stat
import tarfile
from collections.abc import Iterator
from pathlib import Path

from .._base.errors import EntryError, Refusal
from .._base.files import draft_file
from .._format.blobs import MAX_ENTRY_BYTES
from .._format.entry import Entry

_FILE = "folder.tar"


def pack_folder(folder: str | os.PathLike[str]) -> Entry:
    """Make an entry of a folder's files, subfolders and links, up to 2 GiB in all.

    Everything in it is shared with the fleet, so have the build fill an empty folder.
    It keeps whether a file is executable, and no owner or time, so equal trees give equal bytes.
    Raises `KcacheError` for a tree that is too large, or has a link that leads out of it.
    """
    folder = Path(folder).resolve(strict=True)
    members = [_describe(folder, path) for path in _paths_below(folder)]
    if (size := sum(member.size for member in members)) > MAX_ENTRY_BYTES:
        raise EntryError(Refusal.TOO_LARGE, f"{size} bytes is above the cap of {MAX_ENTRY_BYTES}")
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for member in members:
            if member.isfile():
                with (folder / member.name).open("rb") as file:
                    archive.addfile(member, file)
            else:
                archive.addfile(member)
    return Entry({_FILE: packed.getvalue()})


def unpack_folder(entry: Entry, folder: str | os.PathLike[str]) -> Path:
    """Write what `pack_folder` packed into a folder, and return that folder.

    Each file appears whole, by a rename, so a process that has the old one open is not harmed.
    Other files in the folder stay. Raises `KcacheError` for a name that would leave it.
    """
    (folder := Path(folder)).mkdir(parents=True, exist_ok=True)
    root = folder.resolve()
    with tarfile.open(fileobj=io.BytesIO(entry.files[_FILE]), mode="r:") as archive:
        for member in archive:
            path = root / member.name
            _require_inside(root, path.parent, member.name)
            if member.isdir():
                if path.is_symlink() or path.is_file():  # as an earlier entry may have left
                    path.unlink()
                _require_inside(root, path, member.name)
                path.mkdir(exist_ok=True)
                continue
            with draft_file(path) as draft:
                if member.issym():
                    _require_inside(root, path.parent / member.linkname, member.name)
                    draft.symlink_to(member.linkname)
                elif member.isfile() and (content := archive.extractfile(member)):
                    mode = 0o777 if member.mode & stat.S_IXUSR else 0o666
                    with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT, mode), "wb") as file:
                        shutil.copyfileobj(content, file)
                else:
                    raise _unsafe(member.name, "is not a file, a folder or a link")
                draft.replace(path)
    return folder


def _paths_below(folder: Path) -> Iterator[Path]:
    """Yield everything below a folder, each folder before what it holds. Links are not followed."""
    for path in sorted(folder.iterdir()):
        yield path
        if path.is_dir() and not path.is_symlink():
            yield from _paths_below(path)


def _describe(folder: Path, path: Path) -> tarfile.TarInfo:
    """Make a path's header. A link's target is made relative, so that the tree can lie anywhere."""
    member, status = tarfile.TarInfo(path.relative_to(folder).as_posix()), path.lstat()
    member.mode = 0o755 if status.st_mode & stat.S_IXUSR else 0o644
    if stat.S_ISLNK(status.st_mode):
        _require_inside(folder, path, member.name)
        member.type = tarfile.SYMTYPE
        member.linkname = os.path.relpath(path.resolve(), path.parent)
    elif stat.S_ISDIR(status.st_mode):
        member.type = tarfile.DIRTYPE
    elif stat.S_ISREG(status.st_mode):
        member.size = status.st_size
    else:
        raise _unsafe(member.name, "is not a file, a folder or a link")
    return member


def _require_inside(root: Path, path: Path, name: str) -> None:
    if not path.resolve().is_relative_to(root):
        raise _unsafe(name, "leads out of its folder")


def _unsafe(name: str, problem: str) -> EntryError:
    return EntryError(Refusal.UNSAFE_NAME, f"{name[:80]!r} {problem}")
