"""Loads the installed adapters, checks their settings, and puts their hooks in order."""

import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from importlib.metadata import entry_points

from .._base.errors import SettingError
from .._config import variables
from .._config.variables import ADAPTER_GROUP, DISABLE
from .._format.wording import Wording
from .adapter import Adapter
from .hooks import Hook
from .releases import Releases


class InstalledAdapters:
    """The adapters in the entry point group `kcache.adapters`. Each is imported at most once."""

    def __init__(self) -> None:
        self.loaded: dict[str, Adapter] = {}
        self.failures: dict[str, Exception] = {}
        """By name, why an adapter does not load."""
        self._entry_points = {e.name.lower(): e for e in entry_points(group=ADAPTER_GROUP)}

    @property
    def names(self) -> list[str]:
        """Of all of them, whether or not they are loaded."""
        return sorted(self._entry_points)

    def load(self, disabled: Collection[str] = ()) -> None:
        """Import the adapters that are not `disabled`. One that fails leaves the others alone."""
        for name in self.names:
            if not (name in disabled or name in self.loaded or name in self.failures):
                try:
                    self.loaded[name] = as_adapter(name, self._entry_points[name].load())
                except Exception as error:
                    self.failures[name] = error

    @property
    def hooks(self) -> list[Hook]:
        """The loaded adapters' hooks, each after those that it encloses."""
        return in_order([hook for adapter in self.loaded.values() for hook in adapter.hooks])

    @property
    def wordings(self) -> dict[str, Wording]:
        """By a kind's name, what its adapter has `kcache explain` say."""
        return {k.name: k.wording for adapter in self.loaded.values() for k in adapter.kinds}

    def problems(self, environment: Mapping[str, str]) -> list[str]:
        """Say what is wrong with the loaded adapters' variables, and with KCACHE_DISABLE."""
        found = [*self._unknown_variables(environment), *self._unknown_names(environment)]
        for variable in (each for adapter in self.loaded.values() for each in adapter.settings):
            try:
                variable.read(environment)
            except SettingError as error:
                found.append(str(error))
        return found

    def turn_off(self, disabled: Collection[str]) -> None:
        """Turn off these adapters and hooks, with the hooks that require them, and no others."""
        owners = {hook: name for name, adapter in self.loaded.items() for hook in adapter.hooks}
        for hook in {each for owned in owners for each in owned.with_required()}:
            if hook not in owners:
                hook.turned_off = "its adapter is not loaded"
            elif hook.name.lower() in disabled or owners[hook] in disabled:
                hook.turned_off = f"{DISABLE.name} says so"
            else:
                hook.turned_off = ""

    def is_on(self, adapter: Adapter, disabled: Collection[str]) -> bool:
        """Whether an adapter that a program has imported is none of the `disabled` ones."""
        named = (each for name, each in self._entry_points.items() if name in disabled)
        return not any(each.module in sys.modules and each.load() is adapter for each in named)

    def tested_for(self, hook: Hook) -> list[Releases]:
        """The releases that a hook is limited to: its adapter's, and those of what it requires."""
        needed = hook.with_required()
        adapters = (each for each in self.loaded.values() if needed.intersection(each.hooks))
        return list(dict.fromkeys(releases for each in adapters for releases in each.tested))

    def _unknown_variables(self, environment: Mapping[str, str]) -> Iterator[str]:
        """Yield a message for each variable with a loaded adapter's name that it does not have."""
        known = [each.name for adapter in self.loaded.values() for each in adapter.settings]
        for name in variables.other_names(environment):
            owners = {each for each in self.names if variables.belongs_to(each, name)}
            if name not in known and owners and owners <= self.loaded.keys():
                yield variables.not_a_setting(name, known)

    def _unknown_names(self, environment: Mapping[str, str]) -> Iterator[str]:
        """Yield a message for each name in KCACHE_DISABLE that is no adapter's and no hook's."""
        hooks = [hook.name.lower() for adapter in self.loaded.values() for hook in adapter.hooks]
        known = [*self.names, *hooks]
        not_loaded = tuple(f"{name}." for name in self.names if name not in self.loaded)
        with suppress(SettingError):
            for name in DISABLE.read(environment):
                if name not in known and not name.startswith(not_loaded):
                    nearest = variables.nearest_name(name, known)
                    remedy = (
                        f"Did you mean {nearest}?" if nearest else "`kcache doctor` lists them."
                    )
                    yield f"{DISABLE.name}: {name[:80]!r} is no adapter or hook. {remedy}"


def as_adapter(name: str, value: object) -> Adapter:
    """Check an entry point's value, which is an `Adapter` or a sequence of hooks."""
    if isinstance(value, Iterable):
        value = Adapter(hooks=list(value))
    if not (isinstance(value, Adapter) and all(isinstance(each, Hook) for each in value.hooks)):
        raise TypeError("its entry point is neither an Adapter nor a sequence of hooks")
    for variable in value.settings:
        if not variables.belongs_to(name, variable.name):
            raise ValueError(f"its setting {variable.name} does not begin with its own name")
    return value


def in_order(hooks: Iterable[Hook]) -> list[Hook]:
    """Sort hooks for installing: each after those that it `encloses`, and otherwise as given.

    Names of hooks that are not among them are ignored. A circle is cut where it closes.
    """
    hooks, ordered, begun = list(hooks), list[Hook](), set[Hook]()

    def add(hook: Hook) -> None:
        if hook not in begun:
            begun.add(hook)
            for other in hooks:
                if hook.is_around(other):
                    add(other)
            ordered.append(hook)

    for hook in hooks:
        add(hook)
    return ordered
