"""`kcache doctor`: prints the checks of the settings, the stores and the hooks."""

import os
from collections.abc import Iterable

import typer

from .._base.errors import SettingError
from .._config.settings import Settings
from .._doctor.adapters import check_adapters
from .._doctor.settings import check_settings
from .._doctor.stores import check_stores
from .._kit.finding import Finding, State

_COLORS = {State.OK: "green", State.NOTE: "yellow", State.FAIL: "red"}


def doctor() -> None:
    """Check the settings, the stores and the hooks. Exits with 1 if anything fails."""
    environment = dict(os.environ)
    failures = _print_section("Settings", check_settings(environment))
    try:
        failures += _print_section("Stores", check_stores(Settings.read(environment)))
    except SettingError:
        print("Stores\n  not checked until the settings are right\n")
    failures += _print_section("Adapters and hooks", check_adapters(environment))
    print(f"{failures} check{'s' * (failures != 1)} failed." if failures else "All is well.")
    raise typer.Exit(1 if failures else 0)


def _print_section(title: str, findings: Iterable[Finding]) -> int:
    """Print findings under a title. Returns how many are failures."""
    print(title)
    failures = 0
    for finding in findings:
        state = typer.style(f"{finding.state:4}", fg=_COLORS[finding.state])
        typer.echo(f"  {state}  {finding.subject:26} {finding.detail}")
        failures += finding.state is State.FAIL
    print()
    return failures
