"""`kcache report`: writes the statistics as an HTML page."""

import os
from pathlib import Path
from typing import Annotated

import typer

from .._base.errors import KcacheError
from .._config.settings import Settings
from .._views.report import render
from ._causes import causes_in_fleet
from ._scope import Fleet, Last, Run, Since, choose


def report(
    path: Annotated[Path, typer.Argument(help="The page to write.")] = Path("kcache-report.html"),
    last: Last = False,
    run: Run = "",
    fleet: Fleet = False,
    since: Since = "",
) -> None:
    """Write what `kcache stats` shows, with charts over time, as one self-contained HTML page.

    With --fleet it also shows what `kcache explain --fleet` does.
    """
    scope = choose(last=last, run=run, fleet=fleet, since=since)
    if not scope.timeline:
        raise KcacheError(f"{scope.title}: nothing is recorded. Try `kcache run -- COMMAND`.")
    causes = causes_in_fleet(Settings.read(os.environ), scope.start) if fleet else None
    page = render(scope.title, scope.summary, scope.timeline, scope.period, causes)
    try:
        path.expanduser().write_text(page, encoding="utf-8", errors="replace")
    except OSError as error:
        raise KcacheError(f"cannot write {path} ({error.strerror}). Choose another path.") from None
    print(f"Wrote {path}.")
