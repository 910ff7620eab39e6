"""`kcache copy`: copies entries to another store or namespace."""

from dataclasses import replace
from typing import Annotated

import typer

from .._admin.inventory import inventory, open_tiers, purges_of
from .._admin.purge import add_purges
from .._admin.transfer import COPIED, PRESENT, Destination, transfer
from .._admin.uses import carry_uses
from .._base.errors import KcacheError
from .._base.redact import Url
from .._config.variables import REDIS_URL, URL
from .._format.selection import Selection
from .._stores.s3 import S3Store
from .._tiers.tiers import Tiers
from ._options import (
    AsJson,
    DryRun,
    ToNamespace,
    in_namespace,
    parsed,
    read_settings,
    signing_key,
    with_filters,
)
from ._output import Output, entries, others


@with_filters
def copy(
    selection: Selection,
    url: Annotated[str, typer.Argument(help="The store to copy to, written like KCACHE_URL.")],
    to_namespace: ToNamespace = None,
    to_redis_url: Annotated[
        str | None, typer.Option(metavar="URL", help="That store's index, to fill as well.")
    ] = None,
    to_endpoint_url: Annotated[
        str | None, typer.Option(metavar="URL", help="Its S3 server, if that is another.")
    ] = None,
    to_profile: Annotated[
        str | None, typer.Option(metavar="NAME", help="Its AWS profile, if that is another.")
    ] = None,
    with_purges: Annotated[
        bool, typer.Option("--with-purges", help="Apply this store's purges there, to all it has.")
    ] = False,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Copy trusted entries to another store or namespace. What is sound there stays."""
    here = read_settings()
    there = replace(in_namespace(here, to_namespace), url=parsed("URL", URL.parse, url))
    key = None if there.namespace == here.namespace else signing_key(here, "--to-namespace")
    origin = open_tiers(here)
    is_s3 = there.url.startswith("s3://")
    backend = S3Store(there.url, endpoint=to_endpoint_url, profile=to_profile) if is_s3 else None
    target = open_tiers(replace(there, redis_url=None), create=True, backend=backend)
    is_same_store = _store_id(target) == _store_id(origin)
    if is_same_store and there.namespace == here.namespace:
        raise KcacheError("that is the store itself. Name another, or give --to-namespace.")
    if to_redis_url:
        there = replace(there, redis_url=parsed("--to-redis-url", REDIS_URL.parse, to_redis_url))
    elif not is_same_store:
        there = replace(there, redis_url=None)
    source = origin.store
    target = open_tiers(there, create=True, changes=not dry_run, backend=backend)
    if not dry_run:  # first, so that no entry arrives without its marks
        carry_uses(origin, target.store)
        target.register_index()
    if with_purges and not dry_run:
        add_purges(target, purges_of(source))
    sources = ((source, stored) for stored in inventory(source, selection))
    results = transfer(sources, Destination(target.store, target.index, key), dry_run=dry_run)
    with Output(as_json) as output:
        counts = output.outcomes(results, "Copying", (COPIED, PRESENT))
    where = Url.parse(there.url)
    summary = f"{'Would copy' if dry_run else 'Copied'} {entries(counts[COPIED])} to {where}"
    output.finish({"outcomes": counts, "dry_run": dry_run}, summary + others(counts, COPIED))


def _store_id(tiers: Tiers) -> str:
    """A text that tells stores apart: the store's id, or else the digest of its address."""
    return tiers.identity.known or tiers.identity.spelling
