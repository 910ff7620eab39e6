"""`kcache resign`: signs an old key's entries with a new one."""

from .._admin import resign as resigning
from .._admin.inventory import open_tiers
from .._base.errors import KcacheError, Refusal
from .._format.selection import Selection
from ._options import AsJson, DryRun, read_settings, signing_key, with_filters
from ._output import Output, entries, others


@with_filters
def resign(selection: Selection, dry_run: DryRun = False, as_json: AsJson = False) -> None:
    """Sign the entries of an old key (--signer) with KCACHE_SIGNING_KEY.

    Every host must trust the new key first. Do not do this for a key that leaked: purge instead.
    """
    if not selection.signers:
        raise KcacheError("name the key that is being retired: --signer OLD.pub")
    settings = read_settings()
    key = signing_key(settings, "resign")
    results = resigning.resign(
        open_tiers(settings, changes=not dry_run), selection, key, dry_run=dry_run
    )
    with Output(as_json) as output:
        counts = output.outcomes(results, "Signing", ("signed", "unchanged", "unknown-signer"))
    summary = f"{'Would sign' if dry_run else 'Signed'} {entries(counts['signed'])}"
    summary += f" with {key.public.fingerprint}{others(counts, 'signed')}"
    output.finish({"outcomes": counts, "dry_run": dry_run}, summary)
    if counts[Refusal.UNKNOWN_SIGNER]:
        raise KcacheError(
            "only trusted entries are signed. Put the old key in KCACHE_TRUSTED_KEYS."
        )
