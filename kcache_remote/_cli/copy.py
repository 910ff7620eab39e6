import os
from dataclasses import replace
from functools import partial
from typing import Annotated

import typer

from .._admin.inventory import inventory, open_shelves, purges_of
from .._admin.purge import add_purges
from .._admin.transfer import COPIED, PRESENT, Destination, transfer
from .._admin.uses import carry_uses
from .._base.errors import KcacheError
from .._base.redact import Url
from .._config.settings import REDIS_URL, URL, Settings
from .._format.selection import Selection
from .._tiers.known_indexes import register
from .._tiers.tiers import Shelves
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

_OUTRANK_A_PROFILE = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")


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
    origin = open_shelves(here)
    open_target = partial(_open_with, endpoint_url=to_endpoint_url, profile=to_profile)
    target = open_target(replace(there, redis_url=None), changes=False)
    is_same_store = _place_of(target) == _place_of(origin)
    if is_same_store and there.namespace == here.namespace:
        raise KcacheError("that is the store itself. Name another, or give --to-namespace.")
    if to_redis_url:
        there = replace(there, redis_url=parsed("--to-redis-url", REDIS_URL.parse, to_redis_url))
    elif not is_same_store:
        there = replace(there, redis_url=None)
    source, target = origin.store, open_target(there, changes=not dry_run)
    if not dry_run:  # first, so that no entry arrives without its marks
        carry_uses(origin, target.store)
        if target.index:
            register(target.store.tier, target.index.tier)
            target.identity.announce()
    if with_purges and not dry_run:
        add_purges(target, purges_of(source))
    sources = ((source, stored) for stored in inventory(source, selection))
    results = transfer(sources, Destination(target.store, target.index, key), dry_run=dry_run)
    with Output(as_json) as output:
        counts = output.outcomes(results, "Copying", (COPIED, PRESENT))
    where = Url.parse(there.url)
    summary = f"{'Would copy' if dry_run else 'Copied'} {entries(counts[COPIED])} to {where}"
    output.finish({"outcomes": counts, "dry_run": dry_run}, summary + others(counts, COPIED))


def _place_of(shelves: Shelves) -> str:
    return shelves.identity.known or shelves.identity.spelling


def _open_with(
    settings: Settings, *, endpoint_url: str | None, profile: str | None, changes: bool
) -> Shelves:
    """A store takes its AWS settings from the environment when it connects, and keeps them."""
    before = dict(os.environ)
    if profile:
        for name in _OUTRANK_A_PROFILE:
            os.environ.pop(name, None)
        os.environ["AWS_PROFILE"] = profile
    if endpoint_url:
        os.environ["AWS_ENDPOINT_URL_S3"] = endpoint_url
    try:
        return open_shelves(settings, create=True, changes=changes)
    finally:
        os.environ.clear()
        os.environ.update(before)
