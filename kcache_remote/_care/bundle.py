"""Entries in one file: a ZIP archive of their signed records and blobs, named as in a store.

Its comment is "kcache-bundle" SP format SP file-count.
"""

import re
import tempfile
import threading
import zipfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from .._errors import EntryError, Fault, KcacheError, Refusal, StoreError
from .._shelf import Shelf, blob_name
from .._signing import PublicKey
from .._stores import Listed, Store
from .._stores.folder import FolderStore
from .._tier import Tier
from .inventory import Stored, fail, inventory, namespaces_in
from .verify import with_blobs_checked

_FORMAT = 1
_COMMENT = re.compile(rb"kcache-bundle (\d{1,6}) (\d{1,9})")
_COPY_AGAIN = "Copy or export it again."
_NOT_DAMAGE = (Refusal.UNKNOWN_SIGNER, Refusal.NEWER_FORMAT)


@contextmanager
def writing(path: Path, trusted: Collection[PublicKey]) -> Iterator[Shelf]:
    """A shelf to fill. The file appears, whole, when the block ends without an error."""
    if path.exists() and not _is_bundle(path):
        raise KcacheError(f"{path} exists and is not a bundle. Choose another path, or remove it.")
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".kcache-", dir=path.parent) as scratch:
        folder, draft = Path(scratch, "entries"), Path(scratch, "bundle")
        yield (shelf := Shelf(Tier(FolderStore(f"file://{folder}"), True, fail), "", trusted))
        with zipfile.ZipFile(draft, "w") as archive:
            for name in sorted(_claimed_names(shelf)):
                archive.writestr(zipfile.ZipInfo(name), (folder / name).read_bytes())
                (folder / name).unlink()
            archive.comment = f"kcache-bundle {_FORMAT} {len(archive.infolist())}".encode()
        draft.replace(path)


def _claimed_names(shelf: Shelf) -> set[str]:
    """Not the blobs of entries that failed half way or lost to a rival, which import refuses."""
    shelves = map(shelf.within, namespaces_in(shelf.tier.store))
    return {name for each in shelves for stored in inventory(each) for name in _names_of(stored)}


def _names_of(stored: Stored) -> set[str]:
    record = stored.record
    return {stored.listed.name, *(blob_name(record.namespace, ref) for ref in record.blobs)}


def _is_bundle(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return _COMMENT.fullmatch(archive.comment) is not None
    except (zipfile.BadZipFile, OSError):
        return False


class Bundle(Store):
    """One that is read. Whatever is wrong with it raises `KcacheError`, with its path."""

    label = "bundle"

    def __init__(self, path: Path, trusted: Collection[PublicKey]) -> None:
        super().__init__(str(path))
        self._lock = threading.Lock()
        if not path.is_file():
            raise KcacheError(f"there is no file {path}. Give one that `kcache export` wrote.")
        try:
            self._archive = zipfile.ZipFile(path)
        except (zipfile.BadZipFile, ValueError, NotImplementedError):
            raise self._refusal("it is cut short, or is not a bundle") from None
        comment = _COMMENT.fullmatch(self._archive.comment)
        if comment and int(comment[1]) > _FORMAT:
            raise self._refusal(f"it has format {int(comment[1])}", "Upgrade kcache-remote.")
        self._names = set(self._archive.namelist())
        if comment is None or (int(comment[1]), int(comment[2])) != (_FORMAT, len(self._names)):
            raise self._refusal("it lacks files, or is not a bundle")
        tier = Tier(self, False, self._fail)
        self.shelves = [Shelf(tier, namespace, trusted) for namespace in namespaces_in(self)]

    def check(self) -> Iterator[Stored]:
        """Yields each entry that is sound, and ends only if every file belongs to one."""
        unclaimed = set(self._names)
        for shelf in self.shelves:
            for stored in with_blobs_checked(shelf, inventory(shelf)):
                if isinstance(refusal := stored.verdict, EntryError):
                    mend = refusal.mend if refusal.reason in _NOT_DAMAGE else _COPY_AGAIN
                    raise self._refusal(f"{stored.listed.name} is refused ({refusal})", mend)
                unclaimed -= _names_of(stored)
                yield stored
        if unclaimed:
            raise self._refusal(f"{min(unclaimed)!r} belongs to no entry")

    def connect(self, *, writable: bool) -> None:
        """It was opened at once."""

    def get(self, name: str, limit: int) -> bytes | None:
        if name not in self._names:
            return None
        try:
            with self._lock, self._archive.open(name) as member:
                return member.read(limit)
        except Exception as error:  # damage shows as any of a dozen types
            raise StoreError(Fault.FAILED, f"{name} is damaged ({error})") from error

    def put(self, name: str, data: bytes, *, replace: bool = True) -> bool:
        raise StoreError(Fault.READ_ONLY, "a bundle cannot be changed")

    def delete(self, name: str) -> None:
        raise StoreError(Fault.READ_ONLY, "a bundle cannot be changed")

    def list(self, folder: str) -> Iterator[Listed]:
        for member in self._archive.infolist():
            if member.filename.startswith(folder):
                yield Listed(member.filename, member.file_size)

    def _fail(self, store: Store, fault: StoreError) -> None:
        raise self._refusal(fault.detail)

    def _refusal(self, cause: str, mend: str = _COPY_AGAIN) -> KcacheError:
        return KcacheError(f"nothing was imported from {self.url}: {cause}. {mend}")
