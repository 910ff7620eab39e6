"""`kcache verify`: checks every signature and blob in the store."""

import typer

from .._admin.inventory import PURGED, TRUSTED, inventory, open_tiers
from .._admin.verify import with_blobs_checked
from .._format.selection import Selection
from ._options import AsJson, read_settings, with_filters
from ._output import Output, entries


@with_filters
def verify(selection: Selection, as_json: AsJson = False) -> None:
    """Check every signature and blob in the store. Exits with 1 if an entry is refused."""
    store = open_tiers(read_settings()).store
    checked = with_blobs_checked(store, inventory(store, selection))
    with Output(as_json) as output:
        counts = output.outcomes(((s, s.status) for s in checked), "Verifying", (TRUSTED, PURGED))
    verdict = "none is refused."
    if output.count:
        verdict = (
            f"{output.count:,} refused. Writers replace those; `kcache purge KEY` removes one."
        )
    totals = {"count": counts.total(), "refused": output.count, "outcomes": counts}
    if not counts:
        verdict = f"nothing matches in the namespace {store.namespace}."
    output.finish(totals, f"Checked {entries(counts.total())}: {verdict}")
    raise typer.Exit(1 if output.count else 0)
