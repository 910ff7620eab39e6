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
from dataclasses import asdict, dataclass, field, replace
from typing import NamedTuple, Self

from .._base.errors import StoreError
from .._stores.guarded import Tier
from .identity import redis_of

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
    since: float = 0.0
    """Its reports of use are whole from this time on."""
    collected: dict[str, float] = field(default_factory=dict)
    """By namespace, when gc last took its reports of use into the store."""
    twin: str = ""
    """Tells it from another Redis with the same address, as in another cluster."""

    @classmethod
    def read(cls, store: Tier, name: str) -> Self | None:
        with suppress(ValueError, TypeError, KeyError, AttributeError):
            found = json.loads(store.get(name, _MAX_BYTES) or b"")
            times = {namespace: float(when) for namespace, when in found["collected"].items()}
            since, twin = float(found["since"]), str(found["twin"])
            return cls(str(found["address"]), str(found["token"]), since, times, twin)
        return None

    @property
    def name(self) -> str:
        return FOLDER + hashlib.sha256(f"{self.address}{self.twin}".encode()).hexdigest()[:16]

    def write(self, store: Tier) -> None:
        store.put(self.name, json.dumps(asdict(self)).encode())


def known_indexes(store: Tier) -> list[KnownIndex]:
    names = store.read(lambda: [each.name for each in store.store.list(FOLDER)])
    return [known for name in sorted(names) if (known := KnownIndex.read(store, name))]


def register(store: Tier, index: Tier) -> Witness | None:
    """Record this index in the store, even if it is down. Raises the store's `StoreError`.

    Returns its witness, or None if the index took no write.
    """
    ours = KnownIndex(index.store.spelling)
    known, earlier, witness = KnownIndex.read(store, ours.name), None, None
    with suppress(StoreError):
        earlier = Witness.read(index)
        is_first = not (earlier or known or _others(store))
        fresh = Witness(0 if is_first else time.time(), uuid.uuid4().hex)
        witness = _renew(index, earlier or fresh, is_new=earlier is None)
    if latest := witness or earlier:
        ours.since, ours.token = latest
    if known and known.token not in ("", ours.token):
        if earlier:  # it has lost nothing, so the known one is another
            ours.twin = ours.token
            known = KnownIndex.read(store, ours.name)
        elif witness:
            for each in _others(store):  # the same Redis under its other addresses
                if each.token == known.token and each.name != ours.name:
                    replace(each, token=ours.token, since=ours.since).write(store)
    if known is None or ours.token not in ("", known.token):
        ours.write(store)
    return witness


def _others(store: Tier) -> list[KnownIndex]:
    """None for a writer that may not list."""
    with suppress(StoreError):
        return known_indexes(store)
    return []


def _renew(index: Tier, witness: Witness, *, is_new: bool) -> Witness | None:
    redis = redis_of(index)
    value = f"{witness.since} {witness.token}"
    options: tuple[str | int, ...] = ("EX", _WITNESS_SECONDS, *["NX"] * is_new)
    is_set = index.write(lambda: redis.send(("SET", redis.prefix + _WITNESS, value, *options))[0])
    return witness if is_set else Witness.read(index)
