"""A cache's three tiers, as the settings describe them."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Self

from .._base.errors import StoreError
from .._config.settings import Settings
from .._format.record import SignedRecord, id_of
from .._stores.guarded import Tier
from .._stores.local import LocalStore
from .._stores.redis import RedisStore
from .._stores.store import Store, store_for
from .identity import Identity
from .last_use import Uses
from .purges import Purges
from .tier import Shelf

# One blob from S3 costs a process half a second of boto3's imports. Kernels fit, and so do the
# graphs of models that start in seconds, while Redis's memory is not spent on larger ones.
_INLINE_BYTES = 768 << 10


@dataclass(frozen=True)
class Shelves:
    local: Shelf
    index: Shelf | None
    store: Shelf
    namespaces: tuple[str, ...]
    """Those that are read, the host's own first. It writes to no other."""
    identity: Identity
    purges: Purges
    uses: Uses
    unusable: set[str] = field(default_factory=set)
    """The ids of the records that this process has set aside."""

    @classmethod
    def open(
        cls,
        settings: Settings,
        report: Callable[[Store, StoreError], None],
        *,
        writes: bool | None = None,
    ) -> Self:
        """`writes` says whether the store may be changed, if that is not as for a program."""
        writes = settings.writes if writes is None else writes

        def shelf(store: Store) -> Shelf:
            return Shelf(Tier(store, writes, report), settings.namespace, settings.trusted_keys)

        local = shelf(LocalStore(settings.dir, settings.dir_size))
        store, index, redis = shelf(store_for(settings.url)), None, None
        if settings.redis_url not in (None, settings.url) and settings.redis_url:
            redis = Tier(RedisStore.index(settings.redis_url), writes, report, behind=store.tier)
        identity = Identity(local.tier, redis, store.tier, creates=writes)
        if redis:
            tier = replace(redis, prepare=identity.require_for_index)
            index = replace(store, tier=tier, largest_blob=_INLINE_BYTES, verified_ahead={})
        namespaces = tuple(dict.fromkeys((settings.namespace, *settings.read_namespaces)))
        purges = Purges(local, index and _hurry(index), _hurry(store), namespaces, identity)
        return cls(local, index, store, namespaces, identity, purges, Uses(store, index, identity))

    @property
    def nearest_first(self) -> list[Shelf]:
        return [shelf for shelf in (self.local, self.index, self.store) if shelf]

    def hurried(self) -> Self:
        """The same tiers and breakers, for reads that the program waits for."""
        return replace(self, index=self.index and _hurry(self.index), store=_hurry(self.store))

    def set_aside(self, signed: SignedRecord) -> None:
        """Stop serving a record that failed to load. Fresh work under its key then replaces it."""
        self.unusable.add(signed.id)
        self.forget(signed)

    def forget(self, signed: SignedRecord) -> None:
        with suppress(StoreError):
            local = self.local.within(signed.record.namespace)
            local.remove(signed.record.key, lambda data: id_of(data) == signed.id)


def _hurry(shelf: Shelf) -> Shelf:
    return replace(shelf, tier=replace(shelf.tier, hurried=True))
