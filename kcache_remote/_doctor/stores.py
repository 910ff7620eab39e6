import itertools
import os
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

from .._base.errors import EntryError, KcacheError, Refusal, StoreError
from .._cache import Cache
from .._config.settings import Settings
from .._events.journal import log, new_run
from .._format.entry import Entry
from .._format.key import Key, Kind, Policy
from .._format.record import MAX_RECORD_BYTES, verify
from .._stores.guarded import Tier
from .._stores.store import Store
from .._tiers.tiers import Shelves
from .finding import Finding, State

_SAMPLED_RECORDS = 20


def check_stores(settings: Settings) -> Iterator[Finding]:
    faults: list[StoreError] = []
    shelves = Shelves.open(settings, lambda store, fault: faults.append(fault)).hurried()
    folder = quote(settings.namespace, safe="")
    findings = []
    for shelf, role in (
        (shelves.local, "local tier"),
        (shelves.index, "index"),
        (shelves.store, "store"),
    ):
        if shelf:
            writes = settings.writes or shelf is shelves.local
            name = f"{folder}/.kcache-doctor"
            findings.append(_check_rights(role, shelf.tier, name, writes, faults))
            yield findings[-1]
    if findings[-1].state is State.FAIL:
        return
    yield (
        _round_trip(settings)
        if settings.writes
        else _sample(shelves.store.tier.store, folder, settings)
    )


def _check_rights(
    role: str, tier: Tier, name: str, writes: bool, faults: list[StoreError]
) -> Finding:
    where = tier.store.address
    faults.clear()
    action = "read"
    try:
        tier.get(name, 1)
        for fault in faults:
            raise fault
        if not writes:
            return Finding(State.OK, role, f"{where}: can read (writing is not tried on a reader)")
        action = "write"
        tier.put(name, b"written by kcache doctor")
    except StoreError as fault:
        return Finding(State.FAIL, role, f"{where}: cannot {action} ({fault}). {fault.mend}")
    try:
        tier.store.delete(name)
    except StoreError:
        return Finding(State.OK, role, f"{where}: can read and write, but not delete")
    return Finding(State.OK, role, f"{where}: can read, write and delete")


def _round_trip(settings: Settings) -> Finding:
    """Under one key for each host, so that a writer that cannot delete leaves no litter."""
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
        return Finding(State.FAIL, "signed round trip", str(error).partition(" (Raised")[0])
    finally:
        log.disabled = False
    if received != sent:
        return Finding(
            State.FAIL,
            "signed round trip",
            "what was written did not come back. "
            "Check that the store keeps what it is given, and this host's clock.",
        )
    return Finding(
        State.OK, "signed round trip", "an entry was signed, stored, fetched and verified"
    )


def _sample(store: Store, folder: str, settings: Settings) -> Finding:
    """A reader cannot sign, so it verifies what the fleet's writers have signed."""
    subject = "signed entries"
    try:
        names = [
            each.name
            for each in itertools.islice(store.list(f"{folder}/records/"), _SAMPLED_RECORDS)
        ]
        records = [data for name in names if (data := store.get(name, MAX_RECORD_BYTES + 1))]
    except StoreError as fault:
        return Finding(State.NOTE, subject, f"not checked, since listing failed ({fault})")
    if not records:
        return Finding(State.NOTE, subject, "none yet. Run a writer, or check KCACHE_NAMESPACE.")
    refusals = []
    for data in records:
        try:
            verify(data, settings.trusted_keys)
        except EntryError as refusal:
            refusals.append(refusal)
    detail = f"{len(records) - len(refusals)} of {len(records)} sampled records verify"
    if not refusals:
        return Finding(State.OK, subject, detail)
    worst = next((r for r in refusals if r.reason is Refusal.UNKNOWN_SIGNER), refusals[0])
    state = State.FAIL if len(refusals) == len(records) else State.NOTE
    return Finding(state, subject, f"{detail} ({worst}). {worst.mend}")
