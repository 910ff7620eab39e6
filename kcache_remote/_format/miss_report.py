"""What a host tells the fleet of one miss. Nobody signs it, so reading one yields only text."""

import json
import re
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

from .details import pack, unpack
from .key import Key, Kind, digest

MAX_REPORT_BYTES = 32_000  # with its head, within one of the sizes that Redis allocates
_LONGEST_NAME = 200
_LONGEST_CAUSE = 500
_MAX_EVIDENCE_BYTES = 1 << 20  # once unpacked
_LATEST_TIME = 1e10
# As in "the shape of input 0 (`self.head.weight`)". Keys are compared without it.
_REMARK = re.compile(r" \(.*")


@dataclass(frozen=True)
class Sample:
    """One of the hosts that had a miss, with its KCACHE_LABEL and the Unix time."""

    host: str
    label: str
    time: float

    def encode(self) -> bytes:
        """Write it as JSON, with its texts cut to their bound."""
        return json.dumps([_cut(self.host), _cut(self.label), self.time]).encode()

    @classmethod
    def decode(cls, data: bytes) -> Self | None:
        """Read what `encode` wrote. None for anything else."""
        with suppress(ValueError, TypeError, OverflowError, RecursionError):
            host, label, time = json.loads(data)
            if 0 <= float(time) < _LATEST_TIME:
                return cls(_cut(host), _cut(label), float(time))
        return None


@dataclass(frozen=True)
class MissReport:
    """A miss or a bypass, with all that `kcache explain` needs to find its cause."""

    kind: str
    key: str
    """Empty for a bypass."""
    reason: str
    function: str
    cause: str
    """Empty unless the host could tell it without a look at the store."""
    sample: Sample
    evidence: dict[str, Any]
    """The key's `parts` and `details`."""

    @property
    def id(self) -> str:
        """A digest that is the same on every host with this miss."""
        return digest(json.dumps([self.kind, self.key, self.reason, self.function]))[:16]

    def encode(self) -> bytes:
        """Write it within `MAX_REPORT_BYTES`, with as much of its evidence as fits."""
        brief = replace(self, evidence={}, cause=_cut(self.cause, _LONGEST_CAUSE))
        brief = replace(brief, reason=_cut(self.reason), function=_cut(self.function))
        fields = asdict(brief) | {"sample": self.sample.encode().decode()}
        whole = {name: self.evidence.get(name) or {} for name in ("parts", "details")}
        for evidence in (whole, _without_remarks(whole), whole | {"details": {}}, {}):
            data = json.dumps(fields | {"evidence": pack(evidence)}).encode()
            if len(data) <= MAX_REPORT_BYTES and len(json.dumps(evidence)) <= _MAX_EVIDENCE_BYTES:
                break
        return data

    @classmethod
    def decode(cls, data: bytes) -> Self | None:
        """Read what `encode` wrote. None for anything else."""
        with suppress(ValueError, TypeError, KeyError, AttributeError, RecursionError):
            fields = json.loads(data)
            kind = Kind(_cut(fields["kind"]))
            key = Key(kind, fields["key"]).digest if fields["key"] else ""
            found = unpack(fields["evidence"], _MAX_EVIDENCE_BYTES) or {}
            details = {_cut(name): _texts(each) for name, each in found.get("details", {}).items()}
            evidence = {"parts": _texts(found.get("parts", {})), "details": details}
            cause = _cut(fields["cause"], _LONGEST_CAUSE)
            if (sample := Sample.decode(fields["sample"])) and (key or cause):
                reason, function = _cut(fields["reason"]), _cut(fields["function"])
                return cls(kind.name, key, reason, function, cause, sample, evidence)
        return None


def _without_remarks(evidence: dict[str, Any]) -> dict[str, Any]:
    """The evidence with shorter subjects, for a model that has thousands of inputs."""
    details = {
        name: {_REMARK.sub("", subject): value for subject, value in section.items()}
        for name, section in evidence["details"].items()
    }
    return evidence | {"details": details}


def _cut(text: object, length: int | None = _LONGEST_NAME) -> str:
    """A text of at most that length, which can be written as UTF-8."""
    return str(text)[:length].encode(errors="replace").decode()


def _texts(values: dict[str, object]) -> dict[str, str]:
    """Names and values as whole texts, which can be written as UTF-8."""
    return {_cut(name, None): _cut(value, None) for name, value in values.items()}
