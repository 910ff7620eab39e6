"""Lists of the entries that a piece of work needs. They steer prefetching, and nothing else.

links = [KIND "/" DIGEST *(" " KIND "/" DIGEST)]
"""

import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import islice

from .key import Key, Kind

NOTE = "links"
_MOST = 4096  # a third of a record's cap
_LINK = re.compile(r"([a-z][a-z0-9-]{0,63})/([0-9a-f]{64})")

_collectors: ContextVar[tuple[tuple[Collection[Kind], list[Key]], ...]] = ContextVar(
    "collectors", default=()
)


def encode(keys: Iterable[Key]) -> str:
    return " ".join(islice(dict.fromkeys(f"{key.kind.name}/{key.digest}" for key in keys), _MOST))


def decode(text: str) -> list[Key]:
    """Keys that lack their kind's policy, which a record's name does not need."""
    return [Key(Kind(link[1]), link[2]) for link in islice(_LINK.finditer(text), _MOST)]


@contextmanager
def collecting(kinds: Collection[Kind]) -> Iterator[list[Key]]:
    keys: list[Key] = []
    token = _collectors.set((*_collectors.get(), (kinds, keys)))
    try:
        yield keys
    finally:
        _collectors.reset(token)


def collect(key: Key) -> None:
    for kinds, keys in _collectors.get():
        if key.kind in kinds:
            keys.append(key)
