"""Spares a fresh host Dynamo's tracing, by caching single frames. KCACHE_FRAMES turns it on."""

import os
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from kcache_remote import Adapter, Hook, SettingError

from .kinds import FRAME, FRAMES


class _HooksIfOn(Sequence[Hook]):
    """The adapter's hooks while KCACHE_FRAMES is on. Otherwise none, and nothing is imported."""

    def __getitem__(self, index: Any) -> Any:
        return self._hooks()[index]

    def __len__(self) -> int:
        return len(self._hooks())

    def _hooks(self) -> list[Hook]:
        with suppress(SettingError):  # which the core reports
            if FRAMES.read(os.environ):
                from .hooks import frames

                return [frames]
        return []


ADAPTER = Adapter(hooks=_HooksIfOn(), kinds=[FRAME], settings=[FRAMES])
