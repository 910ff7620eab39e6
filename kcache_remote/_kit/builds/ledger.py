"""What each file in a build folder was made from, so that a later build can keep it.

A build tool goes by times. It overlooks a new header that shadows another, a changed system header
and a changed compiler, so what it leaves in place may not be what a key describes.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ..._base.files import write_atomically
from ..._format.key import Key, digest
from .includes import mark_of
from .manifest import holds
from .steps import Step


class Ledger:
    """The outputs that are known to be current. Without a `path` it is kept for this build only."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._states: dict[str, str] = {}
        """By output, a digest of the file's mark and of all that its step read."""
        self._entry: dict[str, str] = {}
        """If the last output is an entry's: by that key and the file's mark, the manifest."""
        self.manifests: dict[str, str] = {}
        """By output, the manifest of each step that has been audited."""
        with suppress(OSError, ValueError, TypeError):
            if path:
                self._states, self._entry, self.manifests = map(dict, json.loads(path.read_text()))

    def variant_in_place(self, key: Key, steps: Sequence[Step]) -> str | None:
        """The variant of the key's entry that the folder has, if it has one that still holds."""
        manifest = self._entry.get(_entry_state(key, steps))
        return manifest if manifest is not None and holds(manifest, steps) else None

    def is_foreign(self, step: Step) -> bool:
        """Whether a step's output is there, and was never noted."""
        return str(step.command.output) not in self._states and step.command.output.exists()

    def remove_stale(self, steps: Sequence[Step]) -> list[Step]:
        """Delete each output that is not known to be current, and return the steps of those."""
        stale = [step for step in steps if not self._is_current(step)]
        for step in stale:
            step.command.output.unlink(missing_ok=True)
            self.manifests.pop(str(step.command.output), None)
        return stale

    def record_outputs(self, steps: Sequence[Step]) -> None:
        """Note that these steps' outputs are current, if they exist. It forgets all others."""
        made = (step for step in steps if step.command.output.exists())
        self._states = {str(step.command.output): _state_of(step) for step in made}
        self.manifests = {path: m for path, m in self.manifests.items() if path in self._states}
        self._write()

    def record_entry(self, key: Key, steps: Sequence[Step], manifest: str) -> None:
        """Note that the last step's output is that of the key's entry with this manifest."""
        self._entry = {_entry_state(key, steps): manifest}
        self._write()

    def _is_current(self, step: Step) -> bool:
        output = str(step.command.output)
        is_same = self._states.get(output) == _state_of(step)
        return is_same and holds(self.manifests.get(output, ""), [step])

    def _write(self) -> None:
        if self._path:
            write_atomically(self._path, json.dumps([self._states, self._entry, self.manifests]))


def _state_of(step: Step) -> str:
    return digest(repr((step.values, mark_of(step.command.output))))


def _entry_state(key: Key, steps: Sequence[Step]) -> str:
    return f"{key.digest} {mark_of(steps[-1].command.output)}"
