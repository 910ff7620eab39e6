"""Checks that each tier can be reached with the right permissions, and that signatures hold."""

import itertools
import os
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from .._base.errors import EntryError, Fault, KcacheError, Refusal, SettingError, StoreError
from .._cache import Cache
from .._config.folders import is_writable
from .._config.settings import Settings
from .._events.journal import log, new_run
from .._format.entry import Entry
from .._format.key import Key, Kind, Policy
from .._format.record import MAX_RECORD_BYTES
from .._kit.finding import Finding, State
from .._stores.guarded import FOREGROUND
from .._stores.remedies import remedy_for
from .._tiers.index import Index
from .._tiers.tier import Role, Tier
from .._tiers.tiers import Tiers
from .trust import check_trust

_KIND = Kind("doctor", Policy.STATE)
_SAMPLED_RECORDS = 20
_READ_ONLY = (Fault.FORBIDDEN, Fault.READ_ONLY)
_ROLES = {Role.LOCAL: "local tier", Role.INDEX: "index", Role.STORE: "store"}


def check_stores(settings: Settings) -> Iterator[Finding]:
    """Yield a finding for each tier, then those for the signatures of a writer or a reader."""
    faults: list[StoreError] = []
    tiers = Tiers(settings, lambda store, fault: faults.append(fault))
    if isinstance(tiers.redis, Index):
        # A store has no id before its first writer, and that is no fault of the index.
        tiers.redis.pin(tiers.identity.find(FOREGROUND))
    for tier in tiers.nearest_first:
        yield (finding := _check_rights(tier, settings.writes or tier is tiers.local, faults))
    if settings.events_dir != settings.dir:
        yield Finding.note("runs", f"are kept in {settings.events_dir}, as KCACHE_DIR is read-only")
    elif not is_writable(settings.dir / "runs"):
        remedy = "Set KCACHE_DIR or TMPDIR to a folder that this user can write."
        yield Finding.fail("runs", f"cannot be kept, so this host has no statistics. {remedy}")
    if finding.state is State.FAIL:
        return
    if settings.writes:
        with suppress(SettingError):  # which the check of the settings shows
            yield check_trust(settings, _records_if_allowed(tiers.store))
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
        # A host hits without its local tier, and an image may bring one that is only to be read.
        is_harmless = tier.role is Role.LOCAL and action == "write" and fault.reason in _READ_ONLY
        detail = f"{where}: cannot {action} ({fault}). {remedy_for(tier.backend, fault)}"
        return Finding(State.NOTE if is_harmless else State.FAIL, role, detail)
    try:
        tier.backend.delete(name)
    except StoreError:
        return Finding.ok(role, f"{where}: can read and write, but not delete")
    return Finding.ok(role, f"{where}: can read, write and delete")


def _round_trip(settings: Settings) -> Finding:
    """Put an entry through one empty cache, and get it through another.

    Each host uses one key, so that a writer that cannot delete leaves no litter.
    """
    key = Key.of(_KIND, {"host": os.uname().nodename})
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


def _some_records(tier: Tier) -> list[bytes]:
    """The first few records of a listing, not verified. Raises `StoreError`.

    Those of round trips are left out: any host may have tried its key there.
    """
    store = tier.backend
    names = (each.name for each in store.list(tier.name("records/")))
    ours = tier.name(f"records/{_KIND.name}/")
    sampled = itertools.islice((n for n in names if not n.startswith(ours)), _SAMPLED_RECORDS)
    return [data for name in sampled if (data := store.get(name, MAX_RECORD_BYTES + 1))]


def _records_if_allowed(tier: Tier) -> Iterator[bytes]:
    """Yield `_some_records`, or none on a writer that may not list the store."""
    with suppress(StoreError):
        yield from _some_records(tier)


def _sample(tier: Tier) -> Finding:
    """Verify some of the store's records, since a reader cannot sign one of its own."""
    subject = "signed entries"
    try:
        records = _some_records(tier)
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
