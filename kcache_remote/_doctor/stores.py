"""Checks that each tier can be reached with the right permissions, and that signatures hold."""

import itertools
import os
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from .._base.errors import EntryError, KcacheError, Refusal, StoreError
from .._cache import Cache
from .._config.settings import Settings
from .._events.journal import log, new_run
from .._format.entry import Entry
from .._format.key import Key, Kind, Policy
from .._format.record import MAX_RECORD_BYTES
from .._kit.finding import Finding, State
from .._stores.guarded import FOREGROUND
from .._tiers.tier import Role, Tier
from .._tiers.tiers import Tiers

_SAMPLED_RECORDS = 20
_ROLES = {Role.LOCAL: "local tier", Role.INDEX: "index", Role.STORE: "store"}


def check_stores(settings: Settings) -> Iterator[Finding]:
    """Yield a finding for each tier, then one for a signed round trip or a sample of records."""
    faults: list[StoreError] = []
    tiers = Tiers(settings, lambda store, fault: faults.append(fault))
    for tier in tiers.nearest_first:
        yield (finding := _check_rights(tier, settings.writes or tier is tiers.local, faults))
    if finding.state is not State.FAIL:
        yield _round_trip(settings) if settings.writes else _sample(tiers.store)


def _check_rights(tier: Tier, writes: bool, faults: list[StoreError]) -> Finding:
    """Try to read in a tier and, if this host `writes`, to write and delete."""
    role, where, name = _ROLES[tier.role], tier.backend.address, tier.name(".kcache-doctor")
    faults.clear()
    action = "read"
    try:
        tier.guarded.get(name, 1, FOREGROUND)
        for fault in faults:
            raise fault
        if not writes:
            return Finding.ok(role, f"{where}: can read (writing is not tried on a reader)")
        action = "write"
        tier.guarded.put(name, b"written by kcache doctor", FOREGROUND)
    except StoreError as fault:
        return Finding.fail(role, f"{where}: cannot {action} ({fault}). {fault.remedy}")
    try:
        tier.backend.delete(name)
    except StoreError:
        return Finding.ok(role, f"{where}: can read and write, but not delete")
    return Finding.ok(role, f"{where}: can read, write and delete")


def _round_trip(settings: Settings) -> Finding:
    """Put an entry through one empty cache, and get it through another.

    Each host uses one key, so that a writer that cannot delete leaves no litter.
    """
    key = Key.of(Kind("doctor", Policy.STATE), {"host": os.uname().nodename})
    sent = Entry({"noise": os.urandom(1024)})
    log.disabled = True
    try:
        with tempfile.TemporaryDirectory() as scratch:
            writer, reader = (
                Cache(replace(settings, dir=Path(scratch, name), strict=True), new_run())
                for name in ("writer", "reader")
            )
            writer.put(key, sent)
            received = reader.get(key)
            reader.flush()
    except KcacheError as error:
        return Finding.fail("signed round trip", str(error).partition(" (Raised")[0])
    finally:
        log.disabled = False
    if received != sent:
        return Finding.fail(
            "signed round trip",
            "what was written did not come back. "
            "Check that the store keeps what it is given, and this host's clock.",
        )
    return Finding.ok("signed round trip", "an entry was signed, stored, fetched and verified")


def _sample(tier: Tier) -> Finding:
    """Verify some of the store's records, since a reader cannot sign one of its own."""
    store, subject = tier.backend, "signed entries"
    try:
        names = [
            each.name
            for each in itertools.islice(store.list(tier.name("records/")), _SAMPLED_RECORDS)
        ]
        records = [data for name in names if (data := store.get(name, MAX_RECORD_BYTES + 1))]
    except StoreError as fault:
        return Finding.note(subject, f"not checked, since listing failed ({fault})")
    if not records:
        return Finding.note(subject, "none yet. Run a writer, or check KCACHE_NAMESPACE.")
    refusals = []
    for data in records:
        try:
            tier.trusted.verify(data)
        except EntryError as refusal:
            refusals.append(refusal)
    detail = f"{len(records) - len(refusals)} of {len(records)} sampled records verify"
    if not refusals:
        return Finding.ok(subject, detail)
    worst = next((r for r in refusals if r.reason is Refusal.UNKNOWN_SIGNER), refusals[0])
    state = State.FAIL if len(refusals) == len(records) else State.NOTE
    return Finding(state, subject, f"{detail} ({worst}). {worst.remedy}")
