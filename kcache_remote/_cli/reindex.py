"""`kcache reindex`: rebuilds the index and the list of purges from the store."""

from collections import Counter
from typing import Annotated

import typer

from .._admin.indexes import Indexes
from .._admin.inventory import open_tiers
from .._admin.purge import Removal, publish_list, remove
from .._admin.reindex import Reindex
from ._options import AsJson, DryRun, read_settings
from ._output import Output, entries, others


def reindex(
    forget_other_indexes: Annotated[
        bool,
        typer.Option("--forget-other-indexes", help="Hosts use no index but KCACHE_REDIS_URL now."),
    ] = False,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Rebuild the index in Redis from the store, and the list of purges in both."""
    tiers = open_tiers(read_settings(), changes=not dry_run)
    if not dry_run:
        tiers.register_index()
        if forget_other_indexes:
            Indexes.of(tiers).forget_others()
        publish_list(tiers)
    counts: Counter[str] = Counter()
    summary = "There is no index to fill, as KCACHE_REDIS_URL is not set."
    stale = []
    with Output(as_json) as output:
        if tiers.index:
            job = Reindex(tiers.store, tiers.index, dry_run=dry_run)
            counts.update(output.track(job.fill(), "Indexing"))
            stale = list(map(Removal.of, output.track(job.stale(), "Finding stale copies")))
            if not dry_run:
                remove(tiers.index, stale, output.track)
            index, drop = ("Would index", "drop") if dry_run else ("Indexed", "dropped")
            summary = f"{index} {entries(counts['indexed'])} and {drop} {len(stale):,} stale"
            summary += others(counts, "indexed")
    output.finish({"outcomes": counts, "dropped": len(stale), "dry_run": dry_run}, summary)
