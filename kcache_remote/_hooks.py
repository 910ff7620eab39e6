"""Named, checked reaches into another library's private code.

A hook wraps functions as their modules are imported. If one of them is not what the hook needs,
the hook turns itself off, and so does every hook that requires it.
"""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

import wrapt

from ._errors import KcacheError

if TYPE_CHECKING:
    from ._cache import Cache


@dataclass(frozen=True)
class Call:
    """A call of a wrapped function. Arguments go by name, which outlasts changes of position."""

    cache: Cache
    _function: Callable[..., Any]
    _bound: inspect.BoundArguments

    def __getitem__(self, parameter: str) -> Any:
        return self._bound.arguments[parameter]

    def get(self, parameter: str) -> Any:
        """An argument that only some releases have."""
        return self._bound.arguments.get(parameter)

    def proceed(self, /, **replaced: Any) -> Any:
        """Call the function that was wrapped."""
        bound = inspect.BoundArguments(self._bound.signature, self._bound.arguments | replaced)
        return self._function(*bound.args, **bound.kwargs)


Wrapper = Callable[[Call], Any]


@dataclass(frozen=True)
class _Target:
    module: str
    path: str
    parameters: Sequence[str]
    wrapper: Wrapper | None


class Hook:
    def __init__(self, name: str, purpose: str, *, requires: Sequence[Hook] = ()) -> None:
        self.name = name
        self.purpose = purpose
        self._requires = requires
        self._targets: list[_Target] = []
        self._problem: str | None = None

    def wraps(self, target: str, *parameters: str) -> Callable[[Wrapper], Wrapper]:
        """Put the decorated function around "module:function", which must have these parameters."""

        def declare(wrapper: Wrapper) -> Wrapper:
            module, _, path = target.partition(":")
            self._targets.append(_Target(module, path, parameters, wrapper))
            return wrapper

        return declare

    def needs(self, target: str, *parameters: str) -> None:
        """Declare a "module:attribute" that the hook uses but does not wrap."""
        module, _, path = target.partition(":")
        self._targets.append(_Target(module, path, parameters, None))

    @property
    def problem(self) -> str | None:
        """Why the hook is off, or None."""
        unmet = (f"it needs {hook.name}, which is off" for hook in self._requires if hook.problem)
        return self._problem or next(unmet, None)

    @property
    def libraries(self) -> set[str]:
        return {target.module.partition(".")[0] for target in self._targets}

    def install(self, current_cache: Callable[[], Cache | None]) -> None:
        """Attach to each target now, or when its module is imported."""
        for target in self._targets:
            attach = functools.partial(self._attach, target, current_cache)
            wrapt.register_post_import_hook(attach, target.module)

    def check(self) -> None:
        """Import every target now, so that `problem` is final."""
        for target in self._targets:
            try:
                _resolve(import_module(target.module), target)
            except Exception as error:
                self._problem = self._problem or f"{target.module}:{target.path}: {error}"

    def _attach(
        self, target: _Target, current_cache: Callable[[], Cache | None], module: ModuleType
    ) -> None:
        try:
            owner, name, member = _resolve(module, target)
            if target.wrapper is not None:
                _replace(owner, name, member, functools.partial(self._wrap, target, current_cache))
        except Exception as error:
            self._problem = f"{target.module}:{target.path}: {error}"
            # This runs inside an import, so even a strict cache must raise later.
            with suppress(KcacheError):
                if cache := current_cache():
                    with cache.contained(f"install the hook {self.name} (see `kcache doctor`)"):
                        raise

    def _wrap(
        self,
        target: _Target,
        current_cache: Callable[[], Cache | None],
        function: Callable[..., Any],
    ) -> Callable[..., Any]:
        signature = inspect.signature(function)

        @functools.wraps(function)
        def hooked(*args: Any, **kwargs: Any) -> Any:
            if self.problem or target.wrapper is None or (cache := current_cache()) is None:
                return function(*args, **kwargs)
            try:
                bound = signature.bind(*args, **kwargs)
            except TypeError:  # the function's own error, or a decorator that takes more
                return function(*args, **kwargs)
            bound.apply_defaults()
            return target.wrapper(Call(cache, function, bound))

        for control in ("cache_clear", "cache_info"):
            if hasattr(function, control):
                setattr(hooked, control, getattr(function, control))
        return hooked


def _resolve(module: ModuleType, target: _Target) -> tuple[Any, str, Any]:
    *path, name = target.path.split(".")
    owner = functools.reduce(getattr, path, module)
    member = getattr(owner, name) if owner is module else inspect.getattr_static(owner, name)
    if target.parameters:
        function = getattr(member, "__func__", member)
        if missing := set(target.parameters) - set(inspect.signature(function).parameters):
            raise KcacheError(f"it has no parameter {', '.join(sorted(missing))}")
    return owner, name, member


def _replace(
    owner: Any, name: str, member: Any, wrap: Callable[[Callable[..., Any]], Callable[..., Any]]
) -> None:
    if isinstance(member, staticmethod | classmethod):
        setattr(owner, name, type(member)(wrap(member.__func__)))
        return
    hooked = wrap(member)
    setattr(owner, name, hooked)
    if isinstance(owner, ModuleType):
        for module in _possible_holders(owner, member):
            if type(module) is ModuleType and vars(module).get(name) is member:
                setattr(module, name, hooked)


def _possible_holders(owner: ModuleType, function: object) -> list[object]:
    """The modules of its library that may hold the function by name already."""
    names = list(sys.modules)
    is_importing = getattr(owner.__spec__, "_initializing", False) and owner.__name__ in names
    if is_importing and getattr(function, "__module__", None) == owner.__name__:
        del names[: names.index(owner.__name__)]  # those that it has imported are listed after it
    library = owner.__name__.partition(".")[0]
    return [sys.modules.get(name) for name in names if name.startswith(library)]
