"""Asks a compiler's driver what it would run for a command, and where it would look for headers.

Its answer holds all that a wrapper script, a variable or `-march=native` adds to the command. It is
asked about an empty source, so it builds nothing and reads none of the build's files.
"""

import functools
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

from ..._base.errors import UncertainError
from .commands import Command, split_line
from .includes import SearchPath

Words = tuple[str, ...]

FOLDER_OPTIONS = ("-I", "-isystem", "-iquote", "-idirafter")
FORCING_OPTIONS = ("-include", "-imacros")
_SEARCH_VARIABLES = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")
_ASK_SECONDS = 60


@dataclass
class Plan:
    """What a driver would do for one command."""

    runs: list[Words] = field(default_factory=list)
    """The programs that it would run, such as cc1plus and as, each with its arguments."""
    tools: list[str] = field(default_factory=list)
    """The paths of those programs, and of what they load or run by themselves."""
    late_flags: list[str] = field(default_factory=list)
    """For a link, the flags that reach a link-time optimizer through its environment."""
    preprocessors: list[Words] = field(default_factory=list)
    """For each pass over the source, a command that preprocesses the file named after it."""
    search_paths: list[SearchPath] = field(default_factory=list)
    system_folders: list[str] = field(default_factory=list)
    """Where the toolchain's own headers lie."""


class Planner:
    """Makes the plans of commands that run in `folder`. It keeps its files in `scratch`."""

    def __init__(self, folder: Path, scratch: Path) -> None:
        self._folder, self._scratch = folder, scratch
        self._ask = functools.cache(self._ask_anew)
        (scratch / "tmp").mkdir()

    def plan(self, command: Command, earlier_outputs: Sequence[Path]) -> Plan:
        """Ask a command's driver. The outputs of earlier commands need not exist yet."""
        plan, version = Plan(), self._ask(command.program, "--version")
        stand_ins = {path: self._empty(f"{n}.o") for n, path in enumerate(earlier_outputs)}
        words = command.program, *(stand_ins.get(self._folder / w, w) for w in command.flags)
        source = self._empty(f"source{command.source.suffix}") if command.source else ""
        if "Cuda compiler" in version and source:
            self._add_nvcc(plan, words, source)
        elif not re.search("Free Software Foundation|clang version", version):
            raise UncertainError("it is compiled or linked by a program other than GCC or Clang")
        elif source.endswith(".cu"):
            raise UncertainError("its CUDA code is compiled by a program other than nvcc")
        elif source:
            self._add_preprocessor(plan, words, source)
        else:
            self._add_link(plan, words)
        return plan

    def default_library_folders(self, linker: str) -> list[str]:
        """The folders in which a linker looks for a library after those that it is given."""
        return re.findall(r'SEARCH_DIR\("=?([^"]+)"\)', self._ask(linker, "--verbose"))

    def without_scratch(self, word: str) -> str:
        """A word of a plan, without the names that differ each time a driver is asked."""
        temporary = rf"{re.escape(str(self._scratch))}/tmp/[^\s,]*|tmpxft_\w+-[^\s,]*"
        return re.sub(temporary, "<temporary>", word).replace(str(self._scratch), "<scratch>")

    def _add_runs(self, plan: Plan, words: Words) -> list[Words]:
        """Add what GCC or Clang would run, and return that."""
        lines = (line for line in self._dry_run(words).splitlines() if re.match(r" [^(]", line))
        if not (runs := [tuple(shlex.split(line.removesuffix("|"))) for line in lines]):
            raise UncertainError("its compiler does not say what it would run")
        plan.runs += runs
        plan.tools += [self._find(run[0]) for run in runs]
        return runs

    def _add_link(self, plan: Plan, words: Words) -> None:
        """Add a link by GCC or Clang. The last of its tools is the linker."""
        arguments, *others = self._add_runs(plan, words)
        if others:
            raise UncertainError("its link also compiles a source, whose headers no key covers")
        plan.late_flags = re.findall(r"'(-(?:[Ofgm]|-param)[^']*)'", self._dry_run(words))
        if Path(arguments[0]).name == "collect2":  # which finds the linker by itself
            name = ".".join(["ld", *list(values_of(arguments, ["-fuse-ld="]))[-1:]])
            plan.tools.append(self._find(self._ask(*words, f"-print-prog-name={name}").strip()))

    def _add_preprocessor(self, plan: Plan, words: Words, source: str) -> None:
        """Add a run of GCC or Clang that reads the source, with where it looks for headers."""
        arguments = self._add_runs(plan, (*words, source))[0]
        plan.preprocessors.append(tuple(word for word in words if word not in ("-c", "-E")))
        unforced = _without(plan.preprocessors[-1], FORCING_OPTIONS)
        answer = self._ask(*unforced, "-E", "-v", source)
        listing = re.search(
            r'(?s)#include "\.\.\.".*?\n(.*)#include <.*?\n(.*)End of search', answer
        )
        if listing is None:
            raise UncertainError("its compiler does not say where it finds headers")
        quoted, bracketed = (self._paths(part.splitlines()) for part in listing.groups())
        forced = tuple(values_of(arguments, FORCING_OPTIONS))
        plan.search_paths.append(SearchPath(quoted, bracketed, forced, str(self._folder)))
        variables = os.pathsep.join(os.environ.get(name, "") for name in _SEARCH_VARIABLES)
        named = self._paths([*values_of(arguments, FOLDER_OPTIONS), *variables.split(os.pathsep)])
        plan.system_folders += [each for each in bracketed if each not in named]

    def _add_nvcc(self, plan: Plan, words: Words, source: str) -> None:
        """Add what nvcc would run, and what its host compiler would run in turn."""
        answer = self._ask(*words, "--dryrun", source, "-o", str(self._scratch / "output"))
        variables: dict[str, str] = {}
        for line in re.findall(r"(?m)^#\$ (?!rm |-- )(.+)", answer):
            if assignment := re.fullmatch(r"(\w+)=(.*)", line):
                variables[assignment[1]] = assignment[2].strip()
                continue
            name, *arguments = split_line(
                line.replace("$CICC_PATH", variables.get("CICC_PATH", ""))
            )
            program = self._find(name, variables.get("PATH"))
            flags = [w for w in _without(arguments, ["-o"]) if not w.startswith(str(self._scratch))]
            if "-E" in arguments and source in arguments:
                self._add_preprocessor(plan, (program, *flags), source)
            elif "-c" in arguments:
                self._add_runs(plan, (program, *flags, source))
            else:
                plan.runs.append((program, *arguments))
                plan.tools.append(program)
        if not plan.preprocessors:
            raise UncertainError("nvcc does not say what it would run")
        plan.tools += map(str, sorted(Path(variables["NVVMIR_LIBRARY_DIR"]).glob("*.bc")))
        includes = shlex.split(" ".join(v for n, v in variables.items() if n.endswith("INCLUDES")))
        plan.system_folders += self._paths(list(values_of(includes, FOLDER_OPTIONS)))

    def _dry_run(self, words: Words) -> str:
        return self._ask(*words, "-###", "-o", str(self._scratch / "output"))

    def _paths(self, folders: Sequence[str]) -> tuple[str, ...]:
        return tuple(str(self._folder / each.strip()) for each in folders if each)

    def _empty(self, name: str) -> str:
        (path := self._scratch / name).touch()
        return str(path)

    def _find(self, program: str, path: str | None = None) -> str:
        """The file that a command's first word names."""
        if found := shutil.which(self._folder / program if "/" in program else program, path=path):
            return str(found)
        raise UncertainError(f"the program {Path(program).name} is not there")

    def _ask_anew(self, *words: str) -> str:
        """All that a program prints, in English."""
        answer = subprocess.run(
            [self._find(words[0]), *words[1:]],
            cwd=self._folder,
            env=os.environ | {"LC_ALL": "C", "TMPDIR": str(self._scratch / "tmp")},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_ASK_SECONDS,
        )
        if answer.returncode:
            raise UncertainError(f"{Path(words[0]).name} does not take its flags")
        return os.fsdecode(answer.stdout + answer.stderr)


def values_of(words: Sequence[str], options: Collection[str]) -> Iterator[str]:
    """Yield the values of these options in order, whether given as `-I x` or as `-Ix`."""
    for word, following in pairwise([*words, ""]):
        for option in options:
            if word.startswith(option):
                yield word.removeprefix(option) or following


def _without(words: Sequence[str], options: Collection[str]) -> Words:
    """The words, less these options and the value after each."""
    pairs = pairwise(["", *words])
    return tuple(word for before, word in pairs if word not in options and before not in options)
