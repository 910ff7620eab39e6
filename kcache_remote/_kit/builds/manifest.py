"""Holds a key against the compiler's own list of the files that a source read.

A search cannot find a header whose name a macro puts together. A manifest has the names of those,
and a digest of what they led to. It is an entry's variant, which another host checks by content.
"""

import json
import os
import re
import subprocess
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from ..._base.errors import UncertainError
from ..._format.key import digest
from .includes import Reach
from .plans import Words
from .steps import Step

_CLOCK = "kcache_reads_the_clock"
_CLOCK_FLAGS = [f"-D{macro}={_CLOCK}" for macro in ("__DATE__", "__TIME__", "__TIMESTAMP__")]


def manifest_of(steps: Iterable[Step], names: Iterable[str]) -> str:
    """The manifest of these names, as this host's headers are now. Empty if there are none."""
    if not (names := sorted(set(names))):
        return ""
    found = []
    for step in steps:
        reaches = step.reach(names)
        found.append(([reach.answers for reach in reaches], step.paths_in_output(reaches)))
    return json.dumps([digest(repr(found)), *names], separators=(",", ":"))


def names_in(manifest: str) -> list[str]:
    """The names of a manifest's headers."""
    return list(json.loads(manifest)[1:]) if manifest else []


def holds(manifest: str, steps: Iterable[Step]) -> bool:
    """Whether a manifest's names lead to the same headers on this host."""
    return manifest == manifest_of(steps, names_in(manifest))


def audit(step: Step, started: float) -> list[str]:
    """Preprocess a step's source, and return the names of the headers that its key lacks.

    Raises `UncertainError` if the source reads what no manifest can cover, or if one of those
    headers was written after the Unix time `started`, at which the build began.
    """
    read = dict.fromkeys(path for each in step.plan.preprocessors for path in _read_by(each, step))
    reaches, names = step.reach(), list[str]()
    known = _real_paths(reaches)
    for path, real in zip(read, map(os.path.realpath, read), strict=True):
        if (text := step.site.files.read(path)) and text.has_hidden_probe:
            raise UncertainError("a macro puts together the name in a `__has_include`")
        if real in known:
            continue
        if Path(real).stat().st_mtime > started:
            raise UncertainError("a header changed while it was built")
        for reach in reaches:
            names += (new := _names_for(path, reach))
            reach.add_names(new)
        if real not in (known := _real_paths(reaches, known)):
            raise UncertainError("it reads a header outside the folders that are searched")
    return names


def _read_by(preprocessor: Words, step: Step) -> Iterator[str]:
    """Yield the files that one pass over a source reads, from the compiler's dependency output."""
    with tempfile.NamedTemporaryFile() as listing:
        flags = ["-E", "-w", *_CLOCK_FLAGS, "-MD", "-MF", listing.name, "-MT", "target"]
        command = [*preprocessor, *flags, str(step.command.source)]
        answer = subprocess.run(command, cwd=step.site.folder, capture_output=True)
        rule = os.fsdecode(Path(listing.name).read_bytes()) if answer.returncode == 0 else ""
    if not rule.startswith("target:"):
        raise UncertainError("its compiler does not list the headers that it reads")
    if _CLOCK.encode() in answer.stdout:
        raise UncertainError("it uses the date or time of its build")
    if re.search(rb'(?i)\.inc(bin\b|lude\s*\\?")', answer.stdout):
        raise UncertainError("its assembly code reads a file, which no key covers")
    for word in re.findall(r"(?:\\[ #]|\S)+", rule.replace("\\\n", " "))[1:]:
        yield str(step.site.folder / re.sub(r"\\([ #])", r"\1", word).replace("$$", "$"))


def _real_paths(reaches: Sequence[Reach], known: dict[str, str] | None = None) -> dict[str, str]:
    """By its real path, the path of each file that was reached, added to those `known`."""
    known = known or {}
    paths = {path for reach in reaches for path in reach.texts} - set(known.values())
    return known | {os.path.realpath(path): path for path in paths}


def _names_for(path: str, reach: Reach) -> list[str]:
    """The names by which a header can have been found. Compilers resolve some paths' links."""
    folders = (*reach.open_folders, *reach.search.quoted, *reach.search.bracketed)
    prefixes = dict.fromkeys(f"{f}/" for each in folders for f in (each, os.path.realpath(each)))
    return [path.removeprefix(prefix) for prefix in prefixes if path.startswith(prefix)]
