import os
import signal
import subprocess
import sys
from pathlib import Path
from typing import Annotated

import typer

from .._errors import KcacheError
from .._journal import RUN_VARIABLE, new_run
from .._settings import DIR, SIGNING_KEY, TRUSTED_KEYS, URL, Settings
from .._signing import SigningKey
from .._stats import summarize
from .stats import one_line


def run(
    command: Annotated[list[str], typer.Argument(help="The program and its arguments.")],
) -> None:
    """Run a program with the cache on, then print a summary.

    Without KCACHE_URL it uses a folder store and a generated key, both in KCACHE_DIR.
    """
    name = new_run()
    environment = {**os.environ, **_defaults(), RUN_VARIABLE: name}
    settings = Settings.read(environment)
    status = _wait_for(command, environment)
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
    if URL.text(os.environ):
        return {}
    directory: Path = DIR.read(os.environ)
    defaults = {URL.name: str(directory / "store")}
    if not SIGNING_KEY.text(os.environ) and not TRUSTED_KEYS.text(os.environ):
        defaults[SIGNING_KEY.name] = str(_generated_key(directory))
    return defaults


def _generated_key(directory: Path) -> Path:
    from filelock import FileLock

    path = directory / "signing.key"
    directory.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{path}.lock"):  # a job's ranks may all start at once
        if not path.exists():
            SigningKey().save(path)
    return path


def _wait_for(command: list[str], environment: dict[str, str]) -> int:
    try:
        program = subprocess.Popen(command, env=environment)
    except OSError as error:
        raise KcacheError(f"cannot run {command[0]} ({error.strerror}). Check its name.") from None
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, lambda received, _: program.send_signal(received))
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the terminal sends it to the program as well
    return program.wait()
