"""Turning the cache on for this process and the ones that it starts."""

from __future__ import annotations

import functools
import logging
import os
from collections.abc import Iterable
from contextlib import suppress
from importlib.metadata import entry_points
from typing import TYPE_CHECKING

from ._base.errors import KcacheError, SettingError
from ._config.settings import STRICT, Mode, Settings, is_on, misspellings, with_absolute_paths
from ._events.journal import RUN_VARIABLE, new_run

if TYPE_CHECKING:
    from ._cache import Cache
    from ._kit.hooks import Hook
    from ._kit.releases import Releases

log = logging.getLogger("kcache")

UNTESTED_MEND = "Upgrade kcache-remote, or set KCACHE_ALLOW_UNTESTED=1 to try it anyway."
_WARNED_VARIABLE = "_KCACHE_WARNED"
_state: Cache | SettingError | None = None


def active_cache() -> Cache | None:
    """The cache that this process's compilers use, or None if it is off."""
    if isinstance(_state, SettingError):
        raise SettingError(f"{_state} (Raised because KCACHE_STRICT is set.)")
    return _state


def enable(
    url: str | os.PathLike[str] | None = None,
    *,
    redis_url: str | None = None,
    signing_key: str | os.PathLike[str] | None = None,
    trusted_keys: str | os.PathLike[str] | Iterable[str | os.PathLike[str]] | None = None,
    mode: str | None = None,
    namespace: str | None = None,
    read_namespaces: str | Iterable[str] | None = None,
    dir: str | os.PathLike[str] | None = None,
    dir_size: str | None = None,
    strict: bool | None = None,
    extra_key: str | None = None,
    normalize: bool | None = None,
    verify: float | None = None,
    wait: float | str | None = None,
    allow_untested: bool | None = None,
) -> None:
    """Do what the KCACHE_ variables of the same names do; those not given keep their values.

    Call it before the first compile. It sets the variables, which is how compile workers learn of
    it. A wrong setting raises `SettingError` and changes nothing.
    """
    given = {name: value for name, value in locals().items() if value is not None}
    if isinstance(trusted_keys, Iterable) and not isinstance(trusted_keys, str):
        given["trusted_keys"] = ",".join(os.fspath(key) for key in trusted_keys)
    if read_namespaces is not None and not isinstance(read_namespaces, str):
        given["read_namespaces"] = ",".join(read_namespaces)
    variables = {
        f"KCACHE_{name.upper()}": os.fspath(value) if isinstance(value, os.PathLike) else str(value)
        for name, value in given.items()
    }
    environment = {**os.environ, **variables}
    is_off = environment.get("KCACHE_MODE", "").strip().lower() == Mode.OFF
    settings = None if is_off else Settings.read(environment)
    os.environ.update(variables)
    _activate(settings)


def activate_from_environment() -> None:
    """Never raises for a wrong setting: that is one warning, and an uncached run."""
    global _state
    if _state is not None:
        return
    if not is_on(os.environ):
        if problems := misspellings(os.environ):
            _warn(" ".join(problems))
        return
    try:
        _activate(Settings.read(os.environ))
    except SettingError as error:
        _warn(f"{error} This program runs uncached.")
        with suppress(SettingError):
            if STRICT.read(os.environ):  # raised by the first compile, not by `import torch`
                _state = error
                _install_hooks()


def load_adapters() -> tuple[list[Hook], dict[str, Exception]]:
    """The hooks in the entry point group `kcache.adapters`, and the adapters that do not load."""
    from ._kit.hooks import Hook

    hooks, failures = [], {}
    for adapter in entry_points(group="kcache.adapters"):
        try:
            loaded = list(adapter.load())
            if not all(isinstance(hook, Hook) for hook in loaded):
                raise TypeError(f"{adapter.value} is not a sequence of hooks")
            hooks += loaded
        except Exception as error:
            failures[adapter.name] = error
    return hooks, failures


def _activate(settings: Settings | None) -> None:
    from ._cache import Cache

    global _state
    if settings is None:
        _state = None
        return
    if settings.mode is Mode.READ_WRITE and not settings.writes:
        _warn("KCACHE_MODE is read-write, but this host only reads. Set KCACHE_SIGNING_KEY.")
    os.environ.update(with_absolute_paths(os.environ))
    _state = Cache(settings, os.environ.setdefault(RUN_VARIABLE, new_run()))
    _install_hooks()


@functools.cache
def _install_hooks() -> None:
    hooks, failures = load_adapters()
    tested = list(dict.fromkeys(releases for hook in hooks for releases in hook.tested))
    for hook in hooks:
        hook.install(functools.partial(_cache_for_hooks, tested))
    for name, error in failures.items():
        with suppress(KcacheError):  # a strict cache raises at the first compile
            if cache := active_cache():
                with cache.contained(f"load the adapter {name} (see `kcache doctor`)"):
                    raise error


def _cache_for_hooks(tested: Iterable[Releases]) -> Cache | None:
    """None on an untested release, where every hook then passes its calls through."""
    cache = active_cache()
    if cache is None or cache.settings.allow_untested:
        return cache
    if not (problems := [problem for releases in tested if (problem := releases.problem)]):
        return cache
    message = f"{problems[0]} {UNTESTED_MEND}"
    if cache.settings.strict:
        raise KcacheError(f"{message} (Raised because KCACHE_STRICT is set.)")
    if UNTESTED_MEND not in os.environ.get(_WARNED_VARIABLE, ""):
        _warn(f"{message} This program runs uncached.")
    return None


def _warn(message: str) -> None:
    """Once for a program: the processes that it starts inherit the variable."""
    if os.environ.get(_WARNED_VARIABLE) != message:
        os.environ[_WARNED_VARIABLE] = message
        log.warning("kcache: %s", message)
