"""`kcache import`: adds a bundle's entries to the store or the local tier."""

import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer
from rich.filesize import decimal

from .._admin.bundle import Bundle
from .._admin.inventory import fail, inventory, open_tiers
from .._admin.transfer import COPIED, PRESENT, Destination, transfer
from .._base.errors import KcacheError
from .._base.redact import Url
from .._config.settings import Settings
from .._stores.local import TRIM_TO
from .._tiers.tiers import Tiers
from ._options import AsJson, DryRun, ToNamespace, in_namespace, read_settings, signing_key
from ._output import Output, entries, others


def import_(
    path: Annotated[Path, typer.Argument(help="A bundle that `kcache export` wrote.")],
    local: Annotated[
        bool, typer.Option("--local", help="Into this host's local tier, not the store.")
    ] = False,
    to_namespace: ToNamespace = None,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Add a bundle's entries to the store. All are checked before any is written.

    Without KCACHE_URL they go to the folder store that `kcache run` uses.
    """
    settings = in_namespace(read_settings(new_store=True), to_namespace)
    key = None if to_namespace is None else signing_key(settings, "--to-namespace")
    bundle = Bundle(path.expanduser(), settings.trusted_keys)
    counts: Counter[str] = Counter()
    with Output(as_json) as output:
        size = sum(stored.size for stored in output.track(bundle.check(), "Checking"))
        if local and size > settings.dir_size * TRIM_TO:
            raise KcacheError(
                f"nothing was imported from {path}: the local tier would drop some of its "
                f"{decimal(size)}. Raise KCACHE_DIR_SIZE."
            )
        for source in bundle.tiers:
            namespace = settings.namespace if key else source.namespace
            there, changes = replace(settings, namespace=namespace), not (dry_run or local)
            tiers = Tiers(there, fail) if local else open_tiers(there, create=True, changes=changes)
            if changes:
                tiers.register_index()
            to = Destination(tiers.store, tiers.index, key)
            if local:
                to = Destination(tiers.local, None, key, counts_use=False)
            results = transfer(((source, s) for s in inventory(source)), to, dry_run=dry_run)
            counts += output.outcomes(results, "Importing", (COPIED, PRESENT))
            _warn_if_unread(namespace, settings)
    where = "the local tier" if local else Url.parse(settings.url)
    summary = f"{'Would import' if dry_run else 'Imported'} {entries(counts[COPIED])} into {where}"
    output.finish({"outcomes": counts, "dry_run": dry_run}, summary + others(counts, COPIED))


def _warn_if_unread(namespace: str, settings: Settings) -> None:
    """Warn if this host does not read the namespace that entries were imported into."""
    if namespace not in (settings.namespace, *settings.read_namespaces):
        print(
            f"kcache: this host does not read the bundle's namespace, {namespace}. "
            "Add it to KCACHE_READ_NAMESPACES, or import with --to-namespace.",
            file=sys.stderr,
        )
