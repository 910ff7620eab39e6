"""Reads a compiler's command line: its program, its flags, its source and its output."""

import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from ..._base.errors import UncertainError

_SOURCE_SUFFIXES = (".c", ".C", ".cc", ".cpp", ".cxx", ".c++", ".cu", ".S")
_LAUNCHERS = ("ccache", "sccache", "distcc")
# These ask for a list of dependencies, and leave the output as it is.
_LISTING_FLAGS = ("-MD", "-MMD", "-MP", "--generate-dependencies-with-compile")
_LISTING_OPTIONS = ("-MF", "-MT", "-MQ", "--dependency-output")
_QUOTED = r"""\\.|'[^']*'|"(?:\\[^$`]|[^"\\$`])*\""""
_SHELL_SYNTAX = r"""[$`;&|<>(){}*?"'\n]|(?:^|\s)[~#]"""
_MOST_NESTING = 8


@dataclass(frozen=True)
class Command:
    """One run of a compiler, which either compiles one source or links."""

    program: str
    flags: tuple[str, ...]
    """All other arguments, with response files spelt out. For a link they hold its inputs."""
    source: Path | None
    """None for a link."""
    output: Path

    @classmethod
    def parse(cls, words: Sequence[str], folder: Path) -> Self:
        """Read a command that runs in `folder`. Raises `UncertainError` if it is neither kind."""
        if Path(words[0]).name in _LAUNCHERS:
            words = words[1:]
        flags, sources, outputs = list[str](), list[Path](), list[Path]()
        arguments = _spelt_out(words[1:], folder)
        for word in arguments:
            if word == "-o":
                outputs.append(folder / next(arguments, ""))
            elif word in _LISTING_OPTIONS:
                next(arguments, "")
            elif word.startswith("-x") and sources:
                raise UncertainError("one of its commands names a language after its source")
            elif word in ("-D", "-include", "-imacros"):
                flags += word, next(arguments, "")
            elif word.endswith(_SOURCE_SUFFIXES) and not word.startswith("-"):
                sources.append(folder / word)
            elif word not in _LISTING_FLAGS:
                flags.append(word)
        if len(outputs) != 1 or len(sources) != int("-c" in flags):
            raise UncertainError("one of its commands neither compiles one source nor links")
        return cls(words[0], tuple(flags), sources[0] if sources else None, outputs[0])


def split_line(line: str) -> list[str]:
    """The words of a line for the shell. Raises `UncertainError` if it would do more than split."""
    if re.search(_SHELL_SYNTAX, re.sub(_QUOTED, "_", line)):
        raise UncertainError("one of its commands needs the shell")
    return shlex.split(line)


def _spelt_out(words: Sequence[str], folder: Path, depth: int = 0) -> Iterator[str]:
    """Yield the words, with those of each response file in its place."""
    for word in words:
        if not word.startswith("@"):
            yield word
            continue
        path = folder / word[1:]
        # Compilers and the shell disagree on what a backslash means.
        if depth == _MOST_NESTING or not path.is_file() or "\\" in (text := path.read_text()):
            raise UncertainError("it has a response file that cannot be read beforehand")
        yield from _spelt_out(shlex.split(text), folder, depth + 1)
