"""Shares the output of compiler commands, under a key of all that they read."""

import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ..._base.errors import UncertainError
from ..._cache import Cache
from ..._format.key import Kind, digest
from .commands import Command
from .details import details_of
from .ledger import Ledger
from .manifest import holds
from .plans import Planner
from .run import Load, Run, Save
from .steps import Site, Step

_FILE = "output"


def _save_whole(output: Path) -> Mapping[str, bytes]:
    return {_FILE: output.read_bytes()}


def _load_whole(files: Mapping[str, bytes], output: Path) -> None:
    output.write_bytes(files[_FILE])


@dataclass(frozen=True)
class NativeBuild:
    """Commands of GCC, Clang or nvcc that together make one file: the output of the last.

        NativeBuild(lambda: [["g++", "-c", "a.cpp", "-o", "a.o"]], folder).memoize(
            cache, OBJECT, build=run_compiler
        )

    Each command compiles one source or links. The key has the contents of the sources, of the
    headers and of the libraries, the flags and the tools, and no folder's name.
    """

    commands: Callable[[], Sequence[Sequence[str]]]
    """Gives the commands in their order. It may raise `UncertainError`."""
    folder: Path
    """Where they run."""
    library_folders: Sequence[str | os.PathLike[str]] = ()
    """Folders whose files use `__FILE__` only for messages. Elsewhere it puts paths in the key."""
    stand_ins: Mapping[Path, bytes] = field(default_factory=dict)
    """For generated inputs: what the key holds in place of each one's name and content."""
    ledger: Path | None = None
    """A file in which to note what each output was made from. Without it, none is kept."""

    def memoize(
        self,
        cache: Cache,
        kind: Kind,
        *,
        build: Callable[[], object],
        parts: Mapping[str, str] | None = None,
        name: str = "",
        save: Save = _save_whole,
        load: Load = _load_whole,
    ) -> None:
        """Write the output from the fleet's entry, or else call `build` and share what it made.

        It is `Cache.memoize`, with the same guarantees. `parts` are added to the key. By default an
        entry is the whole output; `save` makes other files of it, and `load` writes it from those.
        """
        run = Run(cache, kind, self._survey, Ledger(self.ledger), parts or {}, save, load)
        cache.memoize(
            kind,
            key=run.key_parts,
            build=lambda: run.build(build),
            save=lambda _: run.save(),
            load=run.load,
            name=name,
            accept=lambda manifest: holds(manifest, run.steps),
            details=lambda: details_of(run.steps),
        )

    def headers_digest(self) -> str:
        """A digest of the headers that its sources can reach. Raises `UncertainError`."""
        return digest(repr([step.values["headers"] for step in self._survey()]))

    def _survey(self) -> list[Step]:
        """Find out what each command of a build would read now."""
        folder = self.folder.absolute()
        commands = [Command.parse(words, folder) for words in self.commands()]
        outputs = [command.output for command in commands]
        if not commands or not set(outputs[:-1]) <= {folder / word for word in commands[-1].flags}:
            raise UncertainError("it does not make one file, by compiles and then one link")
        libraries = [os.path.normpath(each) for each in self.library_folders]
        with tempfile.TemporaryDirectory(prefix="kcache-") as scratch:
            site = Site(folder, Planner(folder, Path(scratch)), libraries, self.stand_ins)
            compiles = [Step(command, (), site) for command in commands[:-1]]
            return [*compiles, Step(commands[-1], outputs[:-1], site)]
