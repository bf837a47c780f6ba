"""One SQLite file with a format version, which is made anew if it turns out to be corrupt."""

import contextlib
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from infercache_backends.store import StoreError

PAGE_SIZE = 4096
_CORRUPT = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


class CorruptError(StoreError):
    """The file was unreadable, and has been replaced by an empty one."""


class FullError(StoreError):
    """The file has reached its limit, or the disk is full."""


class SqliteFile:
    """It belongs to one thread."""

    def __init__(self, path: Path, version: int, schema: str, pragmas: str) -> None:
        self.path = path
        self._version = version
        self._schema = schema
        self._pragmas = pragmas
        self._database: sqlite3.Connection | None = None

    @contextlib.contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            database = self._database or self._connect()
            with database:
                yield database
        except sqlite3.Error as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            if code in _CORRUPT or "no such" in str(error):
                self.discard()
                raise CorruptError(f"{self.path} was corrupt ({error}), and was emptied") from None
            kind = FullError if code == sqlite3.SQLITE_FULL else StoreError
            raise kind(f"{self.path}: {error}") from None

    def size(self) -> int:
        try:
            return self.path.stat().st_size
        except OSError:
            return 0

    def discard(self) -> None:
        self.close()
        for path in (self.path, self.path.with_name(f"{self.path.name}-journal")):
            with contextlib.suppress(OSError):
                path.unlink()

    def close(self) -> None:
        if self._database is not None:
            self._database.close()
            self._database = None

    def _connect(self) -> sqlite3.Connection:
        database = sqlite3.connect(self.path)
        try:
            (version,) = database.execute("PRAGMA user_version").fetchone()
            if version > self._version:
                raise StoreError(
                    f"{self.path} has format {version}, from a later infercache than this one; "
                    "upgrade, or use another folder"
                )
            if not version:
                database.executescript(
                    f"PRAGMA page_size={PAGE_SIZE}; PRAGMA auto_vacuum=INCREMENTAL; "
                    f"BEGIN; {self._schema}; PRAGMA user_version={self._version}; COMMIT"
                )
            # A write-ahead log would hold a second copy of each entry, outside the budget.
            database.executescript(
                f"PRAGMA journal_mode=TRUNCATE; PRAGMA secure_delete=OFF; {self._pragmas}"
            )
        except BaseException:
            database.close()
            raise
        self._database = database
        return database
