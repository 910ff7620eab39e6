"""Reads and writes keys as files, as pasted text, or in Secrets Manager."""

import json
import os
import re
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from .._base.errors import SettingError
from .._base.files import absolute_path
from .._base.redact import redact
from .._format.signing import PublicKey, SigningKey
from .aws_secret import Secret, is_arn

_ARMOR = re.compile(r"-----BEGIN ([A-Z ]+)-----(.*?)-----END \1-----", re.DOTALL)
_OPENSSH_PUBLIC = re.compile(r"\b((?:ssh|ecdsa)-[\w-]+)\s+(AAAA[A-Za-z0-9+/=]+)")
_MAX_FILE_BYTES = 1 << 20
_MAKE_ONE = "Make an Ed25519 pair with `kcache keygen PATH`."


def write_key_pair(path: Path) -> SigningKey:
    """Make a key, and write it to `path`, readable by its owner alone, and to `path`.pub.

    Raises `SettingError` if either file exists.
    """
    key, public_path = SigningKey(), public_path_of(path)
    for existing in filter(os.path.lexists, (path, public_path)):
        raise SettingError(f"{existing} already exists. Choose another path, or remove it.")
    path.parent.mkdir(parents=True, exist_ok=True)
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.write(key.pem)
    public_path.write_text(key.public.openssh + "\n")
    return key


def public_path_of(private_path: Path) -> Path:
    """The file that holds the public half of the key at this path."""
    return Path(f"{private_path}.pub")


def is_key_path(value: str) -> bool:
    """Whether a setting names a file, rather than holding a key's text or a secret's ARN."""
    return not (_is_key_text(value) or is_arn(value))


def read_signing_key(value: str) -> SigningKey:
    """Read the private key in `value`, or in the file or secret that it names.

    Raises `SettingError`. A secret is fetched only when the key is first used.
    """
    if is_arn(value):
        secret = Secret(value)
        return SigningKey(lambda: _private_key(_decode(secret.read()), f"the secret {secret.arn}"))
    return SigningKey(_private_key(*_text_and_origin(value)))


def read_public_keys(value: str) -> list[PublicKey]:
    """Read every public key in `value`, or in the file that it names. Raises `SettingError`."""
    if is_arn(value):
        raise SettingError("public keys are not secret. Give their text or path, not an ARN.")
    text, origin = _text_and_origin(value)
    text = _without_comments(text)
    if "PRIVATE KEY-" in text:
        raise SettingError(
            f"{origin} is a private key, which readers must not hold. Give its .pub file."
        )
    try:
        keys: list[object] = [serialization.load_pem_public_key(b) for b in _pem_blocks(text)]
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


def _private_key(text: str, origin: str) -> Ed25519PrivateKey:
    """Load the first private key in a text. `origin` is what errors call the text."""
    blocks = [block for block in _pem_blocks(_without_comments(text)) if b"PRIVATE KEY-" in block]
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
    except TypeError:
        raise SettingError(
            f"{origin} has a passphrase. Remove it, or make a key with `kcache keygen PATH`."
        ) from None
    except (ValueError, UnsupportedAlgorithm):  # before cryptography 45, OpenSSH's passphrase too
        raise SettingError(
            f"{origin} is damaged. Copy the key again, whole and without a passphrase."
        ) from None
    if not isinstance(key, Ed25519PrivateKey):
        raise SettingError(f"{origin} is not an Ed25519 key. {_MAKE_ONE}")
    return key


def _is_key_text(value: str) -> bool:
    return "-----BEGIN" in value or _OPENSSH_PUBLIC.search(value) is not None


def _text_and_origin(value: str) -> tuple[str, str]:
    """The text that a setting holds or names, and what to call it in a message."""
    if _is_key_text(value):
        return value, "the text given"
    origin = redact(value)
    try:
        with Path(absolute_path(value)).open("rb") as file:
            return _decode(file.read(_MAX_FILE_BYTES)), origin
    except OSError as error:
        raise SettingError(
            f"cannot read {origin} ({error.strerror}). Give a key file's path, or the key's text."
        ) from None


def _decode(data: bytes) -> str:
    return data.decode(json.detect_encoding(data), errors="replace")


def _without_comments(text: str) -> str:
    return "\n".join(line for line in text.splitlines() if not line.lstrip().startswith("#"))


def _pem_blocks(text: str) -> list[bytes]:
    """Find each PEM block, and restore the newlines that a shell has turned into spaces or \\n."""
    blocks = []
    for label, body in _ARMOR.findall(text):
        body = re.sub(r"\\[nr]|\s", "", body)
        blocks.append(f"-----BEGIN {label}-----\n{body}\n-----END {label}-----\n".encode())
    return blocks
