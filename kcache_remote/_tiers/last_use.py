"""Reports of which keys were used, and when. They decide what `kcache gc` keeps, and no more.

    report = "kcache-use 1" LF *(time *(SP mark) LF)

A report is named after its keys, so a thousand hosts that run one program keep one report.
"""

import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace

from .._base.background import Background, ExitStep
from .._base.errors import Fault, StoreError
from .._base.forks import PerProcess
from .._format.key import Key
from .._stores.guarded import BACKGROUND, BEST_EFFORT, GuardedStore, Priority
from .tier import Tier
from .tiers import Tiers

FOLDER = "use/"
REDIS_PREFIX = "kcache-report:use:"
MAX_REPORT_BYTES = 4 << 20
MARKS_IN_A_REPORT = 20_000
_HEADER = b"kcache-use 1\n"
_LINE = re.compile(rb"^(\d{1,12})((?: [0-9a-f]{16})+)$", re.MULTILINE)
_REDIS_SECONDS = 30 * 24 * 3600
# The first report waits for a lull, so it is off a start's path and holds all of that start.
_LULL_SECONDS, _LATER_SECONDS = 2.0, 60.0
_EXIT_SECONDS = 1.0


def mark_of(digest: str) -> str:
    """The short form of a key's digest that reports hold."""
    return digest[:16]


def write_report(
    tier: Tier,
    marks_by_time: Mapping[int, Collection[str]],
    label: str = "",
    priority: Priority = BACKGROUND,
) -> str:
    """Store a report, in place of any with the same marks and `label`. Returns its name."""
    marks = label + " ".join(sorted(mark for marks in marks_by_time.values() for mark in marks))
    name = tier.name(FOLDER + hashlib.sha256(marks.encode()).hexdigest()[:32])
    tier.guarded.put(name, encode_report(marks_by_time), priority)
    return name


def is_report(data: bytes) -> bool:
    """Whether the bytes begin as a report does."""
    return data.startswith(_HEADER)


def encode_report(marks_by_time: Mapping[int, Collection[str]]) -> bytes:
    """Write marks, grouped by their Unix time of use, as a report."""
    lines = (f"{when} {' '.join(sorted(marks))}\n" for when, marks in marks_by_time.items())
    return _HEADER + "".join(lines).encode()


def parse_report(data: bytes) -> Iterator[tuple[str, int]]:
    """Yield each mark with its time. Any host may have written it, so bad lines are skipped."""
    for line in _LINE.finditer(data if is_report(data) else b""):
        for mark in line[2].split():
            yield mark.decode(), int(line[1])


def reports_in_redis(tiers: Tiers, store_id: str) -> Tier | None:
    """The part of Redis that holds a store's reports, or None without a Redis.

    Even hosts that only read may write there. Without the id, it goes by a digest of the URL.
    """
    if (redis := tiers.redis) is None:
        return None
    name = store_id or hashlib.sha256(tiers.store.backend.url.encode()).hexdigest()[:8]
    reports = redis.backend.under(
        f"{REDIS_PREFIX}{name if tiers.index else 'redis'}:", _REDIS_SECONDS
    )
    guarded = GuardedStore(reports, writable=True, on_fault=redis.on_fault, clock=redis.clock)
    return replace(tiers.store, guarded=guarded)


@dataclass
class _Unreported:
    """What one process has used since its last report."""

    marks: set[tuple[str, str]] = field(default_factory=set)
    """Each with its namespace."""
    is_starting: bool = True


class UseReporter:
    """Gathers a process's hits, and reports them in the background, one request a namespace."""

    def __init__(self, tiers: Tiers, background: Callable[[], Background]) -> None:
        self._tiers, self._background = tiers, background
        self._unreported = PerProcess(_Unreported)

    def note(self, namespace: str, key: Key) -> None:
        """Note that a key was used just now, if this host has anywhere to report it."""
        if self._tiers.redis or self._may_write_store(namespace):
            unreported, background = self._unreported(), self._background()
            unreported.marks.add((namespace, mark_of(key.digest)))
            seconds = _LULL_SECONDS if unreported.is_starting else _LATER_SECONDS
            background.schedule(self.send, seconds, postpone=unreported.is_starting)
            background.at_exit(ExitStep.REPORT_USE, self._send_at_exit)

    def send(self) -> None:
        """Report what was noted. What no tier takes is kept for another try."""
        unreported, by_namespace = self._unreported(), defaultdict(set)
        unreported.is_starting = False
        for namespace, mark in unreported.marks.copy():
            by_namespace[namespace].add(mark)
        for namespace, marks in by_namespace.items():
            if self._write(namespace, marks):
                unreported.marks -= {(namespace, mark) for mark in marks}
            else:
                self._background().schedule(self.send, _LATER_SECONDS)

    def _send_at_exit(self) -> None:
        if self._unreported().marks:
            self._background().run_within(self.send, _EXIT_SECONDS)

    def _may_write_store(self, namespace: str) -> bool:
        return self._tiers.store.guarded.writable and self._tiers.store.namespace == namespace

    def _write(self, namespace: str, marks: set[str]) -> bool:
        """Write one report to Redis or else, on a writer, to the store. False if neither did."""
        tiers, places = self._tiers, []
        if tiers.redis and not tiers.redis.reads.fault:
            places.append(reports_in_redis(tiers, tiers.identity.known))
        if tiers.store.guarded is not tiers.redis and self._may_write_store(namespace):
            places.append(None if tiers.store.guarded.reads.fault else tiers.store)
        failure = None
        for tier in filter(None, places):
            try:
                report = {int(tiers.clock.now()): marks}
                write_report(tier.within(namespace), report, priority=BEST_EFFORT)
                return True
            except StoreError as fault:
                failure = tier, fault
        if failure and failure[1].reason is Fault.FULL:  # gc will lack these, so it is worth a word
            failure[0].guarded.on_fault(failure[0].backend, failure[1])
        return False
