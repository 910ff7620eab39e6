"""The names under which records and blobs are stored.

    NAMESPACE/records/KIND/AB/DIGEST.SLOT
    NAMESPACE/blobs/AB/SHA256

A key's variants fill its slots from 0 upwards. Readers stop at the first empty slot, so they need
no listing; writers claim one with a conditional write, so they need no lock.
"""

import re
from urllib.parse import quote

from .blobs import BlobRef
from .key import Key, Kind

SLOTS = 32

_RECORD_NAME = re.compile(r"[^/]+/records/([a-z][a-z0-9-]*)/(..)/(\2[0-9a-f]{62})\.(0|[1-9]\d?)")
_BLOB_NAME = re.compile(r"[^/]+/blobs/(..)/\1[0-9a-f]{62}")


def name_in(namespace: str, path: str) -> str:
    """The name of `path` inside a namespace's folder."""
    return f"{quote(namespace, safe='')}/{path}"


def record_name(namespace: str, key: Key, slot: int) -> str:
    """The name of the record in one of a key's slots."""
    return name_in(namespace, f"records/{key.kind.name}/{key.digest[:2]}/{key.digest}.{slot}")


def blob_name(namespace: str, ref: BlobRef) -> str:
    """The name of a blob, which follows from its digest."""
    return name_in(namespace, f"blobs/{ref.sha256[:2]}/{ref.sha256}")


def parse_record_name(name: str) -> tuple[Key, int] | None:
    """The key and slot in a record's name, or None for any other name.

    A name does not tell the kind's policy, so the key has the default one.
    """
    match = _RECORD_NAME.fullmatch(name)
    if match is None or int(match[4]) >= SLOTS:
        return None
    return Key(Kind(match[1]), match[3]), int(match[4])


def is_blob_name(name: str) -> bool:
    """Whether the name has the shape of a blob's."""
    return _BLOB_NAME.fullmatch(name) is not None
