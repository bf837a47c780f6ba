"""The SQLite file of entries, which evicts the least recently used to stay within its size."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from cachetools import FIFOCache

from infercache_backends import frame
from infercache_backends.disk.sqlite_file import PAGE_SIZE, FullError, SqliteFile
from infercache_backends.entry import Entry
from infercache_backends.erasure import Erasure, Progress
from infercache_backends.store import Occupancy

_VERSION = 1
# Frames have their own table, because updating any column of a row rewrites all of it.
_SCHEMA = """
CREATE TABLE entries (
    id INTEGER PRIMARY KEY, key BLOB NOT NULL UNIQUE, grp TEXT NOT NULL, generation BLOB NOT NULL,
    keep_until REAL NOT NULL, used REAL NOT NULL
);
CREATE INDEX by_use ON entries (used);
CREATE INDEX by_expiry ON entries (keep_until);
CREATE INDEX by_generation ON entries (grp, generation);
CREATE TABLE frames (id INTEGER PRIMARY KEY, frame BLOB NOT NULL);
CREATE TRIGGER drop_frame AFTER DELETE ON entries BEGIN DELETE FROM frames WHERE id = old.id; END
"""
_ROW_OVERHEAD = 512
_SPARE_PAGES = 16
_SWEEP_ROWS = 500
_MAX_TOUCHES = 10_000
_BYTES_PER_JOURNALLED_ROW = 8 * PAGE_SIZE
"""The journal space for changing one SQL row, which dirties a page of each table and index."""


class EntryFile:
    """Reads, writes and evicts entries. It blocks, and is for one thread only."""

    def __init__(self, path: Path, journal_size: int, is_recording: bool) -> None:
        self._pages = 0
        self._rows_at_once = max(1, min(256, journal_size // _BYTES_PER_JOURNALLED_ROW))
        self.file = SqliteFile(path, _VERSION, _SCHEMA, "", self._forget_count, is_recording)
        self.damaged = 0
        self._count: int | None = None
        self._evictions = 0
        self._touched: FIFOCache[bytes, float] = FIFOCache(_MAX_TOUCHES)

    def resize(self, size: int) -> None:
        """Sets the file's largest size, and shrinks it to that. Must be called before any use."""
        if size // PAGE_SIZE == self._pages:
            return
        self._pages = size // PAGE_SIZE
        # Entries carry checksums and can be made again, so they are not worth waiting on the disk.
        self.file.pragmas = f"PRAGMA synchronous=OFF; PRAGMA max_page_count={self._pages}"
        try:
            self._shrink()
        except FullError:  # even deleting takes room, in the journal
            if self.file.size() > size:
                self.file.discard()
            raise
        finally:
            self.file.close()  # the limit on pages cannot be set below the size of the file

    def _shrink(self) -> None:
        self.occupancy()
        self._make_room(0)
        self.file.shrink(self._pages * PAGE_SIZE, self._rows_at_once)

    def _forget_count(self) -> None:
        self._count = None

    def get_many(self, keys: Sequence[bytes], now: float) -> list[Entry | None]:
        query = "SELECT frame FROM entries JOIN frames USING (id) WHERE key = ?"
        with self.file.transaction() as database:
            rows = [database.execute(query, (key,)).fetchone() for key in keys]
        entries = []
        for key, row in zip(keys, rows, strict=True):
            entry = frame.decode(row[0], key) if row and isinstance(row[0], bytes) else None
            self.damaged += bool(row) and entry is None
            entries.append(entry if entry is not None and now < entry.keep_until else None)
            if entry is not None:
                self._touched[key] = now
        return entries

    def put_many(self, entries: Sequence[Entry], now: float) -> None:
        batch: list[Entry] = []
        size = 0
        for entry in entries:
            if batch and (len(batch) == self._rows_at_once or size > self._pages * PAGE_SIZE // 8):
                self._put(batch, size, now)
                batch, size = [], 0
            batch.append(entry)
            size += len(entry.body) + _ROW_OVERHEAD
        if batch:
            self._put(batch, size, now)

    def tidy(self, generations: Mapping[str, bytes], now: float) -> None:
        """Writes the pending times of use, and deletes a bounded number of dead entries."""
        self._record_uses()
        left = _SWEEP_ROWS
        conditions = [("keep_until <= ?", (now,))] + [
            (f"grp = ? AND generation {side} ?", (group, generation))
            for group, generation in generations.items()
            for side in "<>"
        ]
        for condition, values in conditions:
            while left > 0 and (dropped := self._drop(f"WHERE {condition}", values)):
                left -= dropped

    def erase_some(self, erasure: Erasure, after: int, progress: Progress) -> int:
        """Erases what the erasure covers among the next few entries after the id `after`.

        Returns the last id that was checked, or 0 if no entry is left.
        """
        query = "SELECT id, key, grp, generation FROM entries WHERE id > ? ORDER BY id LIMIT ?"
        with self.file.transaction() as database:
            rows = database.execute(query, (after, _SWEEP_ROWS)).fetchall()
        ids = ",".join(str(number) for number, *entry in rows if erasure.covers(*entry))
        while ids and (dropped := self._drop(f"WHERE id IN ({ids})", ())):
            progress.erased += dropped
        progress.checked += len(rows)
        return int(rows[-1][0]) if rows else 0

    def occupancy(self) -> Occupancy:
        with self.file.transaction() as database:
            if self._count is None:
                self._count = database.execute("SELECT count(*) FROM entries").fetchone()[0]
        used = self.file.bytes_in_use()
        return Occupancy(self._count or 0, used, self._pages * PAGE_SIZE, self._evictions)

    def _put(self, entries: list[Entry], size: int, now: float) -> None:
        """Replaces or inserts one batch of entries, after making room for `size` bytes."""
        if size > self._pages * PAGE_SIZE:
            raise FullError(f"{self.file.path}: the records leave no room for {size} bytes")
        # Pages are freed in transactions of their own: one that is reused at once is journalled.
        with self.file.transaction() as database:
            keys = [(entry.key,) for entry in entries]
            replaced = database.executemany("DELETE FROM entries WHERE key = ?", keys).rowcount
        self._adjust_count(-replaced)
        self._make_room(size + size // 100)
        try:
            self._insert(entries, now)
        except FullError:  # pages are seldom packed as tightly as was reckoned
            self._make_room(2 * size + _BYTES_PER_JOURNALLED_ROW)
            self._insert(entries, now)

    def _insert(self, entries: list[Entry], now: float) -> None:
        latest = {entry.key: entry for entry in entries}
        with self.file.transaction() as database:
            for entry in latest.values():
                row = entry.key, entry.group, entry.generation, entry.keep_until, now
                added = database.execute("INSERT INTO entries VALUES (NULL, ?, ?, ?, ?, ?)", row)
                framed = added.lastrowid, frame.encode(entry)
                database.execute("INSERT INTO frames VALUES (?, ?)", framed)
        self._adjust_count(len(latest))

    def _make_room(self, size: int) -> None:
        """Evicts the least recently used entries until `size` more bytes fit."""
        most = self._pages - size // PAGE_SIZE - _SPARE_PAGES
        while True:
            used = self.file.bytes_in_use() // PAGE_SIZE
            if used <= most:
                return
            self._record_uses()
            rows = (used - most) * (self._count or 0) // used + 1
            if not (dropped := self._drop("ORDER BY used", (), rows)):
                return
            self._evictions += dropped

    def _drop(self, which: str, values: Sequence[object], most: int = _SWEEP_ROWS) -> int:
        """Deletes at most `most` entries that the SQL clause `which` selects. Returns how many."""
        rows = f"SELECT id FROM entries {which} LIMIT {min(most, self._rows_at_once)}"
        with self.file.transaction() as database:
            dropped = database.execute(f"DELETE FROM entries WHERE id IN ({rows})", values).rowcount
        self._adjust_count(-dropped)
        return dropped

    def _record_uses(self) -> None:
        """Writes the times at which entries were last read, which lookups only note in memory."""
        touched = [(when, key) for key, when in self._touched.items()]
        self._touched.clear()
        for start in range(0, len(touched), self._rows_at_once):
            with self.file.transaction() as database:
                batch = touched[start : start + self._rows_at_once]
                database.executemany("UPDATE entries SET used = ? WHERE key = ?", batch)

    def _adjust_count(self, change: int) -> None:
        if self._count is not None:
            self._count += change
