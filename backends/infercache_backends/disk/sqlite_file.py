"""One SQLite file with a format version, which is made anew if it turns out to be corrupt."""

import contextlib
import sqlite3
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from infercache_backends.store import StoreError

PAGE_SIZE = 4096
# Our statements are fixed, so one that is refused has met a damaged schema or index.
_CORRUPT = (
    sqlite3.SQLITE_CORRUPT,
    sqlite3.SQLITE_NOTADB,
    sqlite3.SQLITE_ERROR,
    sqlite3.SQLITE_CONSTRAINT,
)
_HIGHEST_PLAUSIBLE_VERSION = 255


class CorruptError(StoreError):
    """The file was unreadable, and has been replaced by an empty one."""


class FullError(StoreError):
    """The file has reached its limit, or the disk is full."""


@dataclass
class SqliteFile:
    """Runs transactions on the file, and raises failures as StoreErrors. For one thread only."""

    path: Path
    _version: int
    _schema: str
    pragmas: str
    """Run on each new connection."""
    _on_discard: Callable[[], None] = lambda: None
    _database: sqlite3.Connection | None = None
    _inode: int = 0

    @contextlib.contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            database = self._database or self._connect()
            with database:
                yield database
        except (sqlite3.Error, UnicodeDecodeError) as error:  # the latter quotes a damaged schema
            code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT)
            if code & 0xFF in _CORRUPT or code == sqlite3.SQLITE_READONLY_DBMOVED:
                self.discard()
                raise CorruptError(f"{self.path} was corrupt ({error}), and was emptied") from None
            # A quota or a limit on file size shows as a failed write.
            is_full = code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE)
            raise (FullError if is_full else StoreError)(f"{self.path}: {error}") from None

    def bytes_in_use(self) -> int:
        query = "SELECT page_count - freelist_count FROM pragma_page_count, pragma_freelist_count"
        with self.transaction() as database:
            pages: int = database.execute(query).fetchone()[0]
        return pages * PAGE_SIZE

    def shrink(self, size: int, pages_at_once: int) -> None:
        """Gives free pages back, a few at a time because those that move are journalled."""
        while self.size() > size:
            with self.transaction() as database:
                if not database.execute("PRAGMA freelist_count").fetchone()[0]:
                    break
                database.executescript(f"PRAGMA incremental_vacuum({pages_at_once})")

    def rewrite(self) -> None:
        """Puts a copy of its rows in its place, as what was deleted lingers in its pages."""
        self.drop_half_made_copy()
        try:
            with self.transaction() as database:
                database.execute("VACUUM INTO ?", (str(self._copy),))
            self.close()
            self._copy.replace(self.path)
        except OSError as error:
            raise StoreError(f"{self.path}: {error}") from None
        finally:
            self.drop_half_made_copy()

    def drop_half_made_copy(self) -> None:
        for path in (self._copy, self._copy.with_name(f"{self._copy.name}-journal")):
            with contextlib.suppress(OSError):
                path.unlink()

    @property
    def _copy(self) -> Path:
        return self.path.with_name(f"{self.path.name}.new")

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
        self._on_discard()

    def close_if_deleted(self) -> bool:
        """Whether it was. The next transaction then makes it anew."""
        if self._database is None or self._inode == self._inode_now():
            return False
        self.close()
        self._on_discard()
        return True

    def _inode_now(self) -> int:
        try:
            return self.path.stat().st_ino
        except OSError:
            return -1

    def close(self) -> None:
        if self._database is not None:
            self._database.close()
            self._database = None

    def _connect(self) -> sqlite3.Connection:
        self.drop_half_made_copy()
        database = sqlite3.connect(self.path)
        try:
            (version,) = database.execute("PRAGMA user_version").fetchone()
            if not 0 <= version <= _HIGHEST_PLAUSIBLE_VERSION:
                raise sqlite3.DatabaseError(f"format {version}")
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
                f"PRAGMA journal_mode=TRUNCATE; PRAGMA secure_delete=OFF; {self.pragmas}"
            )
        except BaseException:
            database.close()
            raise
        self._database, self._inode = database, self._inode_now()
        return database
