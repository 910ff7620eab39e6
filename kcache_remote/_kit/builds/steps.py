"""All that one command of a build reads, as values that no folder's name is in."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import pairwise
from pathlib import Path

from ..._base.errors import UncertainError
from ..._format.key import digest
from ..native import library_identity
from .commands import Command
from .includes import Files, Reach, parse
from .linking import Link
from .plans import FOLDER_OPTIONS, FORCING_OPTIONS, Planner, Words, values_of

# The values of these matter only through the files that they lead to, or not at all.
_FINDING_OPTIONS = (*FOLDER_OPTIONS, *FORCING_OPTIONS, "-iprefix", "-isysroot")
_NAMING_OPTIONS = ("-o", "-dumpdir", "-dumpbase")
# The values of these are texts, even if a file has that name.
_TEXT_OPTIONS = ("-D", "-U", "-soname", "-h", "-dynamic-linker", "-rpath", "-z", "-m")
# These read or write a file that they need not name, or leave the target to the machine.
_UNSURE_OPTION = (
    r"@.*|-f(plugin|(auto-)?profile|branch-prob|test-cov|modules?\b(?!-)|modules-ts|module-).*"
    r"|-gsplit-dwarf.*|--?Map\b.*|--library(-path)?\b.*|--build-id=uuid|-include-pch|-m\w+=native"
)
_LINKER_VARIABLES = ("LD_RUN_PATH", "LDEMULATION", "GNUTARGET")
_ELF_SHARED_OBJECT = 3


@dataclass(frozen=True)
class Site:
    """What the steps of one build share."""

    folder: Path
    planner: Planner
    library_folders: Sequence[str]
    stand_ins: Mapping[Path, bytes]
    files: Files = field(default_factory=Files)


class Step:
    """One command's inputs. Its sources, tools and libraries are each a name and a digest."""

    def __init__(self, command: Command, earlier_outputs: Sequence[Path], site: Site) -> None:
        """Ask the compiler and read the files. Raises `UncertainError` if that leaves a doubt."""
        self.command, self.site = command, site
        self.plan = site.planner.plan(command, earlier_outputs)
        self.tools = [(Path(path).name, _identity(Path(path))) for path in self.plan.tools]
        self.sources: list[tuple[str, str]] = []
        self.libraries: list[tuple[str, str]] = []
        """Every other file that it reads whole, such as a linker script."""
        self.flags = list(self.plan.late_flags)
        for run in self.plan.runs:
            self._add_run(run)
        self.reaches = self.reach()
        if command.source:
            name = (
                "generated source"
                if command.source in site.stand_ins
                else f"source {command.source.name}"
            )
            self.sources.append((name, self.reaches[0].texts[str(command.source)].digest))
        else:
            self.flags += [f"{name}={os.environ.get(name, '')}" for name in _LINKER_VARIABLES]

    def reach(self, names: Iterable[str] = ()) -> list[Reach]:
        """The headers that the source can reach, if macros also put these names together."""
        if (source := self.command.source) is None:
            return []
        files, stand_in = self.site.files, self.site.stand_ins.get(source)
        if (text := files.read(str(source)) if stand_in is None else parse(stand_in)) is None:
            raise UncertainError("one of its sources is not there")
        reaches = [Reach(files, search) for search in dict.fromkeys(self.plan.search_paths)]
        for reach in reaches:
            reach.add_source(str(source), text, parse(self._macros))
            if names:
                reach.add_names(names)
        return reaches

    @cached_property
    def values(self) -> dict[str, str]:
        """A digest of each family of its inputs."""
        families = {
            "source": self.sources,
            "headers": [reach.answers for reach in self.reaches],
            "flags": self.flags,
            "tools": self.tools,
            "libraries": self.libraries,
            "paths": self.paths_in_output(self.reaches),
        }
        return {name: digest(repr(family)) for name, family in families.items()}

    def paths_in_output(self, reaches: Sequence[Reach]) -> list[str]:
        """The paths of the program's own files, if it uses `__FILE__` and so may depend on them."""
        folders = (*self.site.library_folders, *self.plan.system_folders)
        others = tuple(f"{f.rstrip('/')}/" for f in (*folders, *map(os.path.realpath, folders)))
        own = {
            path: text
            for reach in reaches
            for path, text in reach.texts.items()
            if not path.startswith(others) and Path(path) not in self.site.stand_ins
        }
        is_used = any(text.uses_own_path for text in (*own.values(), parse(self._macros)))
        return list(own) if is_used else []

    @cached_property
    def _macros(self) -> bytes:
        """The command line's macros, as source."""
        macros = dict.fromkeys(macro for run in self.plan.runs for macro in values_of(run, ["-D"]))
        return os.fsencode("".join(f"#define {macro}\n" for macro in macros))

    def _add_run(self, run: Words) -> None:
        """Add a program's arguments to the flags, and the files among them to the libraries."""
        folders = partial(self.site.planner.default_library_folders, self.plan.tools[-1])
        link = None if self.command.source else Link(run, self.site.folder, folders)
        for before, word in pairwise(run):
            word = self.site.planner.without_scratch(word)
            if before in _TEXT_OPTIONS:
                self.flags[-1] += word if before in ("-D", "-U") else f" {word}"
            elif re.fullmatch(_UNSURE_OPTION, word):
                name = re.split("[=/]", word)[0][:30]
                raise UncertainError(f"the flag {name} depends on what no key covers")
            elif word.startswith(("-D", "-U", "-soname=", "--soname=")):
                self.flags.append(word)
            elif not _only_finds_or_names(before, word, "-L" if link else "-I"):
                self.flags.append(self._without_path(word, link, is_plugin=before == "-plugin"))
        if link:
            for path in dict.fromkeys(link.libraries()):
                self._add_library(path, link)

    def _without_path(self, word: str, link: Link | None, *, is_plugin: bool) -> str:
        """Add the file that a word names, if any, and return the word without the file's folder."""
        option = match[0] if (match := re.match(r"-[\w-]+=|-T(?=.)", word)) else ""
        path = self.site.folder / word.removeprefix(option)
        if (stand_in := self.site.stand_ins.get(path)) is not None:
            self.sources.append((f"generated input {len(self.sources) + 1}", digest(stand_in)))
            return "<generated>"
        if not os.path.isfile(path):  # noqa: PTH113
            return word
        self._add_library(path, link)
        # The linker records the path of a shared library that has no name of its own.
        is_recorded = not (option or is_plugin) and _elf_type(path) == _ELF_SHARED_OBJECT
        return word if is_recorded else option + path.name

    def _add_library(self, path: Path, link: Link | None) -> None:
        self.site.files.watch(str(path))
        is_new = (entry := (path.name, _identity(path))) not in self.libraries
        self.libraries.append(entry)
        for named in link.named_in(path) if link and is_new else ():
            self._add_library(named, link)


def _only_finds_or_names(before: str, word: str, folder_option: str) -> bool:
    """Whether a word of a plan is a folder to search, or names an output."""
    is_joined = re.match(rf"{folder_option}|-f(debug|coverage)-compilation-dir=", word)
    return bool(is_joined) or before in (*_FINDING_OPTIONS, *_NAMING_OPTIONS, folder_option)


def _identity(path: Path) -> str:
    """A program's or shared library's build id, and any other file's digest."""
    is_linked = _elf_type(path) > 1
    return library_identity(path) if is_linked else digest(path.read_bytes())


def _elf_type(path: Path) -> int:
    """1 for an object file, 2 for a program, 3 for a shared object, and 0 for any other file."""
    with path.open("rb") as file:
        header = file.read(17)
    return header[16] if header.startswith(b"\x7fELF\x02\x01") and len(header) == 17 else 0
