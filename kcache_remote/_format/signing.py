"""Ed25519 keys: making them, and reading them however they were saved or pasted."""

import base64
import codecs
import hashlib
import os
import re
from collections.abc import Iterator, Set
from dataclasses import dataclass
from pathlib import Path

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from .._base.errors import EntryError, Refusal, SettingError
from .._base.redact import redact
from .._config.aws_secret import Secret, is_arn
from .._stores.store import absolute_path

_ARMOR = re.compile(r"-----BEGIN ([A-Z ]+)-----(.*?)-----END \1-----", re.DOTALL)
_OPENSSH_PUBLIC = re.compile(r"\b((?:ssh|ecdsa)-[\w-]+)\s+(AAAA[A-Za-z0-9+/=]+)")
_COMMENT_LINE = re.compile(r"^\s*#.*$", re.MULTILINE)
_MAX_FILE_BYTES = 1 << 20
_MAKE_ONE = "Make an Ed25519 pair with `kcache keygen PATH`."


@dataclass(frozen=True)
class PublicKey:
    raw: bytes

    def signed(self, message: bytes, signature: bytes) -> bool:
        try:
            Ed25519PublicKey.from_public_bytes(self.raw).verify(signature, message)
        except InvalidSignature:
            return False
        return True

    @property
    def openssh(self) -> str:
        key = Ed25519PublicKey.from_public_bytes(self.raw)
        line = key.public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH)
        return line.decode()

    @property
    def fingerprint(self) -> str:
        """As `ssh-keygen -l` prints it."""
        digest = hashlib.sha256(base64.b64decode(self.openssh.split()[1])).digest()
        return "SHA256:" + base64.b64encode(digest).decode().rstrip("=")


class SigningKey:
    def __init__(self, key: Ed25519PrivateKey | None = None) -> None:
        self._given = key or Ed25519PrivateKey.generate()

    @property
    def _key(self) -> Ed25519PrivateKey:
        return self._given

    @property
    def public(self) -> PublicKey:
        return PublicKey(self._key.public_key().public_bytes_raw())

    def trusted_beside(self, others: Set[PublicKey]) -> Set[PublicKey]:
        """A host trusts its own key."""
        return others | {self.public}

    def sign(self, message: bytes) -> bytes:
        return self._key.sign(message)

    def save(self, path: Path) -> None:
        """Write `path`, readable by its owner alone, and `path`.pub. Overwrites neither."""
        public_path = public_path_of(path)
        for existing in filter(os.path.lexists, (path, public_path)):
            raise SettingError(f"{existing} already exists. Choose another path, or remove it.")
        pem = self._key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        )
        path.parent.mkdir(parents=True, exist_ok=True)
        with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(pem)
        public_path.write_text(self.public.openssh + "\n")


class _KeyInSecret(SigningKey):
    """Fetched when first used, so any use may raise `SettingError`."""

    def __init__(self, secret: Secret) -> None:
        self._secret = secret
        self._fetched: Ed25519PrivateKey | None = None

    @property
    def _key(self) -> Ed25519PrivateKey:
        if self._fetched is None:
            text = _decoded(self._secret.read())
            self._fetched = _private_key(text, f"the secret {self._secret.arn}")
        return self._fetched

    def trusted_beside(self, others: Set[PublicKey]) -> Set[PublicKey]:
        return _ListedThenOwn(frozenset(others), self)


class _ListedThenOwn(Set[PublicKey]):
    """Fetches the host's own key only for a signer that is not listed, so hits need not wait."""

    def __init__(self, listed: frozenset[PublicKey], own: SigningKey) -> None:
        self._listed, self._own = listed, own

    def __contains__(self, signer: object) -> bool:
        try:
            return signer in self._listed or signer == self._own.public
        except SettingError as error:
            detail = f"its signer is not listed, and this host lacks its own key: {error}"
            raise EntryError(Refusal.UNKNOWN_SIGNER, detail) from None

    def __iter__(self) -> Iterator[PublicKey]:
        return iter(self._listed | {self._own.public})

    def __len__(self) -> int:
        return len(self._listed | {self._own.public})

    _from_iterable = frozenset  # what set operators return


def public_path_of(private_path: Path) -> Path:
    return Path(f"{private_path}.pub")


def is_key_text(value: str) -> bool:
    """Whether a setting holds a key itself rather than the path of one."""
    return "-----BEGIN" in value or _OPENSSH_PUBLIC.search(value) is not None


def is_key_path(value: str) -> bool:
    return not (is_key_text(value) or is_arn(value))


def read_signing_key(value: str) -> SigningKey:
    """The private key in `value`, or in the file or the Secrets Manager secret that it names."""
    if is_arn(value):
        return _KeyInSecret(Secret(value))
    return SigningKey(_private_key(*_text_of(value)))


def _private_key(text: str, origin: str) -> Ed25519PrivateKey:
    blocks = [block for block in _armored_blocks(text) if b"PRIVATE KEY-" in block]
    if not blocks:
        if _OPENSSH_PUBLIC.search(text) or "PUBLIC KEY-" in text:
            raise SettingError(
                f"{origin} is a public key. Give the private one (the file without .pub), "
                "or put this one in KCACHE_TRUSTED_KEYS."
            )
        raise SettingError(f"{origin} holds no whole PEM or OpenSSH private key. {_MAKE_ONE}")
    try:
        if b"OPENSSH" in blocks[0]:
            key: object = serialization.load_ssh_private_key(blocks[0], password=None)
        else:
            key = serialization.load_pem_private_key(blocks[0], password=None)
    except (TypeError, ValueError, UnsupportedAlgorithm) as error:
        if "password" in str(error).lower():
            raise SettingError(
                f"{origin} has a passphrase. Remove it, or make a key with `kcache keygen PATH`."
            ) from None
        raise SettingError(f"{origin} is damaged. Copy the key again, whole.") from None
    if not isinstance(key, Ed25519PrivateKey):
        raise SettingError(f"{origin} is not an Ed25519 key. {_MAKE_ONE}")
    return key


def read_public_keys(value: str) -> list[PublicKey]:
    """Every public key in `value`, or in the file that it names."""
    if is_arn(value):
        raise SettingError("public keys are not secret. Give their text or path, not an ARN.")
    text, origin = _text_of(value)
    if "PRIVATE KEY-" in text:
        raise SettingError(
            f"{origin} is a private key, which readers must not hold. Give its .pub file."
        )
    try:
        keys: list[object] = [serialization.load_pem_public_key(b) for b in _armored_blocks(text)]
        for algorithm, body in _OPENSSH_PUBLIC.findall(text):
            keys.append(serialization.load_ssh_public_key(f"{algorithm} {body}".encode()))
    except (ValueError, UnsupportedAlgorithm):
        raise SettingError(f"{origin} is damaged. Copy the key again, whole.") from None
    if not keys:
        raise SettingError(f"{origin} holds no PEM or OpenSSH public key. Give a .pub file.")
    usable = [
        PublicKey(key.public_bytes_raw()) for key in keys if isinstance(key, Ed25519PublicKey)
    ]
    if len(usable) < len(keys):
        raise SettingError(f"{origin} is not an Ed25519 key. {_MAKE_ONE}")
    return usable


def _text_of(value: str) -> tuple[str, str]:
    """A key's text without its comment lines, and what to call it in a message."""
    if is_key_text(value):
        return _COMMENT_LINE.sub("", value), "the text given"
    origin = redact(value)
    try:
        with Path(absolute_path(value)).open("rb") as file:
            data = file.read(_MAX_FILE_BYTES)
    except OSError as error:
        raise SettingError(
            f"cannot read {origin} ({error.strerror}). Give a key file's path, or the key's text."
        ) from None
    return _decoded(data), origin


def _decoded(data: bytes) -> str:
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16" if wide else "utf-8-sig", errors="replace")
    return _COMMENT_LINE.sub("", text.replace("\r", "\n"))


def _armored_blocks(text: str) -> list[bytes]:
    """Each PEM block, rebuilt: secret managers and shells turn its newlines into spaces or \\n."""
    blocks = []
    for label, body in _ARMOR.findall(text):
        body = re.sub(r"\\[nr]|\s", "", body)
        blocks.append(f"-----BEGIN {label}-----\n{body}\n-----END {label}-----\n".encode())
    return blocks
