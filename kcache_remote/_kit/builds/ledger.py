"""What each file in a build folder was made from, so that a later build can keep it.

A build tool goes by times. It overlooks a new header that shadows another, a changed system header
and a changed compiler, so what it leaves in place may not be what a key describes.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ..._base.files import write_atomically
from ..._format.key import digest
from .includes import mark_of
from .manifest import holds
from .steps import Step


class Ledger:
    """The outputs that are known to be current. Without a `path` it is kept for this build only."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._states: dict[str, str] = {}
        self.manifests: dict[str, str] = {}
        """By output, the manifest of each step that has been audited."""
        with suppress(OSError, ValueError, TypeError):
            if path:
                self._states, self.manifests = map(dict, json.loads(path.read_text()))

    def remove_stale(self, steps: Sequence[Step]) -> list[Step]:
        """Delete each output that is not known to be current, and return the steps of those."""
        stale = [step for step in steps if not self._is_current(step)]
        if stale and steps[-1] not in stale:
            stale.append(steps[-1])
        for step in stale:
            step.command.output.unlink(missing_ok=True)
            self.manifests.pop(str(step.command.output), None)
        return stale

    def record(self, steps: Sequence[Step]) -> None:
        """Note that these steps' outputs are current, and that no others are known to be."""
        self._states = {str(step.command.output): _state_of(step) for step in steps}
        if self._path:
            manifests = {
                path: text for path, text in self.manifests.items() if path in self._states
            }
            write_atomically(self._path, json.dumps([self._states, manifests]))

    def _is_current(self, step: Step) -> bool:
        output = str(step.command.output)
        is_same = self._states.get(output) == _state_of(step)
        return is_same and holds(self.manifests.get(output, ""), [step])


def _state_of(step: Step) -> str:
    return digest(repr((step.values, mark_of(step.command.output))))
