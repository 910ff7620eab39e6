"""`kcache export`: writes entries to a bundle."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Annotated

import typer
from rich.filesize import decimal

from .._admin import bundle
from .._admin.inventory import Stored, inventory, open_tiers, purges_of, read_key
from .._admin.transfer import COPIED, PRESENT, Destination, transfer
from .._base.errors import KcacheError
from .._base.threads import parallel_map
from .._events.journal import find_run, read_events
from .._format.key import Key, Kind
from .._format.links import LINKS_NOTE, decode_links
from .._format.selection import Selection
from .._tiers.tier import Tier
from ._options import AsJson, read_settings, with_filters
from ._output import Output, entries, others
from ._scope import runs_directory


@with_filters
def export(
    selection: Selection,
    path: Annotated[Path, typer.Argument(help="The bundle to write.")],
    run: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Only what this run of this host used, or `last`."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Write signed entries to one file, to bake into an image or to cross an air gap."""
    settings, path = read_settings(), path.expanduser()
    keys = None if run is None else _keys_of(find_run(runs_directory(), run))
    tiers = open_tiers(settings)
    counts: Counter[str] = Counter()
    with Output(as_json) as output, bundle.writing(path, settings.trusted_keys) as target:
        for namespace in [settings.namespace] if keys is None else tiers.namespaces:
            store, local = tiers.store.within(namespace), tiers.local.within(namespace)
            sources = _chosen(store, local, selection, keys)
            results = transfer(sources, Destination(target.within(namespace), counts_use=False))
            counts += output.outcomes(results, "Exporting", (COPIED, PRESENT))
        if not counts[COPIED]:
            raise KcacheError("no trusted entry matches, so nothing was written. See `kcache ls`.")
    size = path.stat().st_size
    summary = f"Wrote {entries(counts[COPIED])} to {path} ({decimal(size)}){others(counts, COPIED)}"
    output.finish({"outcomes": counts, "bytes": size}, summary)


def _chosen(
    store: Tier, local: Tier, selection: Selection, keys: set[Key] | None
) -> Iterator[tuple[Tier, Stored]]:
    """Yield the selected records, each with its tier. With a run's `keys`, only those of the run.

    A model's entries come with all that they link to, since a kernel is named after the first
    model that needed it.
    """
    if keys is None and not selection.function:
        return ((store, stored) for stored in inventory(store, selection))
    if selection.function:
        found = _with_links(store, local, keys) if keys else ()
        candidates = inventory(store, selection) if keys is None else (each for _, each in found)
        keys = {stored.record.key for stored in candidates if stored.is_in(selection)}
    unnamed = replace(selection, function="")
    return (each for each in _with_links(store, local, keys or set()) if each[1].is_in(unnamed))


def _keys_of(run: Path) -> set[Key]:
    """The keys in a run's events."""
    return {Key(Kind(event.kind), event.key) for event in read_events(run) if event.key}


def _with_links(store: Tier, local: Tier, keys: set[Key]) -> Iterator[tuple[Tier, Stored]]:
    """Yield the records of these keys and of all that they link to, each with its tier.

    What has not reached the store comes from the local tier.
    """
    purges = purges_of(store)

    def find(key: Key) -> list[tuple[Tier, Stored]]:
        found = [(store, stored) for stored in read_key(store, purges, key)]
        return found or [(local, stored) for stored in read_key(local, purges, key)]

    seen: set[Key] = set()
    while keys:
        seen |= keys
        linked: set[Key] = set()
        for tier, stored in chain.from_iterable(parallel_map(find, keys)):
            linked.update(decode_links(stored.record.notes.get(LINKS_NOTE, "")))
            yield tier, stored
        keys = linked - seen
