"""The disk tier: a folder with a file of entries and a file of records, worked on one thread.

They are two files so that pins and generations outlive a corrupt file of entries.
"""

import asyncio
import contextlib
import fcntl
import math
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from infercache_backends.disk_entries import EntryFile
from infercache_backends.entry import Entry
from infercache_backends.sqlite_file import CorruptError, FullError, SqliteFile
from infercache_backends.store import Occupancy, StoreError

T = TypeVar("T")

_RECORDS_VERSION = 1
_RECORDS_SCHEMA = """
CREATE TABLE records (tbl TEXT, name TEXT, value BLOB NOT NULL, PRIMARY KEY (tbl, name))
"""
_READ_SECONDS = 1.0
_WRITE_SECONDS = 30.0
_LARGEST_BLOB = 900 << 20
_MIN_SPARE = 128 << 10
_RECORD_OVERHEAD = 256


class InUseError(StoreError):
    """Another process has the folder."""


class DiskStore:
    name = "disk"

    def __init__(
        self, folder: Path, size: int, max_entry_share: float, report: Callable[[str], None]
    ) -> None:
        """`report` is told of each file that was found corrupt."""
        self._size = size
        self._spare = max(_MIN_SPARE, size // 50)  # once for the journal, once for the records
        self.max_entry_size = min(_LARGEST_BLOB, int(size * max_entry_share))
        self.occupancy = Occupancy()
        self._folder = folder
        self._report = report
        self._entries = EntryFile(folder / "entries.sqlite", self._spare)
        self._records = SqliteFile(
            folder / "records.sqlite",
            _RECORDS_VERSION,
            _RECORDS_SCHEMA,
            "PRAGMA synchronous=NORMAL",
        )
        self._thread = ThreadPoolExecutor(1, "disk")
        self._lock: int | None = None
        self._closed = False

    @property
    def damaged(self) -> int:
        return self._entries.damaged

    async def open(self) -> None:
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._lock = os.open(self._folder / "lock", os.O_CREAT | os.O_RDWR, 0o600)
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InUseError(
                f"another gateway is using {self._folder}; give each its own"
            ) from None
        except OSError as error:
            raise StoreError(f"cannot use the folder {self._folder}: {error.strerror}") from None
        files = (self._folder, self._entries.file.path, self._records.path)
        for path in files:  # SQLite would open them read-only without a word
            if path.exists() and not os.access(path, os.W_OK):
                raise StoreError(f"cannot write to {path}; give this user access to it")
        for step in (self._share_budget, lambda: self._select("", None)):
            with contextlib.suppress(CorruptError, FullError):  # these only cost hits
                await self._run(step, None)
        await self.tidy({}, 0.0)

    async def close(self) -> None:
        with contextlib.suppress(StoreError):
            for file in (self._entries.file, self._records):
                await self._run(file.close, _WRITE_SECONDS)
        self._closed = True
        self._thread.shutdown(wait=False, cancel_futures=True)
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    async def get_many(self, keys: Sequence[bytes], now: float) -> list[Entry | None]:
        return await self._run(lambda: self._entries.get_many(keys, now), _READ_SECONDS)

    async def put_many(self, entries: Sequence[Entry], now: float) -> None:
        await self._run(lambda: self._entries.put_many(entries, now), _WRITE_SECONDS)

    async def tidy(self, generations: Mapping[str, bytes], now: float) -> None:
        with contextlib.suppress(CorruptError, FullError):
            await self._run(lambda: self._entries.tidy(generations, now), _WRITE_SECONDS)
            self.occupancy = await self._run(self._entries.occupancy, _WRITE_SECONDS)

    async def read(self, table: str, names: Sequence[str] | None = None) -> dict[str, bytes]:
        return await self._run(lambda: self._select(table, names), _WRITE_SECONDS)

    async def write(self, table: str, values: Mapping[str, bytes]) -> None:
        rows = [(table, *row) for row in values.items()]
        await self._make_way(table, values)
        await self._change("INSERT OR REPLACE INTO records VALUES (?, ?, ?)", rows)

    async def create(self, table: str, values: Mapping[str, bytes]) -> dict[str, bytes]:
        rows = [(table, *row) for row in values.items()]
        await self._make_way(table, values)
        await self._change("INSERT OR IGNORE INTO records VALUES (?, ?, ?)", rows)
        return await self.read(table, list(values))

    async def erase(self, table: str, names: Collection[str]) -> None:
        rows = [(table, name) for name in names]
        await self._change("DELETE FROM records WHERE tbl = ? AND name = ?", rows)

    async def incarnation(self, table: str) -> bytes:
        return b""

    async def _make_way(self, table: str, values: Mapping[str, bytes]) -> None:
        """Pins can be large. They take their room from the entries, up to half of the budget."""
        incoming = sum(len(name) + len(value) + _RECORD_OVERHEAD for name, value in values.items())

        def make_way() -> None:
            needed = self._records.bytes_in_use() + 2 * incoming  # once more in the journal
            if needed > self._size // 2 and values.keys() - self._select(table, None).keys():
                raise StoreError(
                    f"records would take {needed} bytes, over half of the size of {self._folder}"
                )
            self._share_budget(needed)

        with contextlib.suppress(CorruptError, FullError):  # the write may succeed all the same
            await self._run(make_way, _WRITE_SECONDS)

    def _share_budget(self, records_need: int = 0) -> None:
        spare = self._spare
        records = math.ceil(max(records_need, self._records.size(), 1) / spare) * spare
        self._entries.resize(max(spare, self._size - spare - records))

    def _select(self, table: str, names: Sequence[str] | None) -> dict[str, bytes]:
        with self._records.transaction() as database:
            rows = dict(database.execute("SELECT name, value FROM records WHERE tbl = ?", (table,)))
        return rows if names is None else {name: rows[name] for name in names if name in rows}

    async def _change(self, statement: str, rows: Sequence[Sequence[object]]) -> None:
        def change() -> None:
            with self._records.transaction() as database:
                database.executemany(statement, rows)

        try:
            await self._run(change, _WRITE_SECONDS)
        except FullError:
            # A purge that is not on record would be undone by a restart, so the entries make way.
            await self._run(self._entries.discard, _WRITE_SECONDS)
            await self._run(change, _WRITE_SECONDS)

    async def _run(self, work: Callable[[], T], seconds: float | None) -> T:
        if self._closed:
            raise StoreError(f"{self._folder} is closed")
        try:
            async with asyncio.timeout(seconds):
                return await asyncio.get_running_loop().run_in_executor(self._thread, work)
        except TimeoutError:
            raise StoreError(f"{self._folder} did not answer in {seconds:g} s") from None
        except CorruptError as error:
            self._report(str(error))
            self._entries.forget_count()
            raise
