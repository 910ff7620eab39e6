"""A digest of the headers that C++ source includes, found without running the compiler.

Conditions are not evaluated, so the digest covers every header that the compiler could read.
"""

import functools
import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

from kcache_triton.digests import digest

_INCLUDE = re.compile(rb'include(_next)?[ \t]*\(?([<"])([^>"\n]+)[>"]')

# Whether it continues the search, whether it is in quotes, and the name.
Include = tuple[bool, bool, str]


def digest_of(sources: Iterable[str], folders: tuple[str, ...]) -> str:
    """Of the names and contents of the headers, wherever in these folders each is found."""
    includes = {each for source in sources for each in _includes_in(source.encode())}
    return _digest_of(tuple(sorted(includes)), folders)


@functools.cache
def _digest_of(includes: tuple[Include, ...], folders: tuple[str, ...]) -> str:
    waiting = [("", each) for each in includes]
    asked, seen, found = set(waiting), set(), []
    for beside, include in waiting:
        for path in _paths_of(include, beside, folders):
            if path not in seen:
                seen.add(path)
                content, nested = _read(path)
                found.append(f"{include[2]} {content}")
                folder = path.rpartition("/")[0]
                for each in nested:
                    if (request := (folder if each[1] else "", each)) not in asked:
                        asked.add(request)
                        waiting.append(request)
    return digest("\n".join(found))


def _paths_of(include: Include, beside: str, folders: tuple[str, ...]) -> Iterator[str]:
    is_next, _, name = include
    first = name.partition("/")[0]
    for folder in (beside, *folders) if beside else folders:
        path = os.path.normpath(f"{folder}/{name}" if first else name)
        if (first in _names_in(folder) or first in ("", ".", "..")) and os.path.isfile(path):  # noqa: PTH113
            yield path
            if not is_next:
                return


@functools.cache
def _names_in(folder: str) -> frozenset[str]:
    with suppress(OSError):
        return frozenset(os.listdir(folder))  # noqa: PTH208
    return frozenset()


@functools.cache
def _read(path: str) -> tuple[str, list[Include]]:
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123
        content = file.read()
    return hashlib.sha256(content).hexdigest(), _includes_in(content)


def _includes_in(text: bytes) -> list[Include]:
    found = _INCLUDE.findall(text)
    return [(bool(is_next), mark == b'"', os.fsdecode(name)) for is_next, mark, name in found]
