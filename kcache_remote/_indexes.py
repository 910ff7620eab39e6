"""The indexes that a store is known to have, so that gc and purge cannot overlook one.

    .kcache/indexes/DIGEST      in the store, for each address under which hosts reach an index
    kcache-index:ID:witness     in the index: "SINCE TOKEN"

The token tells one Redis under any address. A Redis that has lost its witness has lost its reports
of use too, so the next witness says since when they are whole.
"""

import hashlib
import json
import time
import uuid
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from typing import NamedTuple, Self

from ._errors import StoreError
from ._identity import redis_of
from ._tier import Tier

FOLDER = ".kcache/indexes/"
_WITNESS = "witness"
_WITNESS_SECONDS = 90 * 24 * 3600
_MAX_BYTES = 1 << 20


class Witness(NamedTuple):
    since: float
    token: str

    @classmethod
    def read(cls, index: Tier) -> Self | None:
        with suppress(ValueError):
            since, token = (index.get(_WITNESS, 128) or b"").decode().split()
            return cls(float(since), token)
        return None


@dataclass
class KnownIndex:
    address: str
    token: str = ""
    collected: dict[str, float] = field(default_factory=dict)
    """By namespace, when gc last took its reports of use into the store."""

    @classmethod
    def read(cls, store: Tier, name: str) -> Self | None:
        with suppress(ValueError, TypeError, KeyError, AttributeError):
            found = json.loads(store.get(name, _MAX_BYTES) or b"")
            times = {namespace: float(when) for namespace, when in found["collected"].items()}
            return cls(str(found["address"]), str(found["token"]), times)
        return None

    @property
    def name(self) -> str:
        return FOLDER + hashlib.sha256(self.address.encode()).hexdigest()[:16]

    def write(self, store: Tier) -> None:
        store.put(self.name, json.dumps(asdict(self)).encode())


def known_indexes(store: Tier) -> list[KnownIndex]:
    names = store.read(lambda: [each.name for each in store.store.list(FOLDER)])
    return [known for name in sorted(names) if (known := KnownIndex.read(store, name))]


def register(store: Tier, index: Tier) -> Witness | None:
    """Record this index in the store, even if it is down. Raises the store's `StoreError`."""
    ours = KnownIndex(index.store.spelling)
    known, witness, has_answered = KnownIndex.read(store, ours.name), None, False
    with suppress(StoreError):
        witness, has_answered = Witness.read(index), True
    if has_answered:
        is_new = witness is None
        since = time.time() if is_new and (known or known_indexes(store)) else 0
        with suppress(StoreError):
            witness = _renew(index, witness or Witness(since, uuid.uuid4().hex), is_new)
    ours.token = witness.token if witness else ""
    if known is None or (witness and known.token != witness.token):
        ours.write(store)
    return witness


def _renew(index: Tier, witness: Witness, is_new: bool) -> Witness | None:
    redis = redis_of(index)
    value = f"{witness.since} {witness.token}"
    options: tuple[str | int, ...] = ("EX", _WITNESS_SECONDS, *["NX"] * is_new)
    is_set = index.write(lambda: redis.send(("SET", redis.prefix + _WITNESS, value, *options))[0])
    return witness if is_set else Witness.read(index)
