"""A digest of the headers that C or C++ source includes, found without running the compiler.

Conditions are not evaluated, so the digest covers every header that the compiler could read.
"""

import functools
import io
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from .._format.key import digest

_INCLUDE = re.compile(rb'include(_next)?[ \t]*\(?([<"])([^>"\n]+)[>"]')  # and `__has_include`


class _Include(NamedTuple):
    is_next: bool
    """Whether it is an `#include_next`, which goes on past the first folder that has the name."""
    is_quoted: bool
    name: str


class _Header(NamedTuple):
    digest: str
    includes: list[_Include]


class HeaderScanner:
    """Follows `#include` lines. It reads each file once, so make a new one to see later edits."""

    def __init__(self) -> None:
        self._read = functools.cache(_read)
        self._names_in = functools.cache(_names_in)
        self._scan = functools.cache(self._scan_anew)

    def digest(self, sources: Iterable[bytes], folders: tuple[str, ...], beside: str = "") -> str:
        """A digest of the names and contents of all headers that the sources could include.

        `folders` are those that the compiler searches, in its order. A name in quotes is first
        looked for in the folder `beside`. Where a header lies does not count. It cannot follow
        `#include MACRO`, so use it for generated source, and `Compiler.key_parts` for a user's.
        """
        return self._scan(_includes_of(sources), folders, beside)

    def _scan_anew(
        self, includes: tuple[_Include, ...], folders: tuple[str, ...], source_folder: str
    ) -> str:
        """Visit each header that can be reached. Returns their digest."""
        waiting = [(source_folder if each.is_quoted else "", each) for each in includes]
        asked, lines = set(waiting), []
        for beside, include in waiting:
            for path, header in self._find(include, (beside, *folders) if beside else folders):
                lines.append(f"{include.name} {header.digest}")
                folder = os.path.dirname(path)  # noqa: PTH120
                for each in header.includes:
                    if (request := (folder if each.is_quoted else "", each)) not in asked:
                        asked.add(request)
                        waiting.append(request)
        return digest("\n".join(lines))

    def _find(self, include: _Include, folders: Iterable[str]) -> Iterator[tuple[str, _Header]]:
        """Yield the first header of that name in the folders, or all for an `#include_next`."""
        first = include.name.partition("/")[0]
        for folder in folders:
            if first in self._names_in(folder):
                path = f"{folder}/{include.name}" if first else include.name
                # Not as text alone, since ".." after a link leads elsewhere.
                path = os.path.realpath(path) if ".." in include.name else os.path.normpath(path)
                if header := self._read(path):
                    yield path, header
                    if not include.is_next:
                        return


def _names_in(folder: str) -> frozenset[str]:
    """What a path can begin with to be found from this folder: its names, "/", "." and ".."."""
    with suppress(OSError):
        return frozenset(("", ".", "..", *os.listdir(folder)))  # noqa: PTH208
    return frozenset()


def _read(path: str) -> _Header | None:
    try:
        with io.FileIO(path) as file:
            content = file.readall()
    except OSError:
        return None
    return _Header(digest(content), _includes_in(content))


def _includes_of(sources: Iterable[bytes]) -> tuple[_Include, ...]:
    return tuple(sorted({each for source in sources for each in _includes_in(source)}))


def _includes_in(text: bytes) -> list[_Include]:
    found = _INCLUDE.findall(text)
    return [
        _Include(bool(is_next), mark == b'"', os.fsdecode(name)) for is_next, mark, name in found
    ]
