"""One native build on one host: the key, the build, the save and the load for `Cache.memoize`."""

import os
import stat
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from ..._base.errors import UncertainError
from ..._base.files import draft_file
from ..._cache import Cache
from ..._format.entry import Entry
from ..._format.key import Key, Kind, digest
from ..native import abi_parts
from .ledger import Ledger
from .manifest import audit, manifest_of, names_in
from .steps import Step

Save = Callable[[Path], Mapping[str, bytes]]
Load = Callable[[Mapping[str, bytes], Path], object]

_CHANGED = "its inputs changed while it was built"
_EXECUTABLE = "executable"
"""An entry has an empty file of this name if its output is."""
# By default these caches go by a list of headers, and so overlook one that shadows another.
_CAREFUL_LAUNCHERS = {"CCACHE_NODIRECT": "1", "CCACHE_NODEPEND": "1", "SCCACHE_RECACHE": "1"}


@dataclass
class Run:
    """One call of `NativeBuild.memoize`."""

    cache: Cache
    kind: Kind
    survey: Callable[[], list[Step]]
    """Finds out what each command would read now."""
    ledger: Ledger
    own_parts: Mapping[str, str]
    save_files: Save
    load_files: Load
    steps: list[Step] = field(default_factory=list)
    """As they were before the build. Empty if it has no key."""
    _rebuilt: list[Step] = field(default_factory=list)
    _is_in_place: bool = False
    _is_as_keyed: bool = False
    _started: float = 0.0
    _seconds: float = 0.0

    def key_parts(self) -> dict[str, str] | None:
        """The key's parts. None if the folder has that entry, which is then a hit."""
        if self.steps:  # after a build, which has looked for changes itself
            return self._parts_of(self.steps)
        self.steps = self.survey()
        if (variant := self.ledger.variant_in_place(self._key, self.steps)) is None:
            return self._parts_of(self.steps)
        self._is_in_place = True
        self.cache.share(self._key, lambda: self._entry(variant), variant=variant)
        return None

    def build(self, build: Callable[[], object]) -> None:
        """Build what is not current. With no key, or after a fault, build as without a cache."""
        if self._is_in_place:
            return
        clock, writes, cleared = self.cache.clock, self.cache.settings.writes, list[Step]()
        with self.cache.faults.catch("clear a build folder"):
            # A host that shares nothing has no need to doubt a folder that was built without it.
            steps = [step for step in self.steps if writes or not self.ledger.is_foreign(step)]
            self._rebuilt, cleared = self.ledger.remove_stale(steps), steps
        self._started, started = clock.now(), clock.monotonic()
        try:
            with _variables(_CAREFUL_LAUNCHERS if cleared else {}):
                build()
        finally:  # a failed build keeps its good objects for the next try
            self._seconds = clock.monotonic() - started
            with self.cache.faults.catch("record a build"):
                if cleared and self._inputs_are_unchanged():
                    self.ledger.record_outputs(cleared)
                    self._is_as_keyed = True

    def save(self) -> Entry | None:
        """Make the entry, unless the compiler's account of what it read leaves a doubt."""
        with self.cache.events.bypass_on_error(self.kind, "list the headers of a build"):
            if not self._is_as_keyed:
                raise UncertainError(_CHANGED)
            names = [name for step in self.steps for name in self._computed_names(step)]
            entry = self._entry(manifest_of(self.steps, names))
            if not self.steps[0].site.files.are_unchanged:
                raise UncertainError(_CHANGED)
            self.ledger.record_entry(self._key, self.steps, entry.variant)
            return entry
        return None

    def load(self, entry: Entry) -> None:
        """Put the output in place by a rename, since a running program may have the old one."""
        output = self.steps[-1].command.output
        output.parent.mkdir(parents=True, exist_ok=True)
        with draft_file(output) as draft:
            draft.touch(0o777 if _EXECUTABLE in entry.files else 0o666)
            self.load_files(entry.files, draft)
            if len(self.steps) > 1:
                # Were it newer than the folder's objects, a build tool would take it for theirs.
                os.utime(draft, (1, 1))
            draft.replace(output)
        self.ledger.record_entry(self._key, self.steps, entry.variant)

    @property
    def _key(self) -> Key:
        return self.cache.key(self.kind, self._parts_of(self.steps))

    def _inputs_are_unchanged(self) -> bool:
        """Whether no input has been written since the survey, and none has come or gone."""
        is_untouched = self.steps[0].site.files.are_unchanged
        with suppress(UncertainError):
            return is_untouched and self._parts_of(self.survey()) == self._parts_of(self.steps)
        return False

    def _parts_of(self, steps: list[Step]) -> dict[str, str]:
        parts = {name: digest(repr([s.values[name] for s in steps])) for name in steps[0].values}
        return {**parts, **abi_parts(), **self.own_parts}

    def _entry(self, manifest: str) -> Entry:
        output = self.steps[-1].command.output
        mode = {_EXECUTABLE: b""} if output.stat().st_mode & stat.S_IXUSR else {}
        return Entry({**self.save_files(output), **mode}, manifest, self._seconds)

    def _computed_names(self, step: Step) -> list[str]:
        """The names of the headers that a step read, and that its key lacks."""
        output, manifests = str(step.command.output), self.ledger.manifests
        if output not in manifests:
            if (names := audit(step, self._started)) and step not in self._rebuilt:
                raise UncertainError("it has an object file whose headers are not all known")
            manifests[output] = manifest_of([step], names)
        return names_in(manifests[output])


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
