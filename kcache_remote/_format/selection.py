"""Which records a command, or a purge, is about."""

from dataclasses import dataclass

from .details import FUNCTION_NOTE
from .key import Key
from .record import Record
from .signing import PublicKey


@dataclass(frozen=True)
class Selection:
    """Conditions on records. A record is selected if it meets every one that is set."""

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
    function: str = ""
    """A function's whole name, or any of its parts between dots, such as its class."""

    def matches(self, record: Record, signer: PublicKey | None) -> bool:
        """Whether a record with this signer meets every condition."""
        return (
            self.admits(record.key)
            and (self.since is None or record.created >= self.since)
            and (self.until is None or record.created <= self.until)
            and self.host in ("", record.notes.get("host"))
            and (not self.function or f".{self.function}." in f".{function_of(record)}.")
            and self._is_torch(torch_of(record))
            and self._is_gpu(gpu_of(record))
            and (not self.signers or (signer is not None and self._is_signer(signer)))
        )

    def admits(self, key: Key) -> bool:
        """Whether any record under this key could match."""
        return (
            (not self.kinds or key.kind.name in self.kinds)
            and key.digest.startswith(self.keys or "")
            and self._is_torch(key.parts.get("torch", self.torch))
            and self._is_gpu(key.parts.get("gpu", self.gpu))
        )

    def _is_torch(self, version: str) -> bool:
        """Whether the version is the wanted one: 2.1 selects 2.1.2+cu121, but not 2.14.0."""
        rest = version.removeprefix(self.torch)
        return not self.torch or (version.startswith(self.torch) and not rest[:1].isdigit())

    def _is_gpu(self, model: str) -> bool:
        return self.gpu.lower() in model.lower()

    def _is_signer(self, signer: PublicKey) -> bool:
        return signer.fingerprint.startswith(self.signers)


def function_of(record: Record) -> str:
    """The name of the function that a record was first made for, or else of its kernel."""
    return record.notes.get(FUNCTION_NOTE) or record.notes.get("name", "")


def torch_of(record: Record) -> str:
    """The torch version that a record was made for, from the key part or note "torch"."""
    return _trait(record, "torch").partition(" ")[0]


def gpu_of(record: Record) -> str:
    """The GPU that a record was made for, from the key part or note "gpu", or else "target"."""
    return _trait(record, "gpu") or _trait(record, "target")


def _trait(record: Record, name: str) -> str:
    return record.key.parts.get(name) or record.notes.get(name, "")
