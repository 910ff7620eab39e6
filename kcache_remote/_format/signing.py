"""The two halves of an Ed25519 key."""

import base64
import hashlib
from collections.abc import Callable
from dataclasses import dataclass

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey


@dataclass(frozen=True)
class PublicKey:
    """The half that checks signatures."""

    raw: bytes

    def signed(self, message: bytes, signature: bytes) -> bool:
        """Whether this key's private half made that signature of that message."""
        try:
            Ed25519PublicKey.from_public_bytes(self.raw).verify(signature, message)
        except InvalidSignature:
            return False
        return True

    @property
    def openssh(self) -> str:
        """The key as a line of a .pub file."""
        key = Ed25519PublicKey.from_public_bytes(self.raw)
        line = key.public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH)
        return line.decode()

    @property
    def fingerprint(self) -> str:
        """The key's digest, as `ssh-keygen -l` prints it."""
        digest = hashlib.sha256(base64.b64decode(self.openssh.split()[1])).digest()
        return "SHA256:" + base64.b64encode(digest).decode().rstrip("=")


class SigningKey:
    """The half that signs.

    Given a function, it calls that when the key is first used, and each use may raise what the
    function raises. Given nothing, it makes a new key.
    """

    def __init__(
        self, source: Ed25519PrivateKey | Callable[[], Ed25519PrivateKey] | None = None
    ) -> None:
        self._source = source or Ed25519PrivateKey.generate()

    @property
    def is_loaded(self) -> bool:
        """Whether the key can be used without fetching it."""
        return not callable(self._source)

    @property
    def public(self) -> PublicKey:
        """The other half."""
        return PublicKey(self._load().public_key().public_bytes_raw())

    @property
    def pem(self) -> bytes:
        """The key as an unencrypted PKCS #8 file."""
        return self._load().private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        )

    def sign(self, message: bytes) -> bytes:
        """Make the 64-byte signature of a message."""
        return self._load().sign(message)

    def _load(self) -> Ed25519PrivateKey:
        if callable(source := self._source):
            source = self._source = source()
        return source
