"""`kcache run`: runs a program with the cache on, sums up what the cache did, and may judge it."""

import os
from contextlib import nullcontext, suppress
from dataclasses import replace
from typing import Annotated

import typer
from filelock import FileLock

from .._activation import WARNED_VARIABLE, read_settings, uncached
from .._base.errors import Fault, KcacheError, SettingError, StrictError
from .._base.redact import scrub
from .._cache import Cache
from .._config import variables as v
from .._config.folders import GATE_VARIABLE
from .._config.key_files import write_key_pair
from .._config.settings import Settings
from .._events.counts import summarize
from .._events.journal import RUN_VARIABLE, Journal, new_run
from .._events.summary import summary_of
from ._program import StartError, run_program, say

_UNSENT = "not all uploads are done. The next writer with this KCACHE_DIR sends them."
_NO_STORE = (
    "KCACHE_URL is not set, and a private store would be of no use to a fleet. "
    "Set it to s3://BUCKET/PREFIX, a Redis URL or a folder."
)
_IS_OFF = "KCACHE_MODE is off. Unset it."


def run(
    command: Annotated[list[str], typer.Argument(help="The program and its arguments.")],
    require_stored: Annotated[
        bool,
        typer.Option(
            "--require-stored",
            help="Exit with 79 unless the fleet can load all that the program compiled.",
        ),
    ] = False,
    require_hits: Annotated[
        bool,
        typer.Option(
            "--require-hits",
            help="Run it as a fresh host that only reads, and exit with 79 if it compiles.",
        ),
    ] = False,
    as_json: Annotated[
        bool,
        typer.Option("--json", help="Print that verdict as JSON. The program prints to stderr."),
    ] = False,
) -> None:
    """Run a program with the cache on, then print a summary.

    Without KCACHE_URL it uses a folder store and a generated key, both in KCACHE_DIR. A wrong
    setting is a warning, unless KCACHE_STRICT is set or something is required.
    """
    if require_stored and require_hits:
        raise typer.BadParameter("run --require-stored first, and then --require-hits.")
    if require_stored or require_hits:
        raise typer.Exit(_run_gated(command, wants_hits=require_hits, as_json=as_json))
    if as_json:
        raise typer.BadParameter(
            "--json goes with --require-stored or --require-hits. "
            "For a run's counts, use `kcache stats --last --json`."
        )
    raise typer.Exit(_run_plainly(command))


def _run_plainly(command: list[str]) -> int:
    """Run the program whatever is wrong with the cache, unless strict. Returns its status."""
    # Inside a gate's program it joins that run, or the gate would not see this part of it.
    is_gated = GATE_VARIABLE in os.environ and RUN_VARIABLE in os.environ
    environment = dict(os.environ) if is_gated else _begin_run()
    if v.is_off(environment):
        return run_program(command, environment).status
    try:
        if _is_strict() and not v.URL.text(environment):
            raise SettingError(_NO_STORE)
        with_defaults = environment | _defaults()
        settings = read_settings(with_defaults)
    except SettingError as error:
        if _is_strict():
            raise StrictError(error) from None
        _say(warning := uncached(error))
        return run_program(command, environment | {WARNED_VARIABLE: warning}).status
    status = run_program(command, with_defaults).status
    _finish(settings, environment[RUN_VARIABLE], status)
    return status


def _run_gated(command: list[str], *, wants_hits: bool, as_json: bool) -> int:
    """Run the program, if the settings could pass the gate, and judge it. Returns the status."""
    from .._admin.gates import Problem
    from ._gate import Gate, Verdict, check_settings, fresh_host, judge

    gate, environment = Gate.HITS if wants_hits else Gate.STORED, _begin_run()
    try:
        if not v.is_on(environment):
            raise SettingError(_IS_OFF if v.is_off(environment) else _NO_STORE)
        settings = read_settings(environment)
        check_settings(gate, settings, v.URL.text(environment))
        folder = settings.events_dir / "runs" / environment[RUN_VARIABLE]
        with fresh_host(environment, folder) if wants_hits else nullcontext(environment) as its_own:
            its_settings = Settings.read(its_own)
            watched = its_own | {GATE_VARIABLE: str(its_settings.events_dir)}
            ending = run_program(command, watched, quiet=as_json)
            _finish(its_settings, folder.name, ending.status)
    except SettingError as error:
        verdict = Verdict(gate, [Problem(str(error))])
    except StartError as error:
        verdict = Verdict(gate, [Problem(str(error))], status_of_failure=1)
    else:
        verdict = judge(gate, folder, environment, ending)
    verdict.show(as_json=as_json)
    return verdict.status


def _begin_run() -> dict[str, str]:
    """Record a new run, which is then the last even if it stays empty. Returns its variables."""
    name = new_run()
    with suppress(SettingError):  # which is named later
        if not v.is_off(os.environ):
            Journal(v.events_directory(os.environ), name).begin()
    return {**os.environ, RUN_VARIABLE: name}


def _finish(settings: Settings, name: str, status: int) -> None:
    """Send what the program left unsent, and print the summary. No fault changes its status."""
    folder = settings.events_dir / "runs" / name
    try:
        cache = Cache(replace(settings, strict=False), name)
        errors = summarize([folder]).total.errors
        has_waited = any(error.endswith(Fault.SLOW) for error in errors)
        # A program that was killed has a courier, but that would end with this one's container.
        is_due = settings.writes and (status or not has_waited) and cache.uploads.are_pending
        if is_due and not cache.flush():
            _say(_UNSENT)
        if not any(error.startswith("redis: ") for error in errors):
            cache.reports.send_leftovers()
        _say(summary_of(folder))
    except (KcacheError, OSError) as error:
        _say(f"could not sum up the run ({scrub(str(error))}).")


def _is_strict() -> bool:
    with suppress(SettingError):
        return v.STRICT.read(os.environ)
    return False


def _defaults() -> dict[str, str]:
    """The variables for the default store, whose key is made if there is none yet."""
    defaults = v.default_store(os.environ)
    if key := defaults.get(v.SIGNING_KEY.name):
        try:
            if not key.exists() or os.access(key.parent, os.W_OK):
                key.parent.mkdir(parents=True, exist_ok=True)
                with FileLock(f"{key}.lock"):  # a job's ranks may all start at once
                    if not key.exists():
                        write_key_pair(key)
        except (KcacheError, OSError) as error:
            raise SettingError(
                f"KCACHE_URL is not set, and no key for a private store can be made ({error}). "
                "Set KCACHE_URL, or KCACHE_DIR to a folder that this user can write."
            ) from None
    return {name: str(path) for name, path in defaults.items()}


def _say(message: str) -> None:
    say(f"kcache: {message}")
