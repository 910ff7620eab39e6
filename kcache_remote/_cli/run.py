"""`kcache run`: runs a program with the cache on, and sums up what the cache did."""

import os
import signal
import subprocess
import sys
from dataclasses import replace
from typing import Annotated

import typer
from filelock import FileLock

from .._base.errors import Fault, KcacheError
from .._cache import Cache
from .._config.key_files import write_key_pair
from .._config.settings import Settings
from .._config.variables import SIGNING_KEY, default_store
from .._events.counts import summarize
from .._events.journal import RUN_VARIABLE, new_run
from .stats import one_line

_FORWARDED = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2}
_FROM_THE_KERNEL = 0x80  # SI_KERNEL, as when a terminal signals all of its foreground job
_UNSENT = "not all uploads are done. The next writer with this KCACHE_DIR sends them."


def run(
    command: Annotated[list[str], typer.Argument(help="The program and its arguments.")],
) -> None:
    """Run a program with the cache on, then print a summary.

    Without KCACHE_URL it uses a folder store and a generated key, both in KCACHE_DIR.
    """
    name = new_run()
    environment = {**os.environ, **_defaults(), RUN_VARIABLE: name}
    settings = Settings.read(environment)
    status = _run_program(command, environment)
    summary = summarize([settings.dir / "runs" / name])
    has_waited = any(error.endswith(Fault.SLOW) for error in summary.total.errors)
    if settings.writes and (status or not has_waited):
        # A program that was killed has a courier, but that would end with this one's container.
        cache = Cache(replace(settings, strict=False), name)
        if cache.uploads.are_pending and not cache.flush():
            print(f"kcache: {_UNSENT}", file=sys.stderr)
        summary = summarize([settings.dir / "runs" / name])
    if summary.kinds or summary.total.errors:
        hint = (
            ". To see why it compiled: kcache explain"
            if summary.total.hit_rate not in (None, 1)
            else ""
        )
        print(f"kcache: {one_line(summary.total)}{hint}", file=sys.stderr)
    else:
        print(
            "kcache: nothing was looked up. `kcache run kcache doctor` can tell why.",
            file=sys.stderr,
        )
    raise typer.Exit(status if status >= 0 else 128 - status)


def _defaults() -> dict[str, str]:
    """The variables for the default store, whose key is made if there is none yet."""
    defaults = default_store(os.environ)
    if key := defaults.get(SIGNING_KEY.name):
        key.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{key}.lock"):  # a job's ranks may all start at once
            if not key.exists():
                write_key_pair(key)
    return {name: str(path) for name, path in defaults.items()}


def _run_program(command: list[str], environment: dict[str, str]) -> int:
    """Run the program, pass signals on to it, and return its status, negative for a signal.

    A terminal's Ctrl-C is not passed on, since the program gets that itself.
    """
    try:
        program = subprocess.Popen(command, env=environment)
    except OSError as error:
        raise KcacheError(f"cannot run {command[0]} ({error.strerror}). Check its name.") from None
    awaited = {*_FORWARDED, signal.SIGCHLD}
    before = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    while (status := program.poll()) is None:
        received = signal.sigtimedwait(awaited, 1)
        if received and received.si_signo in _FORWARDED:
            got_it = received.si_signo == signal.SIGINT and received.si_code == _FROM_THE_KERNEL
            if not got_it:
                program.send_signal(received.si_signo)
    while signal.sigtimedwait(awaited, 0):  # these were meant for the program too
        pass
    signal.pthread_sigmask(signal.SIG_SETMASK, before)
    return status
