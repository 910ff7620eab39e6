"""Runs a user's program as if it had been started directly: it gets our signals, and our end."""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from .._base.detached import run_detached
from .._base.errors import KcacheError

_FROM_THE_KEYBOARD = {signal.SIGINT, signal.SIGQUIT}
_ASKING_TO_STOP = {*_FROM_THE_KEYBOARD, signal.SIGTERM}
_FORWARDED = {*_ASKING_TO_STOP, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2}
_FROM_THE_KERNEL = 0x80  # SI_KERNEL, as when a terminal signals all of its foreground job


class StartError(KcacheError):
    """A program could not be started."""


class Ending(NamedTuple):
    """How a program ended."""

    status: int
    """As a shell would give it."""
    stopped_by: str = ""
    """The name of a signal that asked it to stop. It may have done so with the status 0."""


def run_program(
    command: list[str], environment: Mapping[str, str], *, quiet: bool = False
) -> Ending:
    """Run a program, and pass signals on to it. Raises `StartError`.

    A terminal's Ctrl-C is not passed on, since the program gets that itself. With `quiet`, its
    standard output goes to standard error.
    """
    awaited, stopped_by = {*_FORWARDED, signal.SIGCHLD}, ""
    if signal.getsignal(signal.SIGCHLD) == signal.SIG_IGN:  # which discards a child's status
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    before = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    try:
        with _lifeline() as trigger:
            program = _start(command, environment, before, trigger, quiet=quiet)
            while (status := program.poll()) is None:
                received = signal.sigtimedwait(awaited, 1)
                if received and received.si_signo in _FORWARDED:
                    is_typed = received.si_code == _FROM_THE_KERNEL
                    if not (is_typed and received.si_signo in _FROM_THE_KEYBOARD):
                        program.send_signal(received.si_signo)
                    if received.si_signo in _ASKING_TO_STOP:
                        stopped_by = signal.Signals(received.si_signo).name
        while signal.sigtimedwait(awaited, 0):  # these were meant for the program too
            pass
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
    return Ending(status if status >= 0 else 128 - status, stopped_by)


def say(text: str) -> None:
    """Print to standard error. If that is closed, or its reader has gone, our status is kept."""
    if sys.stderr is None:  # `print` would then use standard output, which is the program's
        return
    try:
        print(text, file=sys.stderr, flush=True)
    except OSError:
        # Python exits with 120 if it cannot flush what is left in the buffer.
        with suppress(OSError), Path(os.devnull).open("w") as nowhere:
            os.dup2(nowhere.fileno(), sys.stderr.fileno())


def _start(
    command: list[str],
    environment: Mapping[str, str],
    blocked: set[int],
    trigger: int,
    *,
    quiet: bool,
) -> subprocess.Popen[bytes]:
    """Start a program with the open files and the `blocked` signals that we were given.

    Another process kills its tree if the pipe `trigger` is closed unwritten.
    """

    def prepare() -> None:
        # In the child, so that the program never runs unwatched.
        run_detached("kcache_remote._base.process_tree", str(os.getpid()), trigger=trigger)
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked)

    try:
        return subprocess.Popen(
            command,
            env=environment,
            stdout=sys.__stderr__ if quiet else None,
            close_fds=False,
            preexec_fn=prepare,
        )
    except OSError as error:
        raise StartError(f"cannot run {command[0]} ({error.strerror}). Check its name.") from None


@contextmanager
def _lifeline() -> Iterator[int]:
    """Yield a pipe that is closed unwritten if we die inside the block, even of SIGKILL."""
    trigger, word = os.pipe()
    try:
        yield trigger
        os.write(word, b".")
    except StartError:  # there is nothing to kill, and its id may be another's by now
        os.write(word, b".")
        raise
    finally:
        os.close(trigger)
        os.close(word)
