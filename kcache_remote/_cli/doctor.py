"""`kcache doctor`: prints the checks of the settings, the stores and the hooks."""

import json
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import redirect_stdout

import typer

from .._base.errors import SettingError
from .._config.settings import Settings
from .._doctor.adapters import check_adapters
from .._doctor.settings import check_settings
from .._doctor.stores import check_stores
from .._kit.finding import Finding, State
from ._options import AsJson

_COLORS = {State.OK: "green", State.NOTE: "yellow", State.FAIL: "red"}


def doctor(as_json: AsJson = False) -> None:
    """Check the settings, the stores, the compilers and the hooks. Exits with 1 if any fails."""
    environment, checks = dict(os.environ), []
    sections = {
        "Settings": check_settings,
        "Stores": _check_stores,
        "Adapters and hooks": check_adapters,
    }
    for title, check in sections.items():
        if not as_json:
            print(title)
        with redirect_stdout(sys.stderr):  # some libraries log there as they are imported
            findings = list(check(environment))
        for finding in findings:
            checks.append({"section": title, **finding._asdict(), "state": finding.state.lower()})
            if not as_json:
                state = typer.style(f"{finding.state:4}", fg=_COLORS[finding.state])
                typer.echo(f"  {state}  {finding.subject:26} {finding.detail}")
        if not as_json:
            print()
    failures = sum(each["state"] == State.FAIL.lower() for each in checks)
    if as_json:
        print(json.dumps({"failures": failures, "checks": checks}, indent=2))
    else:
        print(f"{failures} check{'s' * (failures != 1)} failed." if failures else "All is well.")
    raise typer.Exit(1 if failures else 0)


def _check_stores(environment: Mapping[str, str]) -> Iterator[Finding]:
    try:
        yield from check_stores(Settings.read(environment))
    except SettingError:
        yield Finding.note("stores", "not checked until the settings are right")
