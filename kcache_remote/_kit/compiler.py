"""Key parts for what a C or C++ compiler makes, with no path in them."""

import functools
import itertools
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from .._base.errors import UncertainError
from .._format.key import digest
from .native import abi_parts, ask_tool

_SUFFIXES = (".c", ".C", ".cc", ".cpp", ".cxx", ".c++")
# These patterns are compiled at their first use, which most programs never reach.
# Flags whose whole effect lies in their text.
_PLAIN_FLAG = (
    r"-[DU].+|-(O|g(?!split)|std=|m|f)[^\s/@]*|-W(?![alp],)\S*|-l.+"
    r"|-Wl,(-z,\w+|--(no-)?as-needed|--gc-sections)"
    r"|-(c|s|w|ansi|pedantic|pipe|pthread|shared|rdynamic)"
)
# Flags whose whole effect shows in the preprocessed source. Each has a path.
_HEADER_FLAG = r"(?:^|\0)(-I|-isystem|-iquote|-idirafter|-include|-imacros)\0?([^\0]+)"
# Options that read a file which no key covers, such as a library that is not the compiler's own.
_READING_OPTION = (
    r"-f[\w-]*(plugin|profile|probabilities|module|list).*|-specs.*"
    r"|-l(?!(c|m|dl|rt|pthread|gcc|gcc_s|gcc_eh|gomp|atomic|stdc\+\+|c\+\+)$).+"
)
_READING_LINE = rb"\.incbin|\.include\s*\\\"|pch_preprocess"
_LINE_MARKER = rb'(?m)^(# \d+ ")[^"\n]*/'
_SEARCH_VARIABLES = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")
_TOOL_VARIABLES = ("COMPILER_PATH", "GCC_EXEC_PREFIX", "LD_RUN_PATH", "LIBRARY_PATH")


@dataclass(frozen=True)
class Compiler:
    """A GCC or Clang driver, such as `cc` or `g++`. It is asked questions, and builds nothing.

    Methods raise `UncertainError` where its answer leaves a doubt.
    """

    command: str
    language: Literal["c", "c++"] = "c"
    """For the methods that are given no source."""

    def key_parts(
        self, source: str | os.PathLike[str], flags: Sequence[str] = ()
    ) -> dict[str, str]:
        """All the key parts for building one C or C++ file with these flags. Leave out `-o`.

        They cover the file as the compiler's own preprocessor expands it, the flags, the compiler
        with all that it would run, the machine that it targets, and libc. The builds of the
        assembler and the linker are not covered. Raises `UncertainError` for a flag or a line that
        reads another file, such as `-lfoo`, `.incbin` or a precompiled header.
        """
        source, flags = Path(source), list(map(os.fspath, flags))
        if source.suffix not in _SUFFIXES:
            raise UncertainError("its source is neither C nor C++")
        plain = list(filter(None, re.sub(_HEADER_FLAG, "", "\0".join(flags)).split("\0")))
        _check_flags(plain)
        return {
            "source": digest(os.fsencode(source.name) + b"\0" + source.read_bytes()),
            "preprocessed": self._preprocessed(source, flags),
            "flags": " ".join(map(_without_value, plain)) or "none",
            "compiler": self.version(),
            "machine": self.machine(plain),
            "defaults": self._commands(source),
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
        words = _words_of(self._plan(flags))
        joined = re.sub(r"\0-([DU])\0", "\0-\\1", "\0".join(words)).split("\0")
        options = [w for w in joined if re.fullmatch(r"-[DU].*|-(O|std=|f(?!diagnostics))[^/]*", w)]
        forced = (
            path for flag, path in itertools.pairwise(words) if flag in ("-include", "-imacros")
        )
        return digest(" ".join((*options, *map(_content_of, forced))))[:16]

    def include_folders(self, flags: Sequence[str]) -> tuple[str, ...]:
        """The folders in which it looks for `<headers>` under these flags, in its order."""
        named = re.findall(_HEADER_FLAG, "\0".join(flags))
        plain, system = ([f for flag, f in named if flag == each] for each in ("-I", "-isystem"))
        variables = tuple((name, os.environ.get(name, "")) for name in _SEARCH_VARIABLES)
        cpath = os.environ["CPATH"].split(os.pathsep) if os.environ.get("CPATH") else []
        # A system folder keeps its later place, whatever else names it.
        late = set(map(os.path.realpath, (*system, *self._own_folders(()))))
        early = [each for each in (*plain, *cpath) if os.path.realpath(each) not in late]
        ordered = *early, *system, *self._own_folders(variables)
        return tuple(dict.fromkeys(str(Path(each).absolute()) for each in ordered))

    def _preprocessed(self, source: Path, flags: Sequence[str]) -> str:
        """A digest of the source with its headers and macros expanded, less their folders."""
        command = [*shlex.split(self.command), *flags, "-E", "-fpch-preprocess", str(source)]
        answer = subprocess.run(command, capture_output=True)
        if answer.returncode:
            raise UncertainError("its source does not preprocess")
        if line := re.search(_READING_LINE, answer.stdout):
            what = "a precompiled header" if line[0].startswith(b"pch") else "an assembler's file"
            raise UncertainError(f"its source reads {what}, which no key covers")
        return digest(re.sub(_LINE_MARKER, rb"\1", answer.stdout))

    def _commands(self, source: Path) -> str:
        """A digest of all that it would run for a source without any flag, with no folder in it.

        That tells C from C++, and holds what `command`, or a script that it names, adds.
        """
        plan = ask_tool([*shlex.split(self.command), "-###", str(source), "-o", "out"])
        words = [word for word in _words_of(plan) if word not in (str(source), source.name, "out")]
        for option in filter(re.compile(_READING_OPTION).fullmatch, words):
            raise UncertainError(f"the compiler adds {_flag_name(option)}, which no key covers")
        parts = [
            word if "-D" in (before, word[:2]) else (_base_name(word), _content_of(word))
            for before, word in itertools.pairwise(["", *words])
            if not re.fullmatch(r"-f(debug|coverage)-compilation-dir=.*", word)
        ]
        return digest(repr((parts, [os.environ.get(name) for name in _TOOL_VARIABLES])))[:16]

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


def _check_flags(flags: Sequence[str]) -> None:
    """Raise `UncertainError` for the first flag whose effect does not lie in its text."""
    for flag in flags:
        if not re.fullmatch(_PLAIN_FLAG, flag) or re.fullmatch(_READING_OPTION, flag):
            raise UncertainError(f"the flag {_flag_name(flag)} reads what no key covers")


def _flag_name(flag: str) -> str:
    """A flag without its value or path, for the reason of a bypass."""
    return re.split("[=/]", flag)[0][:30]


def _without_value(flag: str) -> str:
    """A flag with any macro's value as a digest, since key parts are stored in the clear."""
    name, equals, value = flag.partition("=")
    return f"{name}=#{digest(value)[:16]}" if equals and flag.startswith("-D") else flag


def _base_name(word: str) -> str:
    """A word of a command without its folder. Empty for the name of a temporary file."""
    name = word.rpartition("/")[2]
    return "" if re.fullmatch(r"(cc\w{6}|.+-[0-9a-f]{6})\.(s|o|res)", name) else name


def _content_of(word: str) -> str:
    """The digest of the file that a word names. Empty for any other word, and for a program."""
    is_input = os.path.isfile(word) and not os.access(word, os.X_OK)  # noqa: PTH113
    return digest(Path(word).read_bytes()) if is_input else ""


def _words_of(plan: str) -> list[str]:
    """The words of the commands that the compiler has printed."""
    commands = (line for line in plan.splitlines() if line.startswith(" "))
    return [word for command in commands for word in shlex.split(command)]
