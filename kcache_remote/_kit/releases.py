"""Ranges of a library's releases: those that an adapter is tested on, or that a hook is for."""

import functools
import re
import sys
from dataclasses import dataclass, field
from importlib import metadata


@dataclass(frozen=True)
class Releases:
    """A library's releases from `first` to `last`, both included and written as MAJOR.MINOR.

    `library` is the name by which it is imported. Its release is read from `__version__`, or else
    from the installed package of that name.
    """

    library: str
    first: str
    last: str
    is_optional: bool = field(default=False, kw_only=True)
    """Whether programs are still cached without this adapter. An untested release then fails
    neither `kcache doctor` nor a strict program."""

    def __str__(self) -> str:
        return f"{self.library} {self.first} to {self.last}"

    @property
    def exclude_imported(self) -> bool:
        """Whether the library is imported, and its release is outside this range."""
        version = version_of(self.library)
        return bool(version) and not minor(self.first) <= minor(version) <= minor(self.last)

    @property
    def problem(self) -> str | None:
        """A sentence that calls the imported release untested, if it is outside this range."""
        if not self.exclude_imported:
            return None
        version = version_of(self.library)
        return f"{self.library} {version} is untested: kcache-remote is tested on {self}."


def version_of(library: str) -> str:
    """The version of an imported library, or an empty text."""
    if (module := sys.modules.get(library)) is None:
        return ""
    return str(getattr(module, "__version__", "")) or _installed_version(library)


@functools.cache
def _installed_version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return ""


@functools.cache
def minor(version: str) -> tuple[int, ...]:
    """The first two numbers: (2, 14) for "2.14.1+cu130"."""
    return tuple(map(int, re.findall(r"\d+", version)[:2]))
