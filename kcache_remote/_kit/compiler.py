"""Key parts for what a C or C++ compiler makes, with no path in them."""

import functools
import itertools
import os
import re
import shlex
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from .._base.errors import UncertainError
from .._format.key import digest
from .headers import HeaderScanner
from .native import abi_parts, ask_tool

# The flags whose whole effect lies in their text, or in the headers that they make visible.
_PLAIN_FLAG = re.compile(
    r"-[DU]\w+(=[^\"<]*|=\"[^\"./]*\")?|-(O|g|std=|m|f(?!\S*(plugin|profile|module|list)))[^\s/@]*"
    r"|-W(?![alp],)\S*|-Wl,(-z,\w+|--(no-)?as-needed|--gc-sections)|-l(c|m|dl|rt|pthread)"
    r"|-(c|s|w|ansi|pedantic|pipe|pthread|shared|rdynamic)"
)
_FOLDER_FLAG = re.compile(r"(?:^|\0)(-I|-isystem)\0?([^\0]+)")
# What makes a source read more than its text and its named headers.
_UNSEEN_INPUT = re.compile(
    rb"__(?:DATE|TIME|TIMESTAMP)__|\.incbin|^[ \t]*#[ \t]*(?:embed|import|include\b(?![ \t]*[<\"]))"
    rb"|\.include\b[ \t]*\\\"",
    re.MULTILINE,
)
_SEARCH_VARIABLES = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")


@dataclass(frozen=True)
class Compiler:
    """A GCC or Clang driver, such as `cc` or `g++`. It is asked about itself, and builds nothing.

    Methods raise `UncertainError` where its answer leaves a doubt.
    """

    command: str
    language: Literal["c", "c++"] = "c"

    def key_parts(self, source: Path, flags: Sequence[str] = ()) -> dict[str, str]:
        """All the key parts for building one source file with these flags. Leave out `-o`.

        They cover the file's name and text, every header that it could include, the flags, the
        compiler, the machine that it targets and the C library. Raises `UncertainError` for a flag
        or a line that reads anything else, such as `-lfoo`, `#include MACRO` or `__DATE__`.
        """
        plain = [flag for flag in _FOLDER_FLAG.sub("", "\0".join(flags)).split("\0") if flag]
        for flag in itertools.filterfalse(_PLAIN_FLAG.fullmatch, plain):
            raise UncertainError(f"the flag {flag.partition('/')[0][:20]} reads what no key covers")
        text, scanner = source.read_bytes(), HeaderScanner()
        search = [text], self.include_folders(flags), str(source.absolute().parent)
        system = tuple(f"{os.path.realpath(each)}/" for each in self._own_folders(()))
        own = [
            path for path in scanner.paths(*search) if not os.path.realpath(path).startswith(system)
        ]
        for content in (text, *(Path(path).read_bytes() for path in own)):
            if unseen := _UNSEEN_INPUT.search(content):
                raise UncertainError(
                    f"its source uses {unseen[0].decode().strip()} in a way that no key covers"
                )
        return {
            "source": digest(os.fsencode(source.name) + b"\0" + text),
            "headers": scanner.digest(*search),
            "flags": shlex.join(plain) or "none",
            "compiler": self.version(),
            "machine": self.machine(plain),
            "defaults": self.default_options(plain),
            "libc": abi_parts()["libc"],
        }

    def version(self) -> str:
        """The first line of `--version`, without the name that it was called by."""
        return self._ask("--version").partition("\n")[0].partition(" ")[2]

    def machine(self, flags: Sequence[str]) -> str:
        """The machine that it targets under these flags, with `-march=native` spelt out."""
        plan = self._plan(flags)
        words = _words_of(plan)
        gcc = [word for word in words if word.startswith("-m")]
        clang = [word for flag, word in itertools.pairwise(words) if flag.startswith("-target-")]
        target = [*gcc, *clang, *re.findall(r"^Target: (\S+)", plan, re.MULTILINE)]
        if not target or any("native" in word for word in target):
            raise UncertainError("the compiler does not say which machine it targets")
        return f"{target[0]} {digest(' '.join(target))[:16]}"

    def default_options(self, flags: Sequence[str]) -> str:
        """A digest of the options that it adds by itself, or that a script around it adds."""
        plan = re.sub(r"(?<!\S)-([DU]) ", r"-\1", " ".join(_words_of(self._plan(flags))))
        options = re.findall(r"(?<!\S)-[DUOf](?!diagnostics)[^\s/]*(?!\S)", plan)
        return digest(" ".join(options))[:16]

    def include_folders(self, flags: Sequence[str]) -> tuple[str, ...]:
        """The folders in which it looks for headers under these flags, in its order."""
        named = _FOLDER_FLAG.findall("\0".join(flags))
        plain, system = ([f for flag, f in named if flag == each] for each in ("-I", "-isystem"))
        variables = tuple((name, os.environ.get(name, "")) for name in _SEARCH_VARIABLES)
        cpath = os.environ["CPATH"].split(os.pathsep) if os.environ.get("CPATH") else []
        # A system folder keeps its later place, whatever else names it.
        early = [each for each in (*plain, *cpath) if each not in (*system, *self._own_folders(()))]
        ordered = *early, *system, *self._own_folders(variables)
        return tuple(dict.fromkeys(str(Path(each).absolute()) for each in ordered))

    def _own_folders(self, variables: tuple[tuple[str, str], ...]) -> list[str]:
        """The folders that it searches without any flag, if only these variables name others."""
        environment = (dict.fromkeys(_SEARCH_VARIABLES, "") | dict(variables)).items()
        answer = self._ask(
            "-E", "-v", "-x", self.language, "/dev/null", environment=(*environment,)
        )
        listing = answer.partition("#include <...>")[2].partition("End of search list")[0]
        if not (folders := [line.strip() for line in listing.splitlines() if line.startswith(" ")]):
            raise UncertainError("the compiler does not say where it finds headers")
        return folders

    def _plan(self, flags: Sequence[str]) -> str:
        """What it prints of the commands that it would run."""
        return self._ask(*flags, "-###", "-x", self.language, "-c", "/dev/null")

    def _ask(self, *arguments: str, environment: tuple[tuple[str, str], ...] = ()) -> str:
        program, *options = shlex.split(self.command)
        return _remembered((shutil.which(program) or program, *options, *arguments), environment)


_remembered = functools.cache(ask_tool)


@functools.cache
def _words_of(plan: str) -> list[str]:
    """The words of the commands in a plan."""
    commands = (line for line in plan.splitlines() if line.startswith(" "))
    return [word for command in commands for word in shlex.split(command)]
