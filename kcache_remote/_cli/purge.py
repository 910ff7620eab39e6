"""`kcache purge`: withdraws entries from every tier of every host."""

import sys
import time
from typing import Annotated

import typer

from .._admin import purge as purging
from .._admin.inventory import EVERYTHING, inventory, open_tiers
from .._base.errors import KcacheError
from .._format.selection import Selection
from ._options import AsJson, DryRun, read_settings, with_filters
from ._output import Output, entries


@with_filters
def purge(
    selection: Selection,
    everything: Annotated[bool, typer.Option("--all", help="Every entry.")] = False,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Withdraw entries from the store, the index and every host's local tier.

    What is compiled afterwards is shared as usual. The compilers' own disk caches keep
    what they have loaded.
    """
    if everything != (selection == EVERYTHING):
        raise KcacheError("give keys or filters, or else --all. `kcache ls` takes the same.")
    tiers, found = open_tiers(read_settings(), changes=not dry_run), []
    with Output(as_json) as output:
        for stored in output.track(inventory(tiers.store, selection), "Searching"):
            if selection.keys or not stored.is_foreign:
                output.entry(stored)
                found.append(purging.Removal.of(stored))
        if not dry_run:
            purging.purge(tiers, selection, found, time.time(), output.track)
    summary = f"{entries(len(found))} from the namespace {tiers.store.namespace}"
    summary = f"{'Would purge' if dry_run else 'Purged'} {summary}, and any that hosts still hold."
    output.finish({"count": len(found), "dry_run": dry_run}, summary)
    if not found and not everything:
        print("kcache: nothing in the store matched. Compare with `kcache ls`.", file=sys.stderr)
    if tiers.redis is None:
        print(
            "kcache: KCACHE_REDIS_URL is not set. If hosts use an index, it still serves these "
            "until you set that and run `kcache reindex`.",
            file=sys.stderr,
        )
