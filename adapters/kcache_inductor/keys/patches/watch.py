"""Finds out whether a compile runs a change to PyTorch that has no certain digest.

Up to the first call of such a change, every host with the same key does the same work. So a
compile that never makes that call is safe to share.
"""

import cProfile
import sys
import threading
from collections.abc import Mapping
from types import CodeType

_UNWATCHED = "a change to PyTorch has no digest, and a profiler keeps it from being watched"


class Watch:
    """Profiles this thread from `start` to `stop`, to see if given code runs. Watches may nest."""

    def __init__(self) -> None:
        self._unknown: Mapping[CodeType, str] = {}
        self._reason = ""

    def start(self, unknown: Mapping[CodeType, str]) -> None:
        """Start to watch for this code, if any. Each maps to the reason for a bypass if it runs."""
        if unknown:
            _collect()
            self._unknown = unknown
            _thread.watches.add(self)
            _resume()

    def stop(self) -> None:
        """Stop watching. `reached` still tells what was seen."""
        if self in _thread.watches:
            _collect()
            _thread.watches.remove(self)
            _resume()

    def reached(self) -> str:
        """The reason to bypass the work so far, or "" if the watched code surely has not run."""
        if self in _thread.watches:
            _collect()
            _resume()
        return self._reason


class _Thread(threading.local):
    """A thread's active watches, and the one profiler that serves them."""

    def __init__(self) -> None:
        self.watches: set[Watch] = set()
        self.profile: cProfile.Profile | None = None


_thread = _Thread()


def _resume() -> None:
    """Start a profiler for this thread's watches. Under another profiler, mark them for bypass."""
    if not _thread.watches:
        return
    profile = cProfile.Profile(subcalls=False, builtins=False)
    try:
        if sys.getprofile() is not None:
            raise ValueError("another profiler is active")  # as Python 3.12 says by itself
        profile.enable()
    except ValueError:
        _mark(dict.fromkeys(_thread.watches, _UNWATCHED))
    else:
        _thread.profile = profile


def _collect() -> None:
    """Stop this thread's profiler, and mark for bypass each watch whose code ran.

    If another profiler has taken its place, every watch is marked.
    """
    profile, _thread.profile = _thread.profile, None
    if profile is None:
        return
    active: object = sys.getprofile()
    was_replaced = sys.version_info < (3, 12) and active is not profile
    if not was_replaced:
        profile.disable()
    ran = {id(entry.code) for entry in profile.getstats()}
    for watch in _thread.watches:
        reasons = (reason for code, reason in watch._unknown.items() if id(code) in ran)
        _mark({watch: next(reasons, _UNWATCHED if was_replaced else "")})


def _mark(reasons: Mapping[Watch, str]) -> None:
    """Give each watch its reason for a bypass, unless it has one already."""
    for watch, reason in reasons.items():
        watch._reason = watch._reason or reason
