"""A namespace's records, blobs and uses, in a temporary database so that gc's memory stays flat."""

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
    """A key in gc's ranking. Its variants are kept or removed together, as use is known by key."""

    name: str
    last_used: float
    size: int
    """The bytes of its records and blobs, without the blobs that a more recent key needs too."""
    is_purged: bool

    @property
    def key(self) -> Key:
        """The `Key` that `name`, which is KIND/DIGEST, stands for."""
        kind, digest = self.name.split("/")
        return Key(Kind(kind), digest)


def sha_of(blob: Listed) -> str:
    """The digest in a blob's name."""
    return blob.name.rpartition("/")[2]


class Census:
    """Tells gc when each key was last used, and which blobs the remaining records need."""

    def __init__(self) -> None:
        self._db = sqlite3.connect("")
        self._db.executescript(_SCHEMA)

    def close(self) -> None:
        """Discard the database."""
        self._db.close()

    def add_blob(self, blob: Listed) -> None:
        """Note a blob's size and date."""
        row = (sha_of(blob), blob.name, blob.size, blob.modified)
        self._db.execute("REPLACE INTO blobs VALUES (?, ?, ?, ?, 0)", row)

    def add_record(self, stored: Stored) -> None:
        """Note a record, and the blobs that it needs."""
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
        """Note marks with their times of use, and keep the latest time of each."""
        self._db.executemany(
            "INSERT INTO uses VALUES (?, ?) "
            "ON CONFLICT (mark) DO UPDATE SET time = max(time, excluded.time)",
            uses,
        )

    def is_known(self, record: Listed) -> bool:
        """Whether a listed record was read already, and surely has not changed since."""
        return self._has_row(
            "records WHERE name = ? AND size = ? AND modified = ?",
            *(record.name, record.size, record.modified),
        )

    def is_needed(self, sha: str) -> bool:
        """Whether a remaining record needs the blob with this digest."""
        return self._has_row("needs WHERE sha = ?", sha)

    def was_freed(self, blob: Listed) -> bool:
        """Whether a removed record needed the blob, and nobody has written it since that record."""
        since = "freed WHERE sha = ? AND coalesce(modified >= ?, 1)"
        return self._has_row(since, sha_of(blob), blob.modified)

    def ranking(self) -> Iterator[Ranked]:
        """Yield every key, the most recently used first, and purged ones last.

        `remove` may be called meanwhile.
        """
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
        """Forget a key, and note its blobs as freed. Returns its records, the last slot first."""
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
        """The mark and last time of use of each remaining key whose use was reported."""
        return self._db.execute("SELECT * FROM uses WHERE mark IN (SELECT mark FROM records)")

    def written_before(self, time: float) -> Iterator[str]:
        """Yield the names of the needed blobs, then of the records, last written before `time`."""
        for table in ("(SELECT * FROM blobs WHERE sha IN (SELECT sha FROM needs))", "records"):
            rows = self._db.execute(f"SELECT name FROM {table} WHERE modified < ?", (time,))
            yield from (name for (name,) in rows)

    def _has_row(self, source: str, *values: object) -> bool:
        return self._db.execute(f"SELECT 1 FROM {source}", values).fetchone() is not None
