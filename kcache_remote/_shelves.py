"""A cache's three tiers, as the settings describe them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

from ._errors import StoreError
from ._settings import Settings
from ._shelf import Shelf
from ._stores import Store, store_for
from ._stores.local import LocalStore
from ._stores.redis import RedisStore
from ._tier import Tier

# Nearly every kernel and tuning result fits, and Redis's memory is not spent on large graphs.
_INLINE_BYTES = 128 << 10


@dataclass(frozen=True)
class Shelves:
    local: Shelf
    index: Shelf | None
    store: Shelf

    @classmethod
    def open(cls, settings: Settings, report: Callable[[Store, StoreError], None]) -> Self:
        def shelf(store: Store) -> Shelf:
            tier = Tier(store, settings.writes, report)
            return Shelf(tier, settings.namespace, settings.trusted_keys)

        store, index = store_for(settings.url), None
        if settings.redis_url not in (None, settings.url) and settings.redis_url:
            index = shelf(RedisStore.index_of(store, settings.redis_url))
            index = replace(index, largest_blob=_INLINE_BYTES)
        return cls(shelf(LocalStore(settings.dir, settings.dir_size)), index, shelf(store))

    @property
    def nearest_first(self) -> list[Shelf]:
        return [shelf for shelf in (self.local, self.index, self.store) if shelf]

    def hurried(self) -> Self:
        """The same tiers and breakers, for reads that the program waits for."""

        def hurry(shelf: Shelf) -> Shelf:
            return replace(shelf, tier=replace(shelf.tier, hurried=True))

        return replace(self, index=self.index and hurry(self.index), store=hurry(self.store))
