"""Answers Inductor's requests for a remote cache."""

from collections.abc import Callable
from typing import Any, Protocol

from kcache_remote import Cache, Call, Hook
from kcache_triton.api import caches_are_disabled


class RemoteCache(Protocol):
    """All that Inductor asks of a remote cache.

    It makes one for each kernel, so they hold no connection.
    """

    def get(self, key: str) -> Any:
        """The value for Inductor's key, or None on a miss."""

    def put(self, key: str, value: Any) -> None:
        """Store a value under Inductor's key."""


Factory = Callable[[Cache, str], RemoteCache]
_factories: dict[str, tuple[Hook, Factory]] = {}

interface = Hook("inductor.interface", "answers Inductor's requests for a remote cache")


def provide(hook: Hook, class_name: str, factory: Factory) -> None:
    """While `hook` is on, stand in for this class of `torch._inductor.remote_cache`."""
    hook.needs(f"torch._inductor.remote_cache:{class_name}")
    _factories[class_name] = hook, factory


@interface.wraps("torch._inductor.remote_cache:create_cache", "key", "oss_cache_cls")
def _create_cache(call: Call) -> Any:
    """Make the provided stand-in for a class, or None if its hook is off. Others are Inductor's."""
    if call["oss_cache_cls"] not in _factories:
        return call.proceed()
    hook, factory = _factories[call["oss_cache_cls"]]
    return None if hook.problem else factory(call.cache, call["key"])


def follows_local(remote_switch: bool | None, local_switch: bool) -> bool:
    """Whether a remote cache is on. One that the user left unset is on wherever its local twin is.

    The switches themselves stay untouched, since they are part of PyTorch's keys and of each
    kernel's source.
    """
    if caches_are_disabled():
        return False
    return bool(local_switch if remote_switch is None else remote_switch)
