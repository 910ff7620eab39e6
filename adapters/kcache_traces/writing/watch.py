"""Tells an observer when a Python function starts on this thread.

Nothing is wrapped for it, so Dynamo cannot trace an observer into a program's bytecode.
"""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import CodeType, FrameType
from typing import Any

from kcache_remote import UncertainError

Observer = Callable[[FrameType], None]

_dull: dict[int, CodeType] = {}
"""By id, the code that is of no interest."""
_TOOL = 4  # one of the two ids that Python reserves for nobody


class Watch:
    """Calls an observer for the functions that start between `start` and `stop`.

    `is_wanted` chooses them. Once it has turned some code down, no watch asks about that again.
    """

    def __init__(self, is_wanted: Callable[[FrameType], bool]) -> None:
        self._is_wanted = is_wanted
        self._observe: Observer | None = None
        self._on_call: Callable[[FrameType, str, Any], None] | None = None
        self._thread = threading.get_ident()
        self._is_on = False
        self.was_displaced = False
        """Whether another tool took its place, so that it has missed calls."""

    def start(self, observe: Observer) -> None:
        """Begin to watch. Raises `UncertainError` if another tool is in the way."""
        is_wanted = self._is_wanted

        def on_call(frame: FrameType, event: str, argument: Any) -> None:
            if id(frame.f_code) not in _dull:
                if is_wanted(frame):
                    observe(frame)
                else:
                    _dull[id(frame.f_code)] = frame.f_code

        if monitoring := getattr(sys, "monitoring", None):
            if monitoring.get_tool(_TOOL) is not None:
                raise UncertainError("another tool monitors the program")
            monitoring.use_tool_id(_TOOL, "kcache")
            monitoring.register_callback(_TOOL, monitoring.events.PY_START, self._on_start)
            monitoring.set_events(_TOOL, monitoring.events.PY_START)
        elif sys.gettrace() is not None:
            raise UncertainError("a debugger or a coverage tool traces the program")
        self._observe, self._on_call = observe, on_call
        self._resume()

    def stop(self) -> None:
        """Stop watching, and let go of the observer, which holds the frame's tensors."""
        self._pause()
        self._observe = self._on_call = None
        if monitoring := getattr(sys, "monitoring", None):
            monitoring.set_events(_TOOL, 0)
            monitoring.register_callback(_TOOL, monitoring.events.PY_START, None)
            monitoring.free_tool_id(_TOOL)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Leave out the calls inside the block."""
        was_on = self._is_on
        self._pause()
        try:
            yield
        finally:
            if was_on:
                self._resume()

    def _resume(self) -> None:
        self._is_on = True
        if not hasattr(sys, "monitoring"):
            sys.settrace(self._on_call)

    def _pause(self) -> None:
        if self._is_on and not hasattr(sys, "monitoring"):
            if sys.gettrace() is self._on_call:
                sys.settrace(None)
            else:
                self.was_displaced = True
        self._is_on = False

    def _on_start(self, code: CodeType, offset: int) -> Any:
        """The callback on Python 3.12 and later, where code of no interest then costs nothing."""
        if not self._is_wanted(frame := sys._getframe(1)):
            return vars(sys)["monitoring"].DISABLE
        if self._observe and self._is_on and threading.get_ident() == self._thread:
            self._observe(frame)
        return None
