"""Entries in one file: a ZIP archive of their signed records and blobs, named as in a store.

Its comment is "kcache-bundle" SP format SP file-count.
"""

import io
import re
import tempfile
import threading
import weakref
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .._base.errors import EntryError, Fault, KcacheError, Refusal, StoreError
from .._config.trust import TrustedKeys
from .._format.blobs import MAX_BLOB_BYTES
from .._format.names import blob_name
from .._stores.folder import FolderStore
from .._stores.guarded import GuardedStore
from .._stores.store import Listed, Store
from .._tiers.tier import Role, Tier
from .inventory import Stored, fail, inventory, namespaces_in
from .verify import with_blobs_checked

_FORMAT = 1
_COMMENT = re.compile(rb"kcache-bundle (\d{1,6}) (\d{1,9})")
_MOST_FILES = 1_000_000
_DIRECTORY_BYTES_A_FILE = 512  # ZIP's own 74 at most, and a name
_CHANCE_SIGNATURES = 16  # a checksum can look like the start of a directory entry
_TOO_MANY = f"a bundle holds up to {_MOST_FILES:,} files. Export it in parts, as with --kind."
_COPY_AGAIN = "Copy or export it again."
_NOT_DAMAGE = (Refusal.UNKNOWN_SIGNER, Refusal.NEWER_FORMAT)


@contextmanager
def writing(path: Path, trusted: TrustedKeys) -> Iterator[Tier]:
    """Yield a tier to fill, then write its entries to `path` as a bundle.

    The file appears, whole, only if the block ends without an error.
    """
    if path.exists() and not _is_bundle(path):
        raise KcacheError(f"{path} exists and is not a bundle. Choose another path, or remove it.")
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".kcache-", dir=path.parent) as scratch:
        folder, draft = Path(scratch, "entries"), Path(scratch, "bundle")
        guarded = GuardedStore(FolderStore(f"file://{folder}"), writable=True, on_fault=fail)
        yield (tier := Tier(Role.STORE, guarded, "", trusted))
        with zipfile.ZipFile(draft, "w") as archive:
            if len(names := sorted(_claimed_names(tier))) > _MOST_FILES:
                raise KcacheError(f"nothing was written, since {_TOO_MANY}")
            for name in names:
                archive.writestr(zipfile.ZipInfo(name), (folder / name).read_bytes())
                (folder / name).unlink()
            archive.comment = f"kcache-bundle {_FORMAT} {len(archive.infolist())}".encode()
        draft.replace(path)


def _claimed_names(tier: Tier) -> set[str]:
    """The names of the tier's records, and of the blobs that they need.

    Blobs of entries that failed half way or lost to a rival are left out, as import refuses them.
    """
    tiers = map(tier.within, namespaces_in(tier.backend))
    return {name for each in tiers for stored in inventory(each) for name in _names_of(stored)}


def _names_of(stored: Stored) -> set[str]:
    record = stored.record
    return {stored.listed.name, *(blob_name(record.namespace, ref) for ref in record.blobs)}


def _is_bundle(path: Path) -> bool:
    return path.is_file() and _comment_of(path) is not None


def _comment_of(path: Path) -> re.Match[bytes] | None:
    """Match the bundle's comment at the file's end. Opening the ZIP would read its directory."""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - 64))
        return re.search(rb"%s\Z" % _COMMENT.pattern, file.read())


class _BoundedFile(io.FileIO):
    """A file that refuses to read a ZIP directory too large for the `claimed` number of files."""

    claimed: int | None = None

    def read(self, size: int | None = -1) -> bytes:
        if self.claimed is not None and size is not None and size > 0:
            start, found = self.tell(), 0
            if size > (self.claimed + 1) * _DIRECTORY_BYTES_A_FILE:
                raise zipfile.BadZipFile
            while self.tell() < start + size and (part := super().read(min(size, 1 << 20))):
                if (found := found + part.count(b"PK\1\2")) > self.claimed + _CHANCE_SIGNATURES:
                    raise zipfile.BadZipFile
            self.seek(start)
        return super().read(size)


class Bundle(Store):
    """A bundle, opened as a read-only store. Any defect raises `KcacheError`, with its path."""

    label = "bundle"

    def __init__(self, path: Path, trusted: TrustedKeys) -> None:
        """Open the file and check its format and directory. `check` checks the entries."""
        super().__init__(str(path))
        self._lock = threading.Lock()
        if not path.is_file():
            raise KcacheError(f"there is no file {path}. Give one that `kcache export` wrote.")
        if (comment := _comment_of(path)) is None:
            raise self._refusal("it is cut short, or is not a bundle")
        version, count = map(int, comment.groups())
        if version > _FORMAT:
            raise self._refusal(f"it has format {version}", "Upgrade kcache-remote.")
        if count > _MOST_FILES:
            raise self._refusal(f"it has {count:,} files", f"Note that {_TOO_MANY}")
        file = _BoundedFile(path)
        weakref.finalize(self, file.close)
        try:
            file.claimed = count
            self._archive = zipfile.ZipFile(file)
            file.claimed = None
        except (zipfile.BadZipFile, ValueError, NotImplementedError):
            raise self._refusal("it is cut short, or is not a bundle") from None
        self._names = set(self._archive.namelist())
        if (version, count) != (_FORMAT, len(self._names)):
            raise self._refusal("it lacks files, or is not a bundle")
        for member in self._archive.infolist():
            if member.compress_type != zipfile.ZIP_STORED or member.file_size > MAX_BLOB_BYTES:
                raise self._refusal(f"{member.filename[:200]!r} is compressed, or too large")
        guarded = GuardedStore(self, writable=False, on_fault=self._fail)
        self.tiers = [Tier(Role.STORE, guarded, each, trusted) for each in namespaces_in(self)]

    def check(self) -> Iterator[Stored]:
        """Verify and yield each entry. Raises if one is refused, or if a file belongs to none."""
        unclaimed = set(self._names)
        for tier in self.tiers:
            for stored in with_blobs_checked(tier, inventory(tier)):
                if isinstance(refusal := stored.verdict, EntryError):
                    remedy = refusal.remedy if refusal.reason in _NOT_DAMAGE else _COPY_AGAIN
                    raise self._refusal(f"{stored.listed.name} is refused ({refusal})", remedy)
                unclaimed -= _names_of(stored)
                yield stored
        if unclaimed:
            raise self._refusal(f"{min(unclaimed)!r} belongs to no entry")

    def connect(self, *, writable: bool) -> None:
        """Do nothing, since the file is open already."""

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

    def _refusal(self, cause: str, remedy: str = _COPY_AGAIN) -> KcacheError:
        """Make the error that says why nothing was imported."""
        return KcacheError(f"nothing was imported from {self.url}: {cause}. {remedy}")
