"""Turns the cache on for this process and the ones that it starts."""

from __future__ import annotations

import functools
import logging
import os
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from ._base.errors import SettingError, StrictError
from ._base.forks import PerProcess
from ._config import variables
from ._config.settings import Settings
from ._config.variables import Mode
from ._events.journal import RUN_VARIABLE, new_run

if TYPE_CHECKING:
    from ._cache import Cache
    from ._kit.adapter import Adapter
    from ._kit.hooks import Hook
    from ._kit.installed import InstalledAdapters
    from ._kit.releases import Releases

log = logging.getLogger("kcache")

UNTESTED_REMEDY = "Upgrade kcache-remote, or set KCACHE_ALLOW_UNTESTED=1 to try it anyway."
WARNED_VARIABLE = "_KCACHE_WARNED"
"""The last warning about the settings, which a program's children then do not repeat."""


@dataclass
class _Process:
    """What has been turned on in this process."""

    cache: Cache | None = None
    strict_error: SettingError | None = None
    """A wrong setting, which the first compile is to raise."""
    has_read_settings: bool = False
    is_kept_off: bool = False
    installed_hooks: set[Hook] = field(default_factory=set)
    warned_of: set[Releases] = field(default_factory=set)


_process = _Process()
_activating = PerProcess(threading.RLock)


def active_cache(adapter: Adapter | None = None) -> Cache | None:
    """The cache that this process's compilers use, or None if it is off.

    An adapter that is called directly, and not through a hook, passes itself. The cache is then
    turned on from the environment if nothing has done so yet, and the result is None also when that
    adapter is disabled or its library is untested.
    """
    if adapter is not None:
        with _activating():  # so that a second thread waits for the first one's cache
            if not _process.has_read_settings:
                activate_from_environment()
    if _process.strict_error:
        raise SettingError(str(StrictError(_process.strict_error)))
    if adapter is None or (cache := _process.cache) is None:
        return _process.cache
    is_on = _adapters().is_on(adapter, cache.settings.disable)
    return _cache_if_tested(adapter.tested) if is_on else None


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
    disable: str | Iterable[str] | None = None,
    label: str | None = None,
    summary: bool | None = None,
) -> None:
    """Do what the KCACHE_ variables of the same names do; those not given keep their values.

    Call it before the first compile. It sets the variables, which is how compile workers learn of
    it. A wrong setting raises `SettingError` and changes nothing.
    """
    given = {name: value for name, value in locals().items() if value is not None}
    changes = {f"KCACHE_{name.upper()}": _as_text(value) for name, value in given.items()}
    environment = {**os.environ, **changes}
    settings = None if variables.is_off(environment) else read_settings(environment)
    os.environ.update(changes)
    _process.has_read_settings, _process.strict_error, _process.cache = True, None, None
    if settings:
        _activate(settings)


def activate_from_environment() -> None:
    """Turn the cache on if the environment says so. A wrong setting only warns."""
    if _process.cache or _process.strict_error or _process.is_kept_off:
        return
    _process.has_read_settings = True
    if not variables.is_on(os.environ):
        if problems := variables.misspellings(os.environ):
            _warn(" ".join(problems))
        return
    try:
        _activate(read_settings(os.environ))
    except SettingError as error:
        _warn(uncached(error))
        with suppress(SettingError):
            if variables.STRICT.read(os.environ):  # raised by the first compile, not by the import
                _process.strict_error = error
                _adapters().load()
                _install_hooks()


def uncached(cause: object) -> str:
    """The warning for a program that goes on without the cache."""
    return f"{cause} This program runs uncached."


@contextmanager
def kept_off() -> Iterator[None]:
    """Let the block import a library, such as torch, without that turning the cache on."""
    _process.is_kept_off = True
    try:
        yield
    finally:
        _process.is_kept_off = False


def _as_text(value: object) -> str:
    """Write one of `enable`'s arguments as its variable's text."""
    if isinstance(value, Iterable) and not isinstance(value, str):
        return ",".join(map(_as_text, value))
    return os.fspath(value) if isinstance(value, os.PathLike) else str(value)


@functools.cache
def _adapters() -> InstalledAdapters:
    from ._kit.installed import InstalledAdapters

    return InstalledAdapters()


def read_settings(environment: Mapping[str, str]) -> Settings:
    """Read the core's settings, load the adapters, and check theirs. Raises `SettingError`."""
    settings = Settings.read(environment)
    _adapters().load(settings.disable)
    if problems := _adapters().problems(environment):
        raise SettingError(" ".join(problems))
    return settings


def _activate(settings: Settings) -> None:
    """Make the process's cache, pass its settings on to children, and install the hooks."""
    from ._cache import Cache

    if settings.mode is Mode.READ_WRITE and not settings.writes:
        _warn("KCACHE_MODE is read-write, but this host only reads. Set KCACHE_SIGNING_KEY.")
    os.environ.update(variables.with_absolute_paths(os.environ))
    is_first_process = RUN_VARIABLE not in os.environ
    _process.cache = cache = Cache(settings, os.environ.setdefault(RUN_VARIABLE, new_run()))
    if is_first_process:
        cache.reports.begin_run()
    _adapters().turn_off(settings.disable)
    _install_hooks()
    for name, error in _adapters().failures.items():
        if name not in settings.disable:  # a strict cache raises it at the first compile
            cache.faults.failure(f"load the adapter {name} (see `kcache doctor`)", error)


def _install_hooks() -> None:
    """Install the loaded adapters' hooks that are not installed yet."""
    for hook in _adapters().hooks:
        if hook not in _process.installed_hooks:
            _process.installed_hooks.add(hook)
            hook.install(functools.partial(_cache_if_tested, _adapters().tested_for(hook)))


def _cache_if_tested(tested: Iterable[Releases]) -> Cache | None:
    """The active cache, or None with one warning if a library's release is not a tested one."""
    cache = active_cache()
    if cache is None or cache.settings.allow_untested:
        return cache
    if not (untested := [each for each in tested if each.exclude_imported]):
        return cache
    releases = min(untested, key=lambda each: each.is_optional)
    message = f"{releases.problem} {UNTESTED_REMEDY}"
    if releases.is_optional:
        if releases not in _process.warned_of:
            _process.warned_of.add(releases)
            _warn(f"{message} Its adapter is off.")
    elif cache.settings.strict:
        raise StrictError(message)
    elif uncached(UNTESTED_REMEDY) not in os.environ.get(WARNED_VARIABLE, ""):
        _warn(uncached(message))
    return None


def _warn(message: str) -> None:
    """Log a warning once for a program: the processes that it starts inherit the variable."""
    if os.environ.get(WARNED_VARIABLE) != message:
        os.environ[WARNED_VARIABLE] = message
        log.warning("kcache: %s", message)
