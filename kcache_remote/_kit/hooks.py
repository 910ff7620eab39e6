"""Named, checked reaches into another library's private code.

A hook wraps functions as their modules are imported. If a name that it declares is gone or has
changed, the hook turns itself off, and so does every hook that requires it.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

from .._base.errors import KcacheError
from .imports import when_imported
from .targets import Function, Target

if TYPE_CHECKING:
    from .._cache import Cache
    from .releases import Releases

    CurrentCache = Callable[[], Cache | None]


class Call:
    """A call of a wrapped function. Arguments go by name, which outlasts changes of position.

    Only the errors of `proceed` and `instead` reach the caller. Any other error in a
    wrapper is a counted fault, and the caller gets what the wrapped function gives.
    """

    def __init__(self, cache: Cache, function: Function, bound: inspect.BoundArguments) -> None:
        self.cache = cache
        self._function = function
        self._bound = bound
        self._outcomes: list[tuple[Any, Exception | None]] = []

    def __getitem__(self, parameter: str) -> Any:
        """The argument for this parameter, or the parameter's default."""
        return self._bound.arguments[parameter]

    def get(self, parameter: str) -> Any:
        """The argument for a parameter that only some releases have, or else None."""
        return self._bound.arguments.get(parameter)

    def proceed(self, /, **replaced: Any) -> Any:
        """Call the function that was wrapped, with any arguments `replaced` by name."""
        bound = inspect.BoundArguments(self._bound.signature, self._bound.arguments | replaced)
        return self.instead(functools.partial(self._function, *bound.args, **bound.kwargs))

    def instead(self, work: Callable[[], Any]) -> Any:
        """Call other code of the library's in place of the function that was wrapped."""
        try:
            result = work()
        except Exception as error:
            self._outcomes.append((None, error))
            raise
        self._outcomes.append((result, None))
        return result

    def _through(self, wrapper: Wrapper, hook: str) -> Any:
        """Run a wrapper. If its own code raises, count that and give the function's result."""
        try:
            try:
                return wrapper(self)
            except Exception as error:
                if any(error is raised for _, raised in self._outcomes):
                    raise
                with self.cache.faults.catch(f"run the hook {hook}"):
                    raise
            if not self._outcomes:
                return self.proceed()
            result, failure = self._outcomes[-1]
            if failure is not None:
                raise failure
            return result
        finally:
            self._outcomes.clear()  # an error's traceback holds tensors, and this call


Wrapper = Callable[[Call], Any]


class Hook:
    """Wrappers that are on or off together, and every name of another library that they use.

        builds = Hook("cc.builds", "shares compiled libraries")

        @builds.wraps("tinycc:build", "source")
        def _build(call: Call) -> Path:
            return call.cache.memoize(..., build=call.proceed)

    Args:
        name: Its adapter's name, a dot and its own. `kcache doctor` and KCACHE_DISABLE use it.
        purpose: What `kcache doctor` says that it does.
        requires: Hooks without which it would be unsafe. It is off whenever one of them is.
        releases: The releases that it is for. On any other it is off, without a warning.
        encloses: The names of hooks whose wrappers run inside its own, around the same function.
        inside: The names of hooks whose wrappers run around its own.
    """

    def __init__(
        self,
        name: str,
        purpose: str,
        *,
        requires: Sequence[Hook] = (),
        releases: Releases | None = None,
        encloses: Sequence[str] = (),
        inside: Sequence[str] = (),
    ) -> None:
        self.name = name
        self.purpose = purpose
        self.requires = requires
        self.releases = releases
        self.encloses, self.inside = encloses, inside
        self.turned_off = ""
        """Why it is off by the user's choice, if it is."""
        self._targets: list[tuple[Target, Wrapper | None]] = []
        self._outside_compiles: set[Wrapper] = set()
        self._conditions: dict[Wrapper, Function] = {}
        self._problem: str | None = None

    def wraps(
        self, target: str, *parameters: str, since: str = "", when: Function | None = None
    ) -> Callable[[Wrapper], Wrapper]:
        """Put the decorated function around "module:function", which must have these parameters.

        It is given a `Call`, and only while the cache and this hook are on. The target may also be
        "module:Class.method". `since` is the first release, such as "2.15", that has it.
        `when` is for a function on a hot path: it is given each call's arguments, must not raise,
        and says whether the wrapper is to run.
        """

        def declare(wrapper: Wrapper) -> Wrapper:
            if when is not None:
                self._conditions[wrapper] = when
            module, _, path = target.partition(":")
            self._targets.append((Target(module, path, parameters, since), wrapper))
            return wrapper

        return declare

    def observes(self, target: str, *parameters: str) -> Callable[[Wrapper], Wrapper]:
        """Like `wraps`, for a function that runs outside compiles, as during an import.

        A strict cache leaves its complaints about settings and releases for the first compile.
        """

        def declare(wrapper: Wrapper) -> Wrapper:
            self._outside_compiles.add(wrapper)
            return self.wraps(target, *parameters)(wrapper)

        return declare

    def needs(self, target: str, *parameters: str, since: str = "") -> None:
        """Declare what the hook uses but does not wrap, as "module:name" or "module:one two".

        `since` is the first release, such as "2.15", that has it.
        """
        module, _, paths = target.partition(":")
        self._targets += [(Target(module, path, parameters, since), None) for path in paths.split()]

    @property
    def problem(self) -> str | None:
        """Why the hook is off, or None."""
        unmet = (f"it needs {hook.name}, which is off" for hook in self.requires if hook.problem)
        if self.releases and self.releases.exclude_imported:
            return f"it is only for {self.releases}"
        return self.turned_off or self._problem or next(unmet, None)

    @property
    def is_broken(self) -> bool:
        """Whether it is off because a name that it, or a hook that it requires, needs is gone."""
        is_wanted = not (self.turned_off or (self.releases and self.releases.exclude_imported))
        return is_wanted and bool(self._problem or any(hook.is_broken for hook in self.requires))

    @property
    def targets(self) -> list[Target]:
        """All that it wraps or needs."""
        return [target for target, _ in self._targets]

    @property
    def wrapped(self) -> set[str]:
        """The functions that it wraps, each as "module:function"."""
        return {str(target) for target, wrapper in self._targets if wrapper}

    @property
    def libraries(self) -> set[str]:
        """The top packages of its targets."""
        return {target.library for target in self.targets}

    def with_required(self) -> set[Hook]:
        """This hook, and all that it requires, directly or not."""
        return {self}.union(*(hook.with_required() for hook in self.requires))

    def is_around(self, other: Hook) -> bool:
        """Whether one of the two declares that this hook's wrappers enclose the other's."""
        return other.name in self.encloses or self.name in other.inside

    def install(self, current_cache: CurrentCache) -> None:
        """Attach to each target now, or when its module is imported."""
        for library in self.libraries:
            look = functools.partial(self._look_for_targets, current_cache)
            when_imported(library, look)
        for target, wrapper in self._targets:
            if wrapper is not None:
                self._attach_on_import(target, wrapper, current_cache)

    def check(self) -> None:
        """Import every target now, so that `problem` is final."""
        for target in self.targets:
            with self._turning_off(target, lambda: None):
                import_module(target.library)
                if self._expects(target):
                    target.check(import_module(target.module))

    def _look_for_targets(self, current_cache: CurrentCache, library: ModuleType) -> None:
        """Check the needed names, and that each module exists, once their library is imported.

        Not sooner, since a library fills some of its modules only as its import goes on.
        """
        for target, wrapper in self._targets:
            if target.library == library.__name__ and wrapper is None:
                self._attach_on_import(target, None, current_cache)
        # A module that is gone is never imported, so nothing else would notice.
        for target in {target.module: target for target in self.targets}.values():
            if target.library == library.__name__ and self._expects(target):
                with self._turning_off(target, current_cache):
                    target.check_module()

    def _expects(self, target: Target) -> bool:
        """Whether this hook is for the imported release, and that should have the target."""
        return target.is_expected and not (self.releases and self.releases.exclude_imported)

    def _attach_on_import(
        self, target: Target, wrapper: Wrapper | None, current_cache: CurrentCache
    ) -> None:
        attach = functools.partial(self._attach, target, wrapper, current_cache)
        when_imported(target.module, attach)

    def _attach(
        self,
        target: Target,
        wrapper: Wrapper | None,
        current_cache: CurrentCache,
        module: ModuleType,
    ) -> None:
        """Check a target in its imported module, and put the wrapper, if any, in its place."""
        if self._expects(target):
            with self._turning_off(target, current_cache):
                target.check(module)
                if wrapper is not None:
                    target.replace(module, functools.partial(self._wrap, wrapper, current_cache))

    @contextmanager
    def _turning_off(self, target: Target, current_cache: CurrentCache) -> Iterator[None]:
        """Turn the hook off if the block raises, and count that as a fault if it was on."""
        try:
            yield
        except Exception as error:
            self._problem = self._problem or f"{target}: {error}"
            # This runs inside an import, so even a strict cache must raise later.
            if not self.turned_off and (cache := _unless_it_raises(current_cache)):
                what = f"install the hook {self.name} (see `kcache doctor`)"
                with suppress(KcacheError), cache.faults.catch(what):
                    raise KcacheError(self._problem) from error

    def _wrap(self, wrapper: Wrapper, current_cache: CurrentCache, function: Function) -> Function:
        """Make the function that stands in for `function`, and calls the wrapper while it is on."""
        signature, when = inspect.signature(function), self._conditions.get(wrapper)
        if wrapper in self._outside_compiles:
            current_cache = functools.partial(_unless_it_raises, current_cache)

        @functools.wraps(function)
        def hooked(*args: Any, **kwargs: Any) -> Any:
            is_wanted = when is None or when(*args, **kwargs)
            if not is_wanted or self.problem or (cache := current_cache()) is None:
                return function(*args, **kwargs)
            try:
                bound = signature.bind(*args, **kwargs)
            except TypeError:  # the function's own error, or a decorator that takes more
                return function(*args, **kwargs)
            bound.apply_defaults()
            return Call(cache, function, bound)._through(wrapper, self.name)

        for control in ("cache_clear", "cache_info"):
            if hasattr(function, control):
                setattr(hooked, control, getattr(function, control))
        return hooked


def _unless_it_raises(current_cache: CurrentCache) -> Cache | None:
    """The current cache, or None where a strict one would raise."""
    with suppress(KcacheError):
        return current_cache()
    return None
