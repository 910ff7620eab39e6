"""Checks the installed adapters: that they load, their settings, their own checks, their hooks."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib.util import find_spec

from .._activation import UNTESTED_REMEDY, kept_off
from .._base.errors import SettingError
from .._base.redact import redact, scrub
from .._config.variables import ALLOW_UNTESTED, DISABLE
from .._kit.adapter import Adapter
from .._kit.finding import Finding
from .._kit.hooks import Hook
from .._kit.installed import InstalledAdapters
from .._kit.releases import Releases, version_of


def check_adapters(environment: Mapping[str, str]) -> Iterator[Finding]:
    """Yield the findings of each adapter in turn, then of each library and each hook."""
    disabled, allows_untested = DISABLE.default, False
    with suppress(SettingError):  # which the check of the settings shows
        disabled, allows_untested = DISABLE.read(environment), ALLOW_UNTESTED.read(environment)
    # The checks import the libraries, which would start the cache and repeat what is wrong with it.
    with kept_off():
        (adapters := InstalledAdapters()).load(disabled)
        adapters.turn_off(disabled)
        for name in adapters.names:
            if error := adapters.failures.get(name):
                remedy = "Reinstall or remove its package. The other adapters are on."
                yield Finding.fail(f"adapter {name}", f"does not load ({error!r}). {remedy}")
            elif adapter := adapters.loaded.get(name):
                yield from _own_findings(name, adapter, environment)
            else:
                yield Finding.note(f"adapter {name}", f"off: {DISABLE.name} says so")
        for problem in adapters.problems(environment):
            yield Finding.fail("settings", problem)
        yield from _check_hooks(adapters, allows_untested)


def _own_findings(name: str, adapter: Adapter, environment: Mapping[str, str]) -> Iterator[Finding]:
    """Yield an adapter's kinds and valid settings, and what its own checks find."""
    kinds = ", ".join(kind.name for kind in adapter.kinds)
    yield Finding.ok(f"adapter {name}", f"stores {kinds}" if kinds else "loads")
    for variable in adapter.settings:
        with suppress(SettingError):  # which `problems` names
            origin = "environment" if variable.text(environment) else "default"
            yield Finding.ok(
                variable.name, f"{redact(str(variable.read(environment)))}  [{origin}]"
            )
    for check in adapter.checks:
        try:
            yield from check(environment)
        except Exception as error:
            yield Finding.fail(
                f"adapter {name}", f"one of its checks failed ({scrub(repr(error))})."
            )


def _check_hooks(adapters: InstalledAdapters, allows_untested: bool) -> Iterator[Finding]:
    """Import every hook's targets, and yield each library's release and each hook's state."""
    tested = [releases for adapter in adapters.loaded.values() for releases in adapter.tested]
    libraries = {each.library for each in tested}.union(*(h.libraries for h in adapters.hooks))
    absent = {library for library in libraries if find_spec(library) is None}
    present = [hook for hook in adapters.hooks if not hook.libraries & absent]
    for hook in present:
        hook.check()
    for library in sorted(libraries):
        if library in absent:
            yield Finding.note(library, "is not installed, so its hooks are idle")
            continue
        with suppress(Exception):  # its hooks say why it does not import
            __import__(library)
        ranges = dict.fromkeys(each for each in tested if each.library == library)
        yield from (_release(library, each, allows_untested) for each in ranges or [None])
    for hook in present:
        if allows_untested or not any(each.problem for each in adapters.tested_for(hook)):
            yield _state_of(hook)


def _release(library: str, tested: Releases | None, allows_untested: bool) -> Finding:
    """Say whether an imported library's release is a tested one."""
    version = version_of(library) or "installed"
    if tested is None:
        return Finding.ok(library, version)
    if not tested.problem:
        return Finding.ok(library, f"{version} (tested: {tested.first} to {tested.last})")
    if allows_untested:
        return Finding.note(library, f"{tested.problem} KCACHE_ALLOW_UNTESTED tries it.")
    found = Finding.note if tested.is_optional else Finding.fail
    return found(library, f"{tested.problem} Its adapters are off. {UNTESTED_REMEDY}")


def _state_of(hook: Hook) -> Finding:
    """Say what a hook does, or why it is off."""
    if hook.is_broken:
        remedy = "Upgrade its adapter, or use a release of the library that it supports."
        return Finding.fail(hook.name, f"off: {hook.problem}. {remedy}")
    if hook.problem:
        return Finding.note(hook.name, f"off: {hook.problem}")
    return Finding.ok(hook.name, hook.purpose)
