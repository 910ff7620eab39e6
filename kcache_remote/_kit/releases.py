"""The releases of a hooked library that its adapter's tests have passed on."""

import functools
import re
import sys
from dataclasses import dataclass


@dataclass(frozen=True)
class Releases:
    """A library's tested releases, from `first` to `last`, each written as MAJOR.MINOR."""

    library: str
    first: str
    last: str

    def __str__(self) -> str:
        return f"{self.library} {self.first} to {self.last}"

    @property
    def problem(self) -> str | None:
        """Why the imported release is not trusted. None if it is, or if none is imported yet."""
        version = version_of(self.library)
        if not version or minor(self.first) <= minor(version) <= minor(self.last):
            return None
        return f"{self.library} {version} is untested: kcache-remote is tested on {self}."


def version_of(library: str) -> str:
    """The version of an imported library, or an empty text."""
    return str(getattr(sys.modules.get(library), "__version__", ""))


@functools.cache
def minor(version: str) -> tuple[int, ...]:
    """The first two numbers: (2, 14) for "2.14.1+cu130"."""
    return tuple(map(int, re.findall(r"\d+", version)[:2]))
