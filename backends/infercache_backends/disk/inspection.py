"""Looks for damage in the files of a recording, and changes nothing in its folder."""

import contextlib
import shutil
import sqlite3
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from infercache_backends import frame
from infercache_backends.disk.sqlite_file import SqliteFile, damage_error, is_corruption
from infercache_backends.store import StoreError


def inspect(file: SqliteFile, check_rows: Callable[[sqlite3.Connection], None]) -> None:
    """Reads the whole file, and raises StoreError, naming the damage, unless it is sound."""
    if not file.size():
        raise damage_error(file.path, "it is empty" if file.path.exists() else "it is missing")
    try:
        with _as_committed(file) as path:
            uri = f"{path.absolute().as_uri()}?mode=ro"
            with contextlib.closing(sqlite3.connect(uri, uri=True)) as database:
                _check_length(path)
                file.version_in(database)
                (verdict,) = database.execute("PRAGMA integrity_check(1)").fetchone()
                if verdict != "ok":
                    raise sqlite3.DatabaseError(verdict.splitlines()[-1])
                check_rows(database)
    except (sqlite3.Error, UnicodeDecodeError) as error:
        if is_corruption(error):
            raise damage_error(file.path, str(error)) from None
        raise StoreError(f"cannot read {file.path}: {error}") from None
    except OSError as error:
        raise StoreError(f"cannot read {file.path}: {error}") from None


def check_entries(database: sqlite3.Connection) -> None:
    """Checks each entry's checksum. SQLite checks its own structure, but not the bytes it holds."""
    rows = database.execute("SELECT key, frame FROM entries LEFT JOIN frames USING (id)")
    is_sound = (isinstance(data, bytes) and frame.decode(data, key) for key, data in rows)
    if damaged := sum(not each for each in is_sound):
        raise sqlite3.DatabaseError(f"the checksum is wrong in {damaged} of its answers")


def check_records(database: sqlite3.Connection) -> None:
    """Reads every record, which fails if the table has lost a column or a name is not text."""
    for _, _, value in database.execute("SELECT tbl, name, value FROM records"):
        if not isinstance(value, bytes):
            raise sqlite3.DatabaseError("a record has no value")


def _check_length(path: Path) -> None:
    """Compares the file's length with its header's. SQLite would pad a short last page."""
    with path.open("rb") as stream:
        header = stream.read(32)
    expected = int.from_bytes(header[16:18]) * int.from_bytes(header[28:32])  # page size, pages
    if header.startswith(b"SQLite format 3") and (size := path.stat().st_size) < expected:
        raise sqlite3.DatabaseError(f"it is truncated: {size} of its {expected} bytes are left")


@contextlib.contextmanager
def _as_committed(file: SqliteFile) -> Iterator[Path]:
    """Yields the file's path or, if a killed gateway left a transaction in it, a recovered copy."""
    if not file.journal.exists() or not file.journal.stat().st_size:
        yield file.path
        return
    with tempfile.TemporaryDirectory() as folder:
        for path in (file.path, file.journal):
            shutil.copyfile(path, Path(folder, path.name))
        copy = Path(folder, file.path.name)
        with contextlib.closing(sqlite3.connect(copy)) as database:
            database.execute("PRAGMA user_version")  # the first read rolls the transaction back
        yield copy
