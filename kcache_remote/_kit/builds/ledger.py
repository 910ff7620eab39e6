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
        """By output, a digest of its content and of all that its step read."""
        self._entry: dict[str, str] = {}
        """If the last output is an entry's: by that key and its content's digest, the manifest."""
        self.manifests: dict[str, str] = {}
        """By output, the manifest of each step that has been audited."""
        with suppress(OSError, ValueError, TypeError):
            if path:
                self._states, self._entry, self.manifests = map(dict, json.loads(path.read_text()))

    def variant_in_place(self, key: Key, steps: Sequence[Step]) -> str | None:
        """The variant of the key's entry that the folder has, if it has one that still holds."""
        manifest = self._entry.get(f"{key.digest} {self._content(steps[-1])}")
        return manifest if manifest is not None and holds(manifest, steps) else None

    def is_foreign(self, step: Step) -> bool:
        """Whether a step's output is there, and was neither noted nor fetched."""
        if str(step.command.output) in self._states or not step.command.output.exists():
            return False
        return not any(each.endswith(self._content(step)) for each in self._entry)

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
        self._states = {str(step.command.output): self._state_of(step) for step in made}
        self.manifests = {path: m for path, m in self.manifests.items() if path in self._states}
        self._write()

    def record_entry(self, key: Key, steps: Sequence[Step], manifest: str) -> None:
        """Note that the last step's output is that of the key's entry with this manifest."""
        self._entry = {f"{key.digest} {self._content(steps[-1])}": manifest}
        self._write()

    def _is_current(self, step: Step) -> bool:
        output = str(step.command.output)
        is_same = self._states.get(output) == self._state_of(step)
        return is_same and holds(self.manifests.get(output, ""), [step])

    def _state_of(self, step: Step) -> str:
        return digest(repr((step.values, self._content(step))))

    def _content(self, step: Step) -> str:
        """A digest of a step's output, which is the same in a copy of the folder. Empty if none."""
        output = step.command.output
        if self._path and output.exists():
            return digest(output.read_bytes())
        return mark_of(output)  # which does for one build, and reads no model's weights

    def _write(self) -> None:
        if self._path:
            write_atomically(self._path, json.dumps([self._states, self._entry, self.manifests]))
