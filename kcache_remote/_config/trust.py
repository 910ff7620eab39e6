"""The keys whose signatures a host accepts."""

from collections.abc import Iterable, Iterator

from .._base.errors import EntryError, Refusal, SettingError
from .._format.record import SignedRecord, verify
from .._format.signing import PublicKey, SigningKey


class TrustedKeys:
    """The keys that KCACHE_TRUSTED_KEYS lists, and the host's own."""

    def __init__(self, listed: Iterable[PublicKey], own: SigningKey | None = None) -> None:
        self.listed = frozenset(listed)
        """Those of KCACHE_TRUSTED_KEYS, which are all that a host without a signing key trusts."""
        self._at_hand = self.listed | {own.public} if own and own.is_loaded else self.listed
        self._own = None if own and own.is_loaded else own

    def __iter__(self) -> Iterator[PublicKey]:
        """Yield every key. Raises `SettingError` if the host's own cannot be fetched."""
        return iter(self._at_hand | {self._own.public} if self._own else self._at_hand)

    def verify(self, data: bytes) -> SignedRecord:
        """Check a record's signature, and parse it. Raises `EntryError`.

        An own key in Secrets Manager is fetched only for a signer that is not listed, so that
        hits need not wait for it.
        """
        try:
            return verify(data, self._at_hand)
        except EntryError as refusal:
            if refusal.reason is not Refusal.UNKNOWN_SIGNER or self._own is None:
                raise
        try:
            return verify(data, {self._own.public})
        except SettingError as error:
            detail = f"its signer is not listed, and this host lacks its own key: {error}"
            raise EntryError(Refusal.UNKNOWN_SIGNER, detail) from None
