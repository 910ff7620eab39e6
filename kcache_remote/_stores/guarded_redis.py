"""A guarded Redis, which takes commands as well as reads and writes by name."""

from typing import Any

from .guarded import BACKGROUND, GuardedStore, Priority
from .redis import Command, RedisStore


class GuardedRedis(GuardedStore):
    """A `GuardedStore` whose backend is a Redis."""

    backend: RedisStore

    def ask(self, command: Command, priority: Priority = BACKGROUND) -> Any:
        """Send a command that only reads, and return its reply. It names its key in full."""
        return GuardedStore.read(self, lambda: self.backend.send(command)[0], priority)

    def tell(self, command: Command, priority: Priority = BACKGROUND) -> Any:
        """Send a command that writes, and return its reply. It names its key in full."""
        return GuardedStore.write(self, lambda: self.backend.send(command)[0], priority)
