"""Wraps one SQLite file with a format version.

A corrupt file is replaced by an empty one, unless it is a recording.
"""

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


class DamagedError(StoreError):
    """A file of a recording is unreadable, and has been left as it is."""


class FullError(StoreError):
    """The file has reached its limit, or the disk is full."""


def damage_error(path: Path, damage: str) -> DamagedError:
    return DamagedError(
        f"the recording is damaged: {path}: {damage}. It was left as it is; "
        "restore the folder from a copy, or record it again"
    )


def is_corruption(error: sqlite3.Error | UnicodeDecodeError) -> bool:
    """Whether the error shows a damaged file. A UnicodeDecodeError quotes a damaged schema."""
    code: int = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT)
    return code & 0xFF in _CORRUPT or code == sqlite3.SQLITE_READONLY_DBMOVED


@dataclass
class SqliteFile:
    """Runs transactions on the file, and raises failures as StoreErrors. For one thread only."""

    path: Path
    _version: int
    _schema: str
    pragmas: str
    """The statements to run on each new connection."""
    _on_discard: Callable[[], None] = lambda: None
    is_recording: bool = False
    """Whether the file is a recording, which is irreplaceable and so never created or emptied."""
    _database: sqlite3.Connection | None = None
    _inode: int = 0

    @contextlib.contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """Yields the connection in a transaction, and turns SQLite's errors into StoreErrors."""
        try:
            database = self._database or self._connect()
            with database:
                yield database
        except (sqlite3.Error, UnicodeDecodeError) as error:
            if is_corruption(error):
                if self.is_recording:
                    self.close()
                    raise damage_error(self.path, str(error)) from None
                self.discard()
                raise CorruptError(f"{self.path} was corrupt ({error}), and was emptied") from None
            # A quota or a limit on file size shows as a failed write.
            code = getattr(error, "sqlite_errorcode", None)
            is_full = code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE)
            raise (FullError if is_full else StoreError)(f"{self.path}: {error}") from None

    def bytes_in_use(self) -> int:
        """Returns the size of the pages that hold data, leaving out free pages."""
        query = "SELECT page_count - freelist_count FROM pragma_page_count, pragma_freelist_count"
        with self.transaction() as database:
            pages: int = database.execute(query).fetchone()[0]
        return pages * PAGE_SIZE

    def shrink(self, size: int, pages_at_once: int) -> None:
        """Gives free pages back until the file fits in `size`, or has no free page.

        It works a few pages at a time, because those that move are journalled.
        """
        while self.size() > size:
            with self.transaction() as database:
                if not database.execute("PRAGMA freelist_count").fetchone()[0]:
                    break
                database.executescript(f"PRAGMA incremental_vacuum({pages_at_once})")

    def rewrite(self) -> None:
        """Replaces the file with a fresh copy, because deleted data lingers in its pages."""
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
        """Deletes what an interrupted `rewrite` has left behind."""
        for path in (self._copy, self._copy.with_name(f"{self._copy.name}-journal")):
            with contextlib.suppress(OSError):
                path.unlink()

    @property
    def _copy(self) -> Path:
        return self.path.with_name(f"{self.path.name}.new")

    @property
    def journal(self) -> Path:
        return self.path.with_name(f"{self.path.name}-journal")

    def size(self) -> int:
        try:
            return self.path.stat().st_size
        except OSError:
            return 0

    def discard(self) -> None:
        """Deletes the file, so that it starts again empty. Raises StoreError for a recording."""
        if self.is_recording:
            raise StoreError(f"the disk is full, and {self.path} is a recording; free some room")
        self.close()
        for path in (self.path, self.journal):
            with contextlib.suppress(OSError):
                path.unlink()
        self._on_discard()

    def close_if_deleted(self) -> bool:
        """Closes the connection if the file was deleted or replaced.

        Returns whether it was. The next transaction creates the file again, unless it is a
        recording.
        """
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

    def version_in(self, database: sqlite3.Connection) -> int:
        """Returns the file's format, or 0 if it is new. Raises unless this release can read it."""
        version: int = database.execute("PRAGMA user_version").fetchone()[0]
        if not int(self.is_recording) <= version <= _HIGHEST_PLAUSIBLE_VERSION:
            raise sqlite3.DatabaseError(f"format {version}")
        if version > self._version:
            raise StoreError(
                f"{self.path} has format {version}, from a later infercache than this one; "
                "upgrade, or use another folder"
            )
        return version

    def _connect(self) -> sqlite3.Connection:
        """Opens the file, and creates the schema if the file is new."""
        if self.is_recording and not self.size():  # SQLite would start a new database there
            raise damage_error(self.path, "it is missing or empty")
        self.drop_half_made_copy()
        database = sqlite3.connect(self.path)
        try:
            if not self.version_in(database):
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
