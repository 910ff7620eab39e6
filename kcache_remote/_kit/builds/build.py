"""Shares the output of compiler commands, under a key of all that they read."""

import os
import stat
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from ..._base.errors import UncertainError
from ..._base.files import draft_file
from ..._cache import Cache
from ..._format.entry import Entry
from ..._format.key import Kind, digest
from ..native import abi_parts
from .commands import Command
from .details import details_of
from .ledger import Ledger
from .manifest import audit, holds, manifest_of, names_in
from .plans import Planner
from .steps import Site, Step

_FILE = "output"
# By default these caches go by a list of headers, and so overlook one that shadows another.
_CAREFUL_LAUNCHERS = {"CCACHE_NODIRECT": "1", "CCACHE_NODEPEND": "1", "SCCACHE_RECACHE": "1"}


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
        save: Callable[[Path], Mapping[str, bytes]] = _save_whole,
        load: Callable[[Mapping[str, bytes], Path], object] = _load_whole,
    ) -> None:
        """Write the output from the fleet's entry, or else call `build` and share what it made.

        It is `Cache.memoize`, with the same guarantees. `parts` are added to the key. By default an
        entry is the whole output; `save` makes other files of it, and `load` writes it from those.
        """
        run = _Run(self, cache, kind)
        cache.memoize(
            kind,
            key=lambda: {**run.key_parts(), **(parts or {})},
            build=lambda: run.build(build),
            save=lambda _: run.save(save),
            load=lambda entry: run.load(entry, load),
            name=name,
            accept=lambda manifest: holds(manifest, run.steps),
            details=lambda: details_of(run.steps),
        )

    def headers_digest(self) -> str:
        """A digest of the headers that its sources can reach. Raises `UncertainError`."""
        return digest(repr([step.values["headers"] for step in _survey(self)]))


class _Run:
    """One call of `NativeBuild.memoize`."""

    def __init__(self, native: NativeBuild, cache: Cache, kind: Kind) -> None:
        self._native, self._cache, self._kind = native, cache, kind
        self._ledger = Ledger(native.ledger)
        self.steps: list[Step] = []
        """As they were before the build. Empty if it has no key."""
        self._rebuilt: list[Step] = []
        self._is_as_keyed = False
        self._started = self._seconds = 0.0

    def key_parts(self) -> dict[str, str]:
        steps = _survey(self._native)
        self.steps = self.steps or steps
        parts = {name: digest(repr([s.values[name] for s in steps])) for name in steps[0].values}
        return parts | abi_parts()

    def build(self, build: Callable[[], object]) -> None:
        """Build what is not current. With no key, or after a fault, build as without a cache."""
        is_clean, clock = False, self._cache.clock
        with self._cache.faults.catch("clear a build folder"):
            self._rebuilt = self._ledger.remove_stale(self.steps)
            is_clean = bool(self.steps)
        self._started, started = clock.now(), clock.monotonic()
        with _variables(_CAREFUL_LAUNCHERS if is_clean else {}):
            build()
        self._seconds = clock.monotonic() - started
        with self._cache.faults.catch("record a build"):
            if is_clean and self.steps[0].site.files.are_unchanged:
                self._ledger.record(self.steps)
                self._is_as_keyed = True

    def save(self, save: Callable[[Path], Mapping[str, bytes]]) -> Entry | None:
        """Make the entry, unless the compiler's account of what it read leaves a doubt."""
        with self._cache.events.bypass_on_error(self._kind, "list the headers of a build"):
            if not self._is_as_keyed:
                raise UncertainError("its inputs changed while it was built")
            names = [name for step in self.steps for name in self._computed_names(step)]
            self._ledger.record(self.steps)
            output = self.steps[-1].command.output
            files = dict(save(output))
            if output.stat().st_mode & stat.S_IXUSR:
                files["executable"] = b""
            return Entry(files, manifest_of(self.steps, names), self._seconds)
        return None

    def load(self, entry: Entry, load: Callable[[Mapping[str, bytes], Path], object]) -> None:
        """Put the output in place by a rename, since a running program may have the old one."""
        output = self.steps[-1].command.output
        output.parent.mkdir(parents=True, exist_ok=True)
        with draft_file(output) as draft:
            draft.touch(0o777 if "executable" in entry.files else 0o666)
            load(entry.files, draft)
            if self._native.ledger:
                # Were it newer than the folder's objects, a build tool would take it for theirs.
                os.utime(draft, (1, 1))
            draft.replace(output)

    def _computed_names(self, step: Step) -> list[str]:
        """The names of the headers that a step read, and that its key lacks."""
        output, manifests = str(step.command.output), self._ledger.manifests
        if output not in manifests:
            if (names := audit(step, self._started)) and step not in self._rebuilt:
                raise UncertainError("it has an object file whose headers are not all known")
            manifests[output] = manifest_of([step], names)
        return names_in(manifests[output])


def _survey(native: NativeBuild) -> list[Step]:
    """Find out what each command of a build would read now."""
    folder = native.folder.absolute()
    commands = [Command.parse(words, folder) for words in native.commands()]
    outputs = [command.output for command in commands]
    if not commands or not set(outputs[:-1]) <= {folder / word for word in commands[-1].flags}:
        raise UncertainError("it does not make one file, by compiles and then one link")
    libraries = [os.path.normpath(each) for each in native.library_folders]
    with tempfile.TemporaryDirectory(prefix="kcache-") as scratch:
        site = Site(folder, Planner(folder, Path(scratch)), libraries, native.stand_ins)
        compiles = [Step(command, (), site) for command in commands[:-1]]
        return [*compiles, Step(commands[-1], outputs[:-1], site)]


@contextmanager
def _variables(variables: Mapping[str, str]) -> Iterator[None]:
    """Set those of these variables that are not set, for the block."""
    added = {name: value for name, value in variables.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            with suppress(KeyError):
                del os.environ[name]
