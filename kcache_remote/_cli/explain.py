"""`kcache explain`: says why a run's lookups, or a fleet's, missed or were bypassed."""

import json
import os
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from .._base.errors import KcacheError
from .._config.settings import Settings
from .._events.counts import summarize
from .._events.fleet_misses import KEPT_DAYS
from .._events.journal import Outcome, find_run, read_events, runs, short_name
from .._events.run_settings import recall
from .._events.summary import duration
from .._views.causes_text import fleet_block, run_blocks
from .._views.text import counted
from ._causes import causes_in_fleet, causes_in_run
from ._options import AsJson
from ._scope import Fleet, Run, fleet_title, runs_directory, start_of_period

_BLOCKS_SHOWN = 20


def explain(
    key: Annotated[str, typer.Argument(help="Only the key that begins so.")] = "",
    run: Run = "",
    fleet: Fleet = False,
    since: Annotated[
        str, typer.Option(metavar="AGE", help="With --fleet, only this far back. At most 7d.")
    ] = "",
    as_json: AsJson = False,
) -> None:
    """Say why each lookup of this host's last run missed, or was bypassed.

    A miss is compared with the nearest entry in the store that the run used. With --fleet, the
    misses of every host are grouped by cause, and ranked by the compile time that they cost.
    """
    if fleet and (key or run):
        raise KcacheError("--fleet covers every run and key. Leave out KEY and --run.")
    if since and not fleet:
        raise KcacheError("--since goes with --fleet. For one of this host's runs, use --run.")
    if fleet:
        _explain_fleet(since or f"{KEPT_DAYS}d", as_json)
    else:
        _explain_run(key.strip().lower(), run, as_json)


def _explain_fleet(since: str, as_json: bool) -> None:
    settings, start, earliest = Settings.read(os.environ), start_of_period(since), f"{KEPT_DAYS}d"
    if start < start_of_period(earliest) - 1:
        raise KcacheError(
            f"--since: misses are kept for {KEPT_DAYS} days. Give {earliest} or less."
        )
    causes = causes_in_fleet(settings, start)
    seconds = sum(each.seconds for each in causes)
    if as_json:
        print(json.dumps({"seconds": seconds, "causes": list(map(asdict, causes))}, indent=2))
        return
    lost = f"{duration(seconds)} of compiling lost" if causes else "no host has reported a miss"
    print(f"{fleet_title(settings, since)}: {lost}.")
    for cause in causes[:_BLOCKS_SHOWN]:
        print(f"\n{fleet_block(cause)}")
    if rest := causes[_BLOCKS_SHOWN:]:
        cost = duration(sum(each.seconds for each in rest))
        print(f"\nAnd {counted(len(rest), 'cheaper cause')}, {cost} in all: see --json.")


def _explain_run(key: str, run: str, as_json: bool) -> None:
    directory = runs_directory()
    chosen = (
        _run_that_missed(directory, key) if key and not run else find_run(directory, run or "last")
    )
    explanations = causes_in_run(chosen, partial(recall, chosen, os.environ), key)
    if key and not explanations:
        raise KcacheError(f"run {run} missed no key that begins with {key!r}. Leave out --run.")
    if as_json:
        listed = list(map(asdict, explanations))
        print(json.dumps({"run": short_name(chosen), "explanations": listed}, indent=2))
        return
    total = summarize([chosen]).total
    print(
        f"Run {short_name(chosen)}: {counted(total.hits.total(), 'hit')}, "
        f"{counted(total.misses.total(), 'miss', 'misses')}, "
        f"{counted(total.bypasses.total(), 'bypass', 'bypasses')}."
    )
    for block in run_blocks(explanations, every_cause=bool(key)):
        print(f"\n{block}")


def _run_that_missed(directory: Path, key: str) -> Path:
    """The latest run that missed a key that begins with `key`. Raises if there is none."""
    for run in reversed(runs(directory)):
        if any(e.outcome is Outcome.MISS and e.key.startswith(key) for e in read_events(run)):
            return run
    raise KcacheError(
        f"no run on this host missed a key that begins with {key!r}. "
        "Call `kcache explain` without one, on the host that missed."
    )
