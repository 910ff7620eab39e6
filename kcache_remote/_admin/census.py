"""What gc knows of a namespace, in a temporary database, so that its memory stays flat."""

import re
import sqlite3
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from .._base.errors import EntryError
from .._format.key import Key, Kind
from .._stores.store import Listed
from .._tiers.last_use import mark_of
from .inventory import Stored

_DIGEST = re.compile(rb"(?<![0-9a-f])[0-9a-f]{64}(?![0-9a-f])")
_SCHEMA = """
PRAGMA journal_mode = OFF;
CREATE TABLE records (name PRIMARY KEY, key, mark, size, modified, created, purged) WITHOUT ROWID;
CREATE INDEX records_by_key ON records (key);
CREATE TABLE needs (key, sha, PRIMARY KEY (key, sha)) WITHOUT ROWID;
CREATE INDEX needs_by_sha ON needs (sha);
CREATE TABLE blobs (sha PRIMARY KEY, name, size, modified, counted DEFAULT 0) WITHOUT ROWID;
CREATE TABLE freed (sha PRIMARY KEY, modified) WITHOUT ROWID;
CREATE TABLE uses (mark PRIMARY KEY, time) WITHOUT ROWID;
CREATE TABLE ranking (key, last_used, size, purged);
"""


class Ranked(NamedTuple):
    """A key with all its variants. They go together, since use is known by key."""

    name: str
    last_used: float
    size: int
    """Without the blobs that a more recently used key needs too."""
    is_purged: bool

    @property
    def key(self) -> Key:
        kind, digest = self.name.split("/")
        return Key(Kind(kind), digest)


def sha_of(blob: Listed) -> str:
    return blob.name.rpartition("/")[2]


class Census:
    def __init__(self) -> None:
        self._db = sqlite3.connect("")
        self._db.executescript(_SCHEMA)

    def close(self) -> None:
        self._db.close()

    def add_blob(self, blob: Listed) -> None:
        row = (sha_of(blob), blob.name, blob.size, blob.modified)
        self._db.execute("REPLACE INTO blobs VALUES (?, ?, ?, ?, 0)", row)

    def add_record(self, stored: Stored) -> None:
        listed, record = stored.listed, stored.record
        key = f"{record.key.kind.name}/{record.key.digest}"
        place = (listed.name, key, mark_of(record.key.digest), listed.size, listed.modified)
        row = (*place, record.created, stored.is_purged)
        self._db.execute("REPLACE INTO records VALUES (?, ?, ?, ?, ?, ?, ?)", row)
        shas = [ref.sha256 for ref in record.blobs]
        if isinstance(stored.verdict, EntryError):
            # Other hosts may trust it. It is not parsed: whatever looks like a digest is spared.
            shas = [digest.decode() for digest in _DIGEST.findall(stored.data)]
        self._db.executemany("REPLACE INTO needs VALUES (?, ?)", ((key, sha) for sha in shas))

    def add_uses(self, uses: Iterable[tuple[str, int]]) -> None:
        self._db.executemany(
            "INSERT INTO uses VALUES (?, ?) "
            "ON CONFLICT (mark) DO UPDATE SET time = max(time, excluded.time)",
            uses,
        )

    def is_known(self, record: Listed) -> bool:
        """Whether the record is surely as it was when it was read."""
        return self._any(
            "records WHERE name = ? AND size = ? AND modified = ?",
            *(record.name, record.size, record.modified),
        )

    def is_needed(self, sha: str) -> bool:
        return self._any("needs WHERE sha = ?", sha)

    def was_freed(self, blob: Listed) -> bool:
        """Whether a removed record needed it, and nobody has written it since that record."""
        since = "freed WHERE sha = ? AND coalesce(modified >= ?, 1)"
        return self._any(since, sha_of(blob), blob.modified)

    def ranking(self) -> Iterator[Ranked]:
        """Every key, the most recently used first. `remove` may be called meanwhile."""
        self._db.execute(
            "INSERT INTO ranking "
            "SELECT key, max(max(created), coalesce(time, 0)) AS last_used, sum(size), min(purged) "
            "FROM records LEFT JOIN uses USING (mark) GROUP BY key ORDER BY 4, last_used DESC"
        )
        uncounted = "NOT counted AND sha IN (SELECT sha FROM needs WHERE key = ?)"
        for key, last_used, size, purged in self._db.execute("SELECT * FROM ranking"):
            total = self._db.execute(f"SELECT total(size) FROM blobs WHERE {uncounted}", (key,))
            size += int(total.fetchone()[0])
            self._db.execute(f"UPDATE blobs SET counted = 1 WHERE {uncounted}", (key,))
            yield Ranked(key, last_used, size, bool(purged))

    def remove(self, ranked: Ranked) -> list[Listed]:
        """Forget a key. Returns its records, the last slot first."""
        key = (ranked.name,)
        rows = self._db.execute("SELECT name, size FROM records WHERE key = ?", key).fetchall()
        self._db.execute(
            "INSERT INTO freed SELECT sha, modified FROM needs JOIN records USING (key) "
            "WHERE key = ? ON CONFLICT (sha) DO UPDATE "
            "SET modified = max(modified, excluded.modified)",
            key,
        )
        self._db.execute("DELETE FROM records WHERE key = ?", key)
        self._db.execute("DELETE FROM needs WHERE key = ?", key)
        records = (Listed(*row) for row in rows)
        return sorted(records, key=lambda each: (len(each.name), each.name), reverse=True)

    def uses(self) -> Iterator[tuple[str, int]]:
        """Those of the keys that remain."""
        return self._db.execute("SELECT * FROM uses WHERE mark IN (SELECT mark FROM records)")

    def written_before(self, time: float) -> Iterator[str]:
        """The names of what remains and is that old, blobs first."""
        for table in ("(SELECT * FROM blobs WHERE sha IN (SELECT sha FROM needs))", "records"):
            rows = self._db.execute(f"SELECT name FROM {table} WHERE modified < ?", (time,))
            yield from (name for (name,) in rows)

    def _any(self, source: str, *values: object) -> bool:
        return self._db.execute(f"SELECT 1 FROM {source}", values).fetchone() is not None
