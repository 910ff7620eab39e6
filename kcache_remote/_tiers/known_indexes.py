"""The indexes that a store is known to have, so that gc and purge cannot overlook one.

    .kcache/indexes/DIGEST      in the store, for each address under which hosts reach an index
    kcache-index:ID:witness     in the index: "SINCE TOKEN"

The token identifies one Redis under any address. A Redis that has lost its witness has lost its
reports of use too, so the next witness says since when they are complete.
"""

import hashlib
import json
import uuid
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from typing import NamedTuple

from .._base.errors import StoreError
from .._stores.guarded import BACKGROUND, GuardedStore, Priority
from .._stores.guarded_redis import GuardedRedis

FOLDER = ".kcache/indexes/"
_WITNESS = "witness"
_WITNESS_SECONDS = 90 * 24 * 3600
_MAX_BYTES = 1 << 20


class Witness(NamedTuple):
    """What an index says of itself: since when it has lost nothing, and its random token."""

    since: float
    token: str


def read_witness(index: GuardedStore, priority: Priority = BACKGROUND) -> Witness | None:
    """The index's witness, or None if it has none. Raises `StoreError`."""
    with suppress(ValueError):
        since, token = (index.get(_WITNESS, 128, priority) or b"").decode().split()
        return Witness(float(since), token)
    return None


@dataclass
class KnownIndex:
    """What the store knows of the index at one address."""

    address: str
    token: str = ""
    since: float = 0.0
    """Its reports of use are complete from this time on."""
    collected: dict[str, float] = field(default_factory=dict)
    """By namespace, when gc last took its reports of use into the store."""
    twin: str = ""
    """Tells it from another Redis with the same address, as in another cluster."""

    @property
    def name(self) -> str:
        """The name of its file in the store."""
        return FOLDER + hashlib.sha256(f"{self.address}{self.twin}".encode()).hexdigest()[:16]


@dataclass(frozen=True)
class KnownIndexes:
    """Reads and writes a store's list of its indexes. Methods raise the store's `StoreError`."""

    store: GuardedStore
    priority: Priority = BACKGROUND

    def read_all(self) -> list[KnownIndex]:
        """Every index that hosts have registered."""
        backend = self.store.backend
        names = self.store.read(lambda: [each.name for each in backend.list(FOLDER)], self.priority)
        return [known for name in sorted(names) if (known := self._read(name))]

    def write(self, known: KnownIndex) -> None:
        """Add or replace one index's file."""
        self.store.put(known.name, json.dumps(asdict(known)).encode(), self.priority)

    def register(
        self, index: GuardedRedis, index_priority: Priority = BACKGROUND
    ) -> Witness | None:
        """Record an index in the store, even if it is down, and renew its witness.

        Returns the witness, or None if the index took no write.
        """
        ours = KnownIndex(index.backend.spelling)
        known, earlier, witness = self._read(ours.name), None, None
        with suppress(StoreError):
            earlier = read_witness(index, index_priority)
            is_first = not (earlier or known or self._read_all_if_allowed())
            fresh = Witness(0 if is_first else index.clock.now(), uuid.uuid4().hex)
            witness = _renew(index, earlier or fresh, index_priority, is_new=earlier is None)
        if latest := witness or earlier:
            ours.since, ours.token = latest
        if known and known.token not in ("", ours.token):
            if earlier:  # it has lost nothing, so the known one is another Redis
                ours.twin = ours.token
                known = self._read(ours.name)
            elif witness:
                for each in self._read_all_if_allowed():  # the same Redis under other addresses
                    if each.token == known.token and each.name != ours.name:
                        self.write(replace(each, token=ours.token, since=ours.since))
        if known is None or ours.token not in ("", known.token):
            self.write(ours)
        return witness

    def _read(self, name: str) -> KnownIndex | None:
        """One index's file. None if it is absent or damaged."""
        with suppress(ValueError, TypeError, KeyError, AttributeError):
            found = json.loads(self.store.get(name, _MAX_BYTES, self.priority) or b"")
            times = {namespace: float(when) for namespace, when in found["collected"].items()}
            since, twin = float(found["since"]), str(found["twin"])
            return KnownIndex(str(found["address"]), str(found["token"]), since, times, twin)
        return None

    def _read_all_if_allowed(self) -> list[KnownIndex]:
        """Like `read_all`, but empty for a writer that may not list the store."""
        with suppress(StoreError):
            return self.read_all()
        return []


def _renew(
    index: GuardedRedis, witness: Witness, priority: Priority, *, is_new: bool
) -> Witness | None:
    """Write the witness with a new expiry. If another host's new one came first, return that."""
    redis, value = index.backend, f"{witness.since} {witness.token}"
    options: tuple[str | int, ...] = ("EX", _WITNESS_SECONDS, *["NX"] * is_new)
    is_set = index.write(
        lambda: redis.send(("SET", redis.prefix + _WITNESS, value, *options))[0], priority
    )
    return witness if is_set else read_witness(index, priority)
