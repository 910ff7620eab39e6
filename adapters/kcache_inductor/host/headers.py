"""A digest of the headers that C++ source includes, found without running the compiler.

Conditions are not evaluated, so the digest covers every header that the compiler could read.
"""

import functools
import io
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from kcache_triton.digests import digest

_INCLUDE = re.compile(rb'include(_next)?[ \t]*\(?([<"])([^>"\n]+)[>"]')  # and `__has_include`

# Whether it continues the search, whether it is in quotes, and the name.
Include = tuple[bool, bool, str]


class _Header(NamedTuple):
    digest: str
    includes: list[Include]


def digest_of(sources: Iterable[str], folders: tuple[str, ...]) -> str:
    """Of the names and contents of the headers, wherever in these folders each is found."""
    includes = {each for source in sources for each in _includes_in(source.encode())}
    return _digest_of(tuple(sorted(includes)), folders)


@functools.cache
def _digest_of(includes: tuple[Include, ...], folders: tuple[str, ...]) -> str:
    waiting = [("", each) for each in includes]
    asked, found = set(waiting), []
    for beside, include in waiting:
        for path, header in _headers_for(include, (beside, *folders) if beside else folders):
            found.append(f"{include[2]} {header.digest}")
            folder = os.path.dirname(path)  # noqa: PTH120
            for each in header.includes:
                if (request := (folder if each[1] else "", each)) not in asked:
                    asked.add(request)
                    waiting.append(request)
    return digest("\n".join(found))


def _headers_for(include: Include, folders: Iterable[str]) -> Iterator[tuple[str, _Header]]:
    is_next, _, name = include
    first = name.partition("/")[0]
    for folder in folders:
        if first in _names_in(folder):
            path = os.path.normpath(f"{folder}/{name}" if first else name)
            if header := _read(path):
                yield path, header
                if not is_next:
                    return


@functools.cache
def _names_in(folder: str) -> frozenset[str]:
    """With the ways in which a path begins that is absolute or leaves the folder."""
    with suppress(OSError):
        return frozenset(("", ".", "..", *os.listdir(folder)))  # noqa: PTH208
    return frozenset()


@functools.cache
def _read(path: str) -> _Header | None:
    try:
        with io.FileIO(path) as file:
            content = file.readall()
    except OSError:
        return None
    return _Header(digest(content), _includes_in(content))


def _includes_in(text: bytes) -> list[Include]:
    found = _INCLUDE.findall(text)
    return [(bool(is_next), mark == b'"', os.fsdecode(name)) for is_next, mark, name in found]
