"""A cache's three tiers, as the settings describe them."""

from contextlib import suppress
from pathlib import Path

from .._base.clock import SYSTEM_CLOCK, Clock
from .._base.errors import StoreError
from .._config.settings import Settings
from .._format.record import SignedRecord, id_of
from .._stores.guarded import BACKGROUND, FaultHandler, GuardedStore, Priority
from .._stores.guarded_redis import GuardedRedis
from .._stores.local import LocalStore
from .._stores.redis import RedisStore
from .._stores.registry import store_for
from .._stores.store import Store
from .identity import Identity
from .index import Index
from .known_indexes import KnownIndexes
from .purges import Purges
from .tier import Role, Tier


class Tiers:
    """The local tier, the index if there is one, and the store. Making it reaches no server."""

    def __init__(
        self,
        settings: Settings,
        on_fault: FaultHandler,
        clock: Clock = SYSTEM_CLOCK,
        *,
        writes: bool | None = None,
        backend: Store | None = None,
        outage_folder: Path | None = None,
    ) -> None:
        """A command may say whether it `writes`, and give the store's `backend`."""
        writes = settings.writes if writes is None else writes
        backend = backend or store_for(settings.url)
        guard = GuardedRedis if isinstance(backend, RedisStore) else GuardedStore
        store = guard(
            backend, writable=writes, on_fault=on_fault, clock=clock, outage_folder=outage_folder
        )
        disk = LocalStore(settings.dir, settings.dir_size, clock)
        local, index = GuardedStore(disk, writable=writes, on_fault=on_fault, clock=clock), None
        if settings.has_index and (url := settings.redis_url):
            index = Index(url, store, lambda p: self.identity.require(p), outage_folder)

        def tier(role: Role, guarded: GuardedStore) -> Tier:
            return Tier(role, guarded, settings.namespace, settings.trusted_keys)

        self.clock = clock
        self.local, self.store = tier(Role.LOCAL, local), tier(Role.STORE, store)
        self.index = tier(Role.INDEX, index) if index else None
        self.shared = [each for each in (self.index, self.store) if each]
        """The tiers that other hosts read too, nearest first."""
        self.redis = index or (store if isinstance(store, GuardedRedis) else None)
        """The host's Redis, whether that is its index or its store."""
        self.namespaces = tuple(dict.fromkeys((settings.namespace, *settings.read_namespaces)))
        """Those that are read, the host's own first. It writes to no other."""
        self.identity: Identity = Identity(local, index, store, creates=writes)
        self.purges = Purges(self.local, self.index, self.store, self.namespaces, self.identity)
        self.rejected: set[str] = set()
        """The ids of the records whose entries did not work in this process."""

    @property
    def nearest_first(self) -> list[Tier]:
        """All the tiers, in the order of a lookup."""
        return [self.local, *self.shared]

    def reject(self, signed: SignedRecord) -> None:
        """Stop serving a record in this process, since its entry does not work."""
        self.rejected.add(signed.id)
        self.remove_local_copy(signed)

    def remove_local_copy(self, signed: SignedRecord) -> None:
        """Take a record out of the local tier, if it is there."""
        with suppress(StoreError):
            local = self.local.within(signed.record.namespace)
            local.remove(signed.record.key, lambda data: id_of(data) == signed.id)

    def register_index(self, store_priority: Priority = BACKGROUND) -> None:
        """Record the index in the store, and the store's id in the index, as far as each allows."""
        if isinstance(self.redis, Index):
            with suppress(StoreError):
                KnownIndexes(self.store.guarded, store_priority).register(self.redis)
            with suppress(StoreError):
                self.identity.announce()
