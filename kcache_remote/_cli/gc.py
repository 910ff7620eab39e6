"""`kcache gc`: removes the entries that were used longest ago."""

import sys
import time
from collections import Counter
from dataclasses import asdict, replace
from typing import Annotated

import typer
from rich.filesize import decimal

from .._admin.gc import Collector, Limits, Totals
from .._admin.inventory import namespaces_in, open_tiers
from .._config.values import parse_size
from .._views.text import counted
from ._options import AsJson, DryRun, age, parsed, read_settings
from ._output import Output, date

_ROW = "{:12}  {:16}  {:>9}  {:16}  {:8}  {}"
_HEADING = _ROW.format("KEY", "KIND", "SIZE", "LAST USED (UTC)", "WHY", "NAMESPACE")
_NO_REDIS = (
    "KCACHE_REDIS_URL is not set, so only the use by writers without an index counted. "
    "If hosts use an index, set it for gc too."
)
_INDEX_LOST = "the index has no reports from before {} UTC, so every entry counts as used then."
_VERSIONED = (
    "the bucket keeps versions, so this frees no space until its lifecycle rule removes them. "
    "Give it one that expires noncurrent versions and delete markers."
)
_NO_REPORTS = "no host has reported use, so each entry's age counted from its writing."


def gc(
    unused_for: Annotated[
        str, typer.Option(metavar="AGE", help="Remove what nobody has used for this long.")
    ] = "30d",
    max_size: Annotated[
        str | None, typer.Option(metavar="SIZE", help="A bound for each namespace, such as 500GB.")
    ] = None,
    all_namespaces: Annotated[
        bool, typer.Option("--all-namespaces", help="Not only KCACHE_NAMESPACE.")
    ] = False,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Remove the entries that were used longest ago, and blobs that no entry needs.

    It is safe beside running hosts. Run it daily: it also renews what it keeps, so that a bucket's
    expiry rule spares that.
    """
    limits = Limits(
        age("--unused-for", unused_for),
        None if max_size is None else parsed("--max-size", parse_size, max_size),
    )
    settings, totals = read_settings(), Counter(asdict(Totals()))
    store = open_tiers(settings).store.backend
    notes: set[str] = set()
    with Output(as_json) as output:
        for namespace in namespaces_in(store) if all_namespaces else [settings.namespace]:
            tiers = open_tiers(replace(settings, namespace=namespace), changes=not dry_run)
            collector = Collector(tiers, limits, dry_run, time.time(), track=output.track)
            for ranked, reason in collector.run():
                key, size, used = ranked.key, ranked.size, ranked.last_used
                fields = {"key": key.digest, "kind": key.kind.name, "namespace": namespace}
                cells = key.digest[:12], key.kind.name, decimal(size), date(used), reason, namespace
                fields_in_full = fields | {"bytes": size, "last_used": used, "reason": reason}
                output.item(fields_in_full, _ROW.format(*cells), _HEADING)
            totals.update(asdict(collector.tally))
            if collector.unknown_until > collector.now - limits.unused_seconds:
                notes.add(_INDEX_LOST.format(date(collector.unknown_until)))
            if tiers.store.backend.keeps_deleted:
                notes.add(_VERSIONED)
    output.finish({**totals, "dry_run": dry_run}, _summary(Totals(**totals), dry_run))
    for note in sorted(notes):
        print(f"kcache: {note}", file=sys.stderr)
    if not totals["removed_keys"]:
        return
    if settings.redis_server is None:
        print(f"kcache: {_NO_REDIS}", file=sys.stderr)
    elif not totals["use_reports"]:
        print(f"kcache: {_NO_REPORTS}", file=sys.stderr)


def _summary(totals: Totals, dry_run: bool) -> str:
    """The closing line: what gc removed, kept and renewed, or would in a dry run."""
    remove, keep, renew = ("Removed", "Kept", "renewed")
    if dry_run:
        remove, keep, renew = ("Would remove", "Would keep", "renew")
    return (
        f"{remove} {counted(totals.removed_keys, 'key')} "
        f"and {counted(totals.removed_blobs, 'blob')} ({decimal(totals.freed_bytes)}). "
        f"{keep} {counted(totals.kept_keys, 'key')} "
        f"({decimal(totals.kept_bytes)}), and {renew} {counted(totals.renewed, 'object')}."
    )
