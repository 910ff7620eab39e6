"""Which records a command, or a purge, is about."""

from dataclasses import dataclass

from ._key import Key
from ._record import Record
from ._signing import PublicKey


@dataclass(frozen=True)
class Selection:
    """A record must meet every condition that is set."""

    keys: tuple[str, ...] = ()
    """Digests, or their first characters."""
    kinds: tuple[str, ...] = ()
    since: float | None = None
    until: float | None = None
    signers: tuple[str, ...] = ()
    """Fingerprints, or their first characters."""
    host: str = ""
    torch: str = ""
    gpu: str = ""

    def matches(self, record: Record, signer: PublicKey | None) -> bool:
        return (
            self.admits(record.key)
            and (self.since is None or record.created >= self.since)
            and (self.until is None or record.created <= self.until)
            and self.host in ("", record.notes.get("host"))
            and (not self.torch or _is_release(torch_of(record), self.torch))
            and self.gpu.lower() in gpu_of(record).lower()
            and (not self.signers or (signer is not None and self._is_signer(signer)))
        )

    def admits(self, key: Key) -> bool:
        """Whether any record under this key could match."""
        is_of_kind = not self.kinds or key.kind.name in self.kinds
        return is_of_kind and key.digest.startswith(self.keys or "")

    def _is_signer(self, signer: PublicKey) -> bool:
        return signer.fingerprint.startswith(self.signers)


def torch_of(record: Record) -> str:
    return _trait(record, "torch").partition(" ")[0]


def gpu_of(record: Record) -> str:
    """A Triton kernel is built for a target, which several models share."""
    return _trait(record, "gpu") or _trait(record, "target")


def _trait(record: Record, name: str) -> str:
    return record.key.parts.get(name) or record.notes.get(name, "")


def _is_release(version: str, wanted: str) -> bool:
    """2.1 is 2.1.0 and 2.1.2+cu121, but not 2.14.0."""
    return version.startswith(wanted) and not version[len(wanted) :][:1].isdigit()
