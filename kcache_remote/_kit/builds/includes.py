"""Finds the headers that a source can reach, by searching for them as its compiler would.

Conditions are not evaluated, so it finds more than the compiler reads. A name that leads nowhere
counts too, so a new header changes the result if it shadows another or if `__has_include` sees it.
"""

import functools
import os
import re
import stat
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ..._base.errors import UncertainError
from ..._format.key import digest

# These patterns are compiled at their first use, which most programs never reach.
_INCLUDE = rb'#(?:[ \t]|/\*.*?\*/)*(?:include|import)(_next)?\b[ \t]*(?:([<"])([^>"\n]+)[>"])?'
_CONDITION = rb'#[ \t]*(?:if|elif|define)\b[^\n<"]*+[<"].*'
_TEST = rb"(?m)^#[ \t]*(?:el)?if\b.*"
_NAME_IN_CONDITION = rb'(<)([\w./+-]+)>|(")([\w./+-]+\.(?:h|hh|hpp|hxx|cuh|inc|inl|def))"'
_PROBE = rb'__has_include(_next)?\s*\(\s*(?:([<"])([^>"\n]+)[>"]|(\w+\s*\())?'
_PROBE_OF_MACRO = rb"(?m)^[ \t]*#[ \t]*(?:el)?if\b.*__has_include(?:_next)?\s*\(\s*\w"
_PATH_WORDS = (b"__FILE__", b"__BASE_FILE__", b"__builtin_FILE", b"source_location")


class SearchPath(NamedTuple):
    """Where one run of a preprocessor looks for headers."""

    quoted: tuple[str, ...]
    """The folders that it searches only for a name in quotes."""
    bracketed: tuple[str, ...]
    forced: tuple[str, ...]
    """The headers that flags name. They are looked for in `folder` first."""
    folder: str


class _Include(NamedTuple):
    name: str
    is_quoted: bool
    is_next: bool = False
    """Whether the search goes on past the first folder that has the name."""


class Text(NamedTuple):
    """What matters of a source or header."""

    digest: str
    includes: tuple[_Include, ...]
    has_computed_name: bool
    """Whether a macro gives the name in one of its `#include` or `__has_include`."""
    has_hidden_probe: bool
    """Whether a macro puts together the name in a `__has_include`, which leaves no trace."""
    uses_own_path: bool


_texts: dict[str, Text] = {}
"""By digest. Files are read anew for each key, and parsed once for each process."""


def parse(content: bytes) -> Text:
    """Find the names of the headers in a file's content."""
    if (content_digest := digest(content)) not in _texts:
        content = content.replace(b"\\\n", b"")
        named, probes = re.findall(_INCLUDE, content), re.findall(_PROBE, content)
        named += [probe[:3] for probe in probes]
        # These may reach an `#include` or a `__has_include` through a macro.
        conditions = b"\n".join(re.findall(_CONDITION, content))
        named += [(b"", a + c, b + d) for a, b, c, d in re.findall(_NAME_IN_CONDITION, conditions)]
        tests = b"\n".join(re.findall(_TEST, conditions))  # in which every text names a file
        named += [(b"", b'"', name) for name in re.findall(rb'"([\w.][\w./+-]*)"', tests)]
        includes = (
            _Include(os.fsdecode(n), mark == b'"', bool(nxt)) for nxt, mark, n in named if n
        )
        is_hidden = any(probe[3] for probe in probes)
        is_hidden |= bool(probes and re.search(_PROBE_OF_MACRO, content))
        _texts[content_digest] = Text(
            content_digest,
            tuple(dict.fromkeys(includes)),
            has_computed_name=not all(name for _, _, name in named),
            has_hidden_probe=is_hidden,
            uses_own_path=any(word in content for word in _PATH_WORDS),
        )
    return _texts[content_digest]


def mark_of(path: str | Path) -> str:
    """A text that changes whenever a file is written. Empty if there is no such file."""
    with suppress(OSError):
        if stat.S_ISREG((status := os.stat(path)).st_mode):  # noqa: PTH116
            return f"{status.st_ino} {status.st_size} {status.st_mtime_ns}"
    return ""


class Files:
    """The disk as one build sees it. It reads each file and folder once."""

    def __init__(self) -> None:
        self._marks: dict[str, str] = {}
        self.read = functools.cache(self._read)
        self._names_in = functools.cache(_names_in)

    def watch(self, path: str) -> bool:
        """Have `are_unchanged` cover a file that is about to be read. False if there is none."""
        return bool(self._marks.setdefault(path, mark_of(path)))

    @property
    def are_unchanged(self) -> bool:
        """Whether none has been written since it was first read."""
        return all(mark_of(path) == mark for path, mark in self._marks.items())

    def find(self, name: str, folders: Iterable[str]) -> Iterator[str]:
        """Yield the path of the file of that name in each folder that has one."""
        first = name.partition("/")[0]
        for folder in folders:
            if first in self._names_in(folder):
                path = f"{folder}/{name}" if first else name
                if "./" in name:  # or headers that include each other would get ever longer paths
                    parent, _, last = path.rpartition("/")
                    path = f"{os.path.realpath(parent)}/{last}"
                if self.read(path):
                    yield path

    def _read(self, path: str) -> Text | None:
        if not self.watch(path):
            return None
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            return parse(file.readall())


@dataclass
class Reach:
    """The headers that one source can reach through one search path."""

    files: Files
    search: SearchPath
    texts: dict[str, Text] = field(default_factory=dict)
    """By path, the source and those headers."""
    answers: list[tuple[str, str]] = field(default_factory=list)
    """Each name that was looked for, with the digests of what it led to. No folder is in it."""
    open_folders: dict[str, None] = field(default_factory=dict)
    """The folders of the files in which a macro names a header."""
    _asked: set[tuple[str, _Include]] = field(default_factory=set)
    _unread: deque[str] = field(default_factory=deque)

    def add_source(self, path: str, text: Text, macros: Text) -> None:
        """Follow a source's includes, and those of the command line, whose `macros` are given."""
        first = [_Include(name, True) for name in ("stdc-predef.h", *self.search.forced)]
        beside = path.rpartition("/")[0]
        for folder, includes in ((self.search.folder, first), (beside, text.includes)):
            for name, *_ in includes:
                for place in (folder, *self.search.quoted, *self.search.bracketed):
                    if any(Path(place, name + end).exists() for end in (".gch", ".pch")):
                        raise UncertainError("it may read a precompiled header")
        self._visit(path, text)
        for include in (*first, *macros.includes):
            self._ask(self.search.folder, include)
        self._finish()

    def add_names(self, names: Iterable[str]) -> None:
        """Follow names that a macro has put together, which no file spells out."""
        for name in names:
            self._ask("", _Include(name, is_quoted=True, is_next=True))
        self._finish()

    def _finish(self) -> None:
        """Follow the includes of every file that was found, until there is no new one."""
        while True:
            while self._unread:
                folder = (path := self._unread.popleft()).rpartition("/")[0]
                for include in self.texts[path].includes:
                    self._ask(folder, include)
            if self.open_folders:
                self._ask_for_rivals()
            if not self._unread:
                return

    def _ask_for_rivals(self) -> None:
        """Look for each header that could shadow a known one, were a macro to give its name."""
        folders = (*self.search.quoted, *self.search.bracketed)
        names = dict.fromkeys((name for name, _ in self.answers), "")
        for folder in folders:
            prefix = f"{folder}/"
            names |= {p.removeprefix(prefix): p for p in self.texts if p.startswith(prefix)}
        places = (*self.open_folders, *folders)
        for name, known in sorted(names.items()):
            found = list(self.files.find(name, places))
            if found and found != [known]:
                self._note(name, found)

    def _ask(self, beside: str, include: _Include) -> None:
        """Search for a name as a file in the folder `beside` would."""
        if (request := (beside if include.is_quoted else "", include)) not in self._asked:
            self._asked.add(request)
            first = filter(None, (beside, *self.search.quoted))
            is_wide = include.is_quoted or include.is_next
            places = (*first, *self.search.bracketed) if is_wide else self.search.bracketed
            found = list(self.files.find(include.name, places))
            self._note(include.name, found if include.is_next else found[:1])

    def _note(self, name: str, paths: list[str]) -> None:
        texts = [(path, text) for path in paths if (text := self.files.read(path))]
        name = Path(name).name if name.startswith("/") else name
        self.answers.append((name, " ".join(text.digest for _, text in texts)))
        for path, text in texts:
            self._visit(path, text)

    def _visit(self, path: str, text: Text) -> None:
        if path not in self.texts:
            self.texts[path] = text
            self._unread.append(path)
            if text.has_computed_name:
                self.open_folders[path.rpartition("/")[0]] = None


def _names_in(folder: str) -> frozenset[str]:
    """What a path from this folder can begin with. Nothing, if it cannot be listed."""
    try:
        return frozenset(os.listdir(folder)) | {"", ".", ".."}  # noqa: PTH208
    except OSError:
        return frozenset()
