"""The signed record that describes an entry: untrusted bytes in, a `Record` or an error out.

    record = header " " signature LF body
    header = "kcache" " " format " " body-size " " signer

The first line is the same in every format, so any release can tell who signed a newer record.
"""

import hashlib
import json
import re
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, TypeVar

from .._base.errors import EntryError, Refusal
from .blobs import MAX_BLOB_BYTES, BlobRef, check_listing
from .key import Key, Kind, Policy
from .signing import PublicKey, SigningKey

FORMAT = 1
MAX_RECORD_BYTES = 1 << 20
ANY_OLDER = "*"
_MOST_ANCESTORS = 32

_HEADER = re.compile(rb"(kcache ([1-9]\d{0,5}) (\d{1,9}) ([0-9a-f]{64})) ([0-9a-f]{128})\n")
_HEADER_START = re.compile(rb"kcache [0-9a-f ]*|kcache|kcach|kcac|kca|kc|k|")
_SIGNED_LINE = re.compile(rb"[^\n]{200}")
T = TypeVar("T")


@dataclass(frozen=True)
class Record:
    """What a writer says of an entry: its key, its files and the blobs that hold them."""

    namespace: str
    key: Key
    variant: str
    files: tuple[tuple[str, int], ...]
    blobs: tuple[BlobRef, ...]
    compile_seconds: float
    created: float
    replaces: str = ""
    """The id of the record that this one replaces, or `ANY_OLDER`, or an empty text."""
    notes: Mapping[str, str] = field(default_factory=dict)
    ancestors: tuple[str, ...] = ()
    """The ids of still earlier versions, for a store that never got the replaced one."""

    @property
    def lineage(self) -> tuple[str, ...]:
        """The ids of this record's earlier versions, which become its successor's `ancestors`."""
        return (self.replaces, *self.ancestors)[:_MOST_ANCESTORS] if self.replaces else ()

    def supersedes(self, other: "SignedRecord") -> bool:
        """Whether this record was written to take the other's place."""
        if self.replaces == ANY_OLDER:
            return other.record.created < self.created
        return other.id in (self.replaces, *self.ancestors)


@dataclass(frozen=True)
class SignedRecord:
    """A record that was signed or verified by this process, with its exact bytes."""

    record: Record
    signer: PublicKey
    data: bytes

    @property
    def id(self) -> str:
        """The digest of its body."""
        return id_of(self.data)


def id_of(data: bytes) -> str:
    """The digest of a record's body, which stays the same whoever signs it."""
    return hashlib.sha256(data.partition(b"\n")[2]).hexdigest()


def claimed_signer(data: bytes) -> PublicKey | None:
    """The key that the first line names, whether or not its signature holds."""
    match = _HEADER.match(data)
    return match and PublicKey(bytes.fromhex(match[4].decode()))


def sign(record: Record, key: SigningKey) -> SignedRecord:
    """Serialize a record and sign it. Raises `EntryError` if it is too large."""
    body = {
        "namespace": record.namespace,
        "kind": record.key.kind.name,
        "policy": record.key.kind.policy,
        "key": record.key.digest,
        "parts": dict(record.key.parts),
        "variant": record.variant,
        "files": [{"name": name, "size": size} for name, size in record.files],
        "blobs": [asdict(blob) for blob in record.blobs],
        "compile_seconds": float(record.compile_seconds),
        "created": float(record.created),
        "replaces": record.replaces,
        "notes": dict(record.notes),
    }
    if record.ancestors:
        body["ancestors"] = record.ancestors
    data = seal(json.dumps(body, separators=(",", ":")).encode(), key)
    _check_size(data)
    return SignedRecord(record, key.public, data)


def seal(body: bytes, key: SigningKey) -> bytes:
    """Put the first line, with its signature, before a record's body."""
    header = f"kcache {FORMAT} {len(body)} {key.public.raw.hex()}".encode()
    return b"%s %s\n%s" % (header, key.sign(header + b"\n" + body).hex().encode(), body)


def verify(data: bytes, trusted: Collection[PublicKey]) -> SignedRecord:
    """Check a record's signature against the trusted keys, and only then parse its body.

    Raises an `EntryError` with the reason for anything but a valid, trusted record. Does no I/O.
    """
    _check_size(data)
    match = _HEADER.match(data)
    if match is None:
        raise _without_header(data)
    header, version, size, signer_hex, signature_hex = match.groups()
    body = data[match.end() :]
    if len(body) < int(size):
        raise EntryError(Refusal.CUT, f"the record has {len(body)} of its {int(size)} bytes")
    signer = PublicKey(bytes.fromhex(signer_hex.decode()))
    if not signer.signed(header + b"\n" + body, bytes.fromhex(signature_hex.decode())):
        raise EntryError(Refusal.CHANGED, "the record does not match its signature")
    if signer not in trusted:
        raise EntryError(Refusal.UNKNOWN_SIGNER, f"it is signed by {signer.openssh}")
    if int(version) > FORMAT:
        raise EntryError(
            Refusal.NEWER_FORMAT, f"it has format {int(version)}, and this release reads {FORMAT}"
        )
    return SignedRecord(_parse(body), signer, data)


def _check_size(data: bytes) -> None:
    if len(data) > MAX_RECORD_BYTES:
        raise EntryError(Refusal.TOO_LARGE, f"the record is above {MAX_RECORD_BYTES} bytes")


def _without_header(data: bytes) -> EntryError:
    """The refusal for bytes that lack a valid first line: cut, damaged or never signed."""
    if _HEADER_START.fullmatch(data):
        return EntryError(Refusal.CUT, "the record ends inside its first line")
    if data.startswith(b"kcache ") and _SIGNED_LINE.match(data):
        return EntryError(Refusal.CHANGED, "the record's first line is damaged")
    return EntryError(Refusal.UNSIGNED, "the record has no signature")


def _parse(body: bytes) -> Record:
    try:
        fields = json.loads(body)
        kind = Kind(fields["kind"], Policy(fields["policy"]))
        record = Record(
            namespace=_typed(fields["namespace"], str),
            key=Key(kind, fields["key"], _texts(fields["parts"])),
            variant=_typed(fields["variant"], str),
            files=tuple((_typed(f["name"], str), _size(f["size"])) for f in fields["files"]),
            blobs=tuple(BlobRef(_digest(b["sha256"]), _size(b["size"])) for b in fields["blobs"]),
            compile_seconds=float(fields["compile_seconds"]),
            created=float(fields["created"]),
            replaces=_typed(fields["replaces"], str),
            notes=_texts(fields["notes"]),
            ancestors=tuple(_typed(a, str) for a in _typed(fields.get("ancestors", []), list)),
        )
    except (KeyError, TypeError, ValueError, OverflowError, RecursionError) as error:
        raise EntryError(Refusal.MALFORMED, f"the record's body is invalid ({error!r})") from None
    if len(dict(record.files)) < len(record.files):
        raise EntryError(Refusal.MALFORMED, "the record lists a file twice")
    if any(blob.size > MAX_BLOB_BYTES for blob in record.blobs):
        raise EntryError(Refusal.TOO_LARGE, f"a blob is above {MAX_BLOB_BYTES} bytes")
    check_listing(dict(record.files))
    return record


def _typed(value: Any, expected: type[T]) -> T:
    if not isinstance(value, expected):
        raise TypeError(f"expected {expected.__name__}, found {type(value).__name__}")
    return value


def _texts(value: Any) -> dict[str, str]:
    return {name: _typed(text, str) for name, text in _typed(value, dict).items()}


def _size(value: Any) -> int:
    if (size := _typed(value, int)) < 0:
        raise ValueError("a size is negative")
    return size


def _digest(value: Any) -> str:
    if not re.fullmatch(r"[0-9a-f]{64}", value):
        raise ValueError("a blob's name is not a SHA-256 digest")
    return str(value)
