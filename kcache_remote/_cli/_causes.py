"""Finds the causes of a run's or a fleet's misses, for the commands that show them."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path

from rich.console import Console

from .._config.settings import Settings
from .._events.fleet_misses import FleetMisses
from .._events.journal import read_events
from .._events.misses import Explanation
from .._format.key import Kind
from .._format.record import Record
from .._format.wording import Wording
from .._kit.installed import InstalledAdapters
from .._tiers.tiers import Tiers
from .._views.explain import explain_run
from .._views.fleet_causes import MOST_COMPARED, FleetCause, explain_fleet
from .._views.scanning import trusted_records
from ._scope import fleet_stats


def causes_in_run(run: Path, settings: Callable[[], Settings], key: str = "") -> list[Explanation]:
    """Explain a run's misses, or those whose key begins so. `settings` is called for a search."""
    return explain_run(read_events(run), lambda kind: _scan(settings(), kind), _wordings(), key)


def causes_in_fleet(settings: Settings, since: float) -> list[FleetCause]:
    """Explain the misses that hosts have reported since this Unix time, the costliest first."""
    losses = FleetMisses(fleet_stats(settings).redis, settings.fleet).read(since, MOST_COMPARED)
    return explain_fleet(losses, partial(_scan, settings), _wordings())


def _wordings() -> Mapping[str, Wording]:
    (adapters := InstalledAdapters()).load()
    return adapters.wordings


def _scan(settings: Settings, kind: Kind) -> Iterator[Record]:
    """Yield a kind's trusted records from the store, in each namespace that is read."""
    tiers = Tiers(settings, lambda store, fault: None, writes=False)
    with Console(stderr=True).status(f"Searching the store's {kind.name} entries"):
        yield from trusted_records(tiers, kind)
