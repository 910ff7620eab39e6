"""Reports of which keys were used, and when. They decide what `kcache gc` keeps, and no more.

    report = "kcache-use 1" LF *(time *(SP mark) LF)

A report is named after its keys, so a thousand hosts that run one program keep one report.
"""

import hashlib
import multiprocessing.util
import re
import threading
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

from .._base.errors import Fault, StoreError
from .._base.forks import PerProcess
from .._format.key import Key
from .._stores.guarded import Tier
from .._stores.redis import RedisStore
from .identity import Identity
from .tier import Shelf

FOLDER = "use/"
REDIS_PREFIX = "kcache-report:use:"
MAX_REPORT_BYTES = 4 << 20
MARKS_IN_A_REPORT = 20_000
_HEADER = b"kcache-use 1\n"
_LINE = re.compile(rb"^(\d{1,12})((?: [0-9a-f]{16})+)$", re.MULTILINE)
_REDIS_SECONDS = 30 * 24 * 3600
# Late enough to be off a start's path and to hold all of it, and not left for a kill to lose.
_LULL_SECONDS, _SEND_AFTER_SECONDS = 2.0, 60.0
_EXIT_SECONDS = 1.0


def mark_of(digest: str) -> str:
    return digest[:16]


def write_report(
    shelf: Shelf, marks_by_time: Mapping[int, Collection[str]], label: str = ""
) -> str:
    """Returns its name. It replaces the report with the same marks and `label`."""
    marks = label + " ".join(sorted(mark for marks in marks_by_time.values() for mark in marks))
    name = shelf.name(FOLDER + hashlib.sha256(marks.encode()).hexdigest()[:32])
    shelf.tier.put(name, encode_report(marks_by_time))
    return name


def is_report(data: bytes) -> bool:
    return data.startswith(_HEADER)


def encode_report(marks_by_time: Mapping[int, Collection[str]]) -> bytes:
    lines = (f"{when} {' '.join(sorted(marks))}\n" for when, marks in marks_by_time.items())
    return _HEADER + "".join(lines).encode()


def parse_report(data: bytes) -> Iterator[tuple[str, int]]:
    """Each mark with its time. Any host may have written it, so what is not valid is skipped."""
    for line in _LINE.finditer(data if is_report(data) else b""):
        for mark in line[2].split():
            yield mark.decode(), int(line[1])


def reports_in_redis(store: Shelf, index: Shelf | None, store_id: str) -> Shelf | None:
    """Where even hosts that only read may write. Those that may not go on without a word.

    Hosts that do not know the store's id file them under a digest of its URL, as 0.1.0 did.
    """
    server = (index or store).tier.store
    if not isinstance(server, RedisStore):
        return None
    name = store_id or hashlib.sha256(store.tier.store.url.encode()).hexdigest()[:8]
    reports = RedisStore(server.url, f"{REDIS_PREFIX}{name if index else 'redis'}:", _REDIS_SECONDS)
    reports.is_batch = server.is_batch
    return replace(store, tier=Tier(reports, True, store.tier.report))


class Uses:
    """Gathers a process's hits, and reports them in one request from a thread of its own."""

    def __init__(self, store: Shelf, index: Shelf | None, identity: Identity) -> None:
        self._store, self._index, self._identity = store, index, identity
        self._nearest = (index or store).tier
        self._unsent = PerProcess(self._start)

    def note(self, namespace: str, key: Key) -> None:
        if isinstance(self._nearest.store, RedisStore) or self._may_write(namespace):
            self._unsent().add((namespace, mark_of(key.digest)))

    def send(self) -> None:
        self._send(self._unsent())

    def _start(self) -> set[tuple[str, str]]:
        unsent: set[tuple[str, str]] = set()
        ending = threading.Event()

        def send_until_exit() -> None:
            count = 0
            while count != (count := len(unsent)) or not count:
                if ending.wait(_LULL_SECONDS):
                    break
            self._send(unsent)
            while not ending.wait(_SEND_AFTER_SECONDS):
                self._send(unsent)
            self._send(unsent)

        def finish() -> None:
            ending.set()
            thread.join(_EXIT_SECONDS)

        thread = threading.Thread(target=send_until_exit, name="kcache-use", daemon=True)
        with suppress(RuntimeError):  # no new threads while the interpreter exits
            thread.start()
            multiprocessing.util.Finalize(None, finish, exitpriority=1)
        return unsent

    def _may_write(self, namespace: str) -> bool:
        return self._store.tier.writable and self._store.namespace == namespace

    def _send(self, unsent: set[tuple[str, str]]) -> None:
        """To Redis, or else, from a writer, to the store."""
        marks: dict[str, set[str]] = defaultdict(set)
        for namespace, mark in unsent.copy():
            marks[namespace].add(mark)
        redis = marks and reports_in_redis(self._store, self._index, self._identity.known)
        for namespace, used in marks.items():
            places = [redis] if redis and not self._nearest.reads.fault else []
            if self._may_write(namespace) and not self._store.tier.reads.fault:
                places += [self._store] if self._index or not redis else []
            for shelf in places:
                quiet = replace(shelf, tier=shelf.tier.apart()).within(namespace)
                try:
                    write_report(quiet, {int(time.time()): used})
                except StoreError as fault:
                    if fault.reason is Fault.FULL and shelf is places[-1]:  # gc will lack these
                        shelf.tier.report(shelf.tier.store, fault)
                else:
                    unsent -= {(namespace, mark) for mark in used}
                    break
