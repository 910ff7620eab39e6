"""Finds the names that hooks declare in another library, and puts wrappers in their place."""

import functools
import inspect
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from .._base.errors import KcacheError
from .releases import minor, version_of

Function = Callable[..., Any]


@dataclass(frozen=True)
class Target:
    """An attribute of a module, such as `Class.method`, and the parameters that it must have."""

    module: str
    path: str
    parameters: Sequence[str] = ()
    since: str = ""
    """The first release that has it."""

    def __str__(self) -> str:
        return f"{self.module}:{self.path}"

    @property
    def library(self) -> str:
        """The top package of its module."""
        return self.module.partition(".")[0]

    @property
    def is_expected(self) -> bool:
        """Whether the imported release of the library should have it."""
        return not self.since or minor(version_of(self.library)) >= minor(self.since)

    def check_module(self) -> None:
        """Raise if the imported library has no such module. Imports nothing."""
        if not _exists(self.module):
            raise KcacheError("there is no such module")

    def check(self, module: ModuleType) -> None:
        """Raise unless the module has it, with those parameters."""
        owner, name = self._place(module)
        if isinstance(owner, type) and not hasattr(owner, name) and _is_field(owner, name):
            return
        member = _member(owner, name)
        if self.parameters:
            signature = inspect.signature(getattr(member, "__func__", member))
            if missing := set(self.parameters) - set(signature.parameters):
                raise KcacheError(f"it has no parameter {', '.join(sorted(missing))}")

    def replace(self, module: ModuleType, wrap: Callable[[Function], Function]) -> None:
        """Wrap the function, also in the modules that have already imported it by its name."""
        owner, name = self._place(module)
        member = _member(owner, name)
        if isinstance(member, staticmethod | classmethod):
            setattr(owner, name, type(member)(wrap(member.__func__)))
            return
        hooked = wrap(member)
        setattr(owner, name, hooked)
        if isinstance(owner, ModuleType):
            for holder in _possible_holders(owner, member):
                if type(holder) is ModuleType and vars(holder).get(name) is member:
                    setattr(holder, name, hooked)

    def _place(self, module: ModuleType) -> tuple[Any, str]:
        """The module or class that has the attribute, and the attribute's name."""
        *path, name = self.path.split(".")
        return functools.reduce(getattr, path, module), name


def _member(owner: Any, name: str) -> Any:
    return inspect.getattr_static(owner, name) if isinstance(owner, type) else getattr(owner, name)


def _is_field(kind: type, name: str) -> bool:
    """Whether the class declares an attribute of its instances, or its methods use it."""
    for base in kind.__mro__:
        methods = (inspect.unwrap(each) for each in vars(base).values() if inspect.isfunction(each))
        codes = (each.__code__ for each in methods if inspect.isfunction(each))
        if name in inspect.get_annotations(base) or any(name in code.co_names for code in codes):
            return True
    return False


def _exists(module: str) -> bool:
    """Whether an imported library has this module, found without importing it."""
    if module in sys.modules:
        return sys.modules[module] is not None
    library, *packages, name = module.split(".")
    folders = [str(Path(root, *packages)) for root in sys.modules[library].__path__]
    return PathFinder.find_spec(name, folders) is not None


def _possible_holders(owner: ModuleType, function: object) -> list[object]:
    """The modules, of any library, that may hold the function by name already."""
    names = list(sys.modules)
    is_importing = getattr(owner.__spec__, "_initializing", False) and owner.__name__ in names
    if is_importing and getattr(function, "__module__", None) == owner.__name__:
        del names[: names.index(owner.__name__)]  # those that it has imported are listed after it
    return [sys.modules.get(name) for name in names]
