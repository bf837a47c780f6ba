"""The disk tier: a folder with a file of entries and a file of records, each on its own thread.

They are two files so that pins and generations outlive a corrupt file of entries, and two threads
so that no lookup waits while a record is synced.
"""

import asyncio
import contextlib
import math
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import TypeVar

from infercache_backends.disk.entries import EntryFile
from infercache_backends.disk.folder import Folder
from infercache_backends.disk.inspection import check_entries, check_records, inspect
from infercache_backends.disk.sqlite_file import (
    PAGE_SIZE,
    CorruptError,
    DamagedError,
    FullError,
    SqliteFile,
)
from infercache_backends.entry import Entry
from infercache_backends.erasure import Erasure, Progress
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


class DiskStore:
    """A Store and its Records in one locked folder, which share one size."""

    name = "disk"

    def __init__(
        self,
        folder: Path,
        size: int,
        max_entry_share: float,
        report: Callable[[str], None],
        *,
        is_recording: bool = False,
    ) -> None:
        """Prepares the store. `report` is told of each file that is found corrupt or deleted.

        A cache gives up entries to stay within its size, or to recover from damage. A recording
        cannot be made again, so with `is_recording` the size is ignored, and damage is an error.
        """
        self._is_recording = is_recording
        self._damage = ""
        """What was found wrong with the recording. From then on, nothing is written to it."""
        self._size = size
        self._spare = max(_MIN_SPARE, size // 50)  # once for the journal, once for the records
        self.max_entry_size = min(_LARGEST_BLOB, int(size * max_entry_share))
        self.occupancy = Occupancy()
        self._folder = folder
        self._report = report
        self._entries = EntryFile(folder / "entries.sqlite", self._spare, is_recording)
        # Under NORMAL the emptied journal is not synced, so a power loss can undo a purge.
        path, pragmas = folder / "records.sqlite", "PRAGMA synchronous=FULL"
        self._records = SqliteFile(
            path, _RECORDS_VERSION, _RECORDS_SCHEMA, pragmas, is_recording=is_recording
        )
        self._entry_thread = ThreadPoolExecutor(1, "disk-entries")
        self._record_thread = ThreadPoolExecutor(1, "disk-records")
        self._changing = asyncio.Lock()  # or the room made for one change is taken back by another
        self._lock = Folder(folder, must_exist=is_recording)
        self._closed = False

    @property
    def damaged(self) -> int:
        return self._entries.damaged

    @property
    def records_path(self) -> Path:
        return self._records.path

    async def open(self) -> None:
        """Locks the folder, and fits a cache to its size or checks a recording for damage."""
        if self._is_recording:
            await asyncio.get_running_loop().run_in_executor(self._entry_thread, self._inspect)
        self._lock.claim()
        files = (self._folder, self._entries.file.path, self._records.path)
        for path in files:  # SQLite would open them read-only without a word
            if path.exists() and not os.access(path, os.W_OK):
                raise StoreError(f"cannot write to {path}; give this user access to it")
        if self._is_recording:
            self.occupancy = await self._on_entries(self._entries.occupancy, None)
            return
        with contextlib.suppress(CorruptError, FullError):  # these only cost hits
            await self._on_records(lambda: self._select("", None), None)
            await self._on_records(self._shrink_records, None)
        with contextlib.suppress(CorruptError, FullError):
            await self._on_entries(self._divide_budget, None)
        await self.tidy({}, 0.0)

    def _inspect(self) -> None:
        """Raises StoreError unless the folder holds a whole recording. It creates no file."""
        if not any(os.path.exists(file.path) for file in (self._entries.file, self._records)):
            raise StoreError(
                f"the store has no recording in {self._folder}; check the path, or record one by "
                "serving with the same cache settings, and without --offline"
            )
        if self._lock.lock_file.exists():
            self._lock.claim()  # files that another gateway is writing would look damaged
        inspect(self._records, check_records)
        inspect(self._entries.file, check_entries)

    async def close(self) -> None:
        with contextlib.suppress(StoreError):
            await self._run(self._record_thread, self._records.close, _WRITE_SECONDS)
            await self._run(self._entry_thread, self._entries.file.close, _WRITE_SECONDS)
        self._closed = True
        for thread in (self._entry_thread, self._record_thread):
            thread.shutdown(wait=False, cancel_futures=True)
        self._lock.release()

    def shard_of(self, key: bytes) -> str:
        return ""

    async def get_many(self, keys: Sequence[bytes], now: float) -> list[Entry | None]:
        return await self._on_entries(lambda: self._entries.get_many(keys, now), _READ_SECONDS)

    async def put_many(self, entries: Sequence[Entry], now: float) -> None:
        await self._on_entries(lambda: self._entries.put_many(entries, now))

    async def tidy(self, generations: Mapping[str, bytes], now: float) -> None:
        """Deletes some dead entries, and updates `occupancy`."""
        with contextlib.suppress(CorruptError, FullError):
            await self._on_entries(lambda: self._entries.tidy(generations, now))
            self.occupancy = await self._on_entries(self._entries.occupancy)

    async def erase_entries(self, erasure: Erasure, progress: Progress) -> None:
        """Deletes the entries, and rewrites both files so that none of their bytes remain.

        If there is no room to rewrite the entries of a cache, all of them are deleted.
        """
        self._refuse_if_damaged()
        progress.total, last = self.occupancy.entries, 0
        try:
            erase_some = partial(self._entries.erase_some, erasure, progress=progress)
            while last := await self._on_entries(partial(erase_some, last), None):
                pass
            await self._on_entries(self._entries.file.rewrite, None)
        except (CorruptError, FullError):
            await self._on_entries(self._entries.file.discard, None)
        async with self._changing:
            await self._on_records(self._records.rewrite, None)

    async def read(self, table: str, names: Sequence[str] | None = None) -> dict[str, bytes]:
        return await self._on_records(lambda: self._select(table, names))

    async def write(self, table: str, values: Mapping[str, bytes]) -> None:
        await self._insert("REPLACE", table, values)

    async def create(self, table: str, values: Mapping[str, bytes]) -> dict[str, bytes]:
        await self._insert("IGNORE", table, values)
        return await self.read(table, list(values))

    async def erase(self, table: str, names: Collection[str]) -> None:
        rows = [(table, name) for name in names]
        async with self._changing:
            await self._change("DELETE FROM records WHERE tbl = ? AND name = ?", rows)
            with contextlib.suppress(StoreError):  # they are erased all the same
                await self._on_records(self._shrink_records)
                await self._on_entries(self._divide_budget)

    async def incarnation(self, table: str) -> bytes:
        """Returns a constant, because the records on disk never go back in time."""
        return b""

    async def _insert(self, on_conflict: str, table: str, values: Mapping[str, bytes]) -> None:
        """Writes records, after taking the room for them from the entries."""
        rows = [(table, *row) for row in values.items()]
        async with self._changing:
            with contextlib.suppress(CorruptError, FullError):  # the write may succeed all the same
                needed = await self._on_records(lambda: self._room_needed(table, values))
                await self._on_entries(lambda: self._divide_budget(needed))
            await self._change(f"INSERT OR {on_conflict} INTO records VALUES (?, ?, ?)", rows)

    def _room_needed(self, table: str, values: Mapping[str, bytes]) -> int:
        """Returns the bytes that the file of records needs in order to take these values.

        Pins can be large. Raises StoreError if new records would take over half of the budget.
        """
        incoming = sum(len(name) + len(value) + _RECORD_OVERHEAD for name, value in values.items())
        needed = self._records.bytes_in_use() + 2 * incoming  # once more in the journal
        is_too_much = needed > self._size // 2 and not self._is_recording
        if is_too_much and values.keys() - self._select(table, None).keys():
            raise StoreError(
                f"records would take {needed} bytes, over half of the size of {self._folder}"
            )
        return needed

    def _divide_budget(self, records_need: int = 0) -> None:
        """Resizes the file of entries to what the records and the journal leave of the budget."""
        if self._is_recording:
            return
        spare = self._spare
        records = math.ceil(max(records_need, self._records.size(), 1) / spare) * spare
        self._entries.resize(max(spare, self._size - spare - records))

    def _shrink_records(self) -> None:
        self._records.shrink(0, self._spare // (8 * PAGE_SIZE))

    def _select(self, table: str, names: Sequence[str] | None) -> dict[str, bytes]:
        with self._records.transaction() as database:
            rows = dict(database.execute("SELECT name, value FROM records WHERE tbl = ?", (table,)))
        return rows if names is None else {name: rows[name] for name in names if name in rows}

    async def _change(self, statement: str, rows: Sequence[Sequence[object]]) -> None:
        """Runs a statement that changes records. On a full disk, discards the entries for room."""

        def change() -> None:
            with self._records.transaction() as database:
                database.executemany(statement, rows)

        self._refuse_if_damaged()
        try:
            await self._on_records(change)
        except FullError:
            # A purge that is not on record would be undone by a restart, so the entries make way.
            await self._on_entries(self._entries.file.discard)
            await self._on_records(change)

    def _refuse_if_damaged(self) -> None:
        if self._damage:
            raise DamagedError(self._damage)

    async def _on_entries(self, work: Callable[[], T], seconds: float | None = _WRITE_SECONDS) -> T:
        """Runs `work` on the thread that owns the file of entries."""
        return await self._run(
            self._entry_thread, lambda: self._with_live_file(self._entries.file, work), seconds
        )

    async def _on_records(self, work: Callable[[], T], seconds: float | None = _WRITE_SECONDS) -> T:
        """Runs `work` on the thread that owns the file of records."""
        return await self._run(
            self._record_thread, lambda: self._with_live_file(self._records, work), seconds
        )

    def _with_live_file(self, file: SqliteFile, work: Callable[[], T]) -> T:
        """Runs `work`, after making sure that the file still exists and the folder is locked.

        SQLite would otherwise go on using a deleted file, which no restart could find.
        """
        if file.close_if_deleted():
            self._report(f"{file.path} was deleted")
        self._lock.claim()
        return work()

    async def _run(self, thread: Executor, work: Callable[[], T], seconds: float | None) -> T:
        """Runs `work` on a thread under a timeout, and reports any damage that it meets."""
        if self._closed:
            raise StoreError(f"{self._folder} is closed")
        try:
            async with asyncio.timeout(seconds):
                return await asyncio.get_running_loop().run_in_executor(thread, work)
        except TimeoutError:
            raise StoreError(f"{self._folder} did not answer in {seconds:g} s") from None
        except CorruptError as error:
            self._report(str(error))
            raise
        except DamagedError as error:
            if not self._damage:
                self._report(str(error))
            self._damage = str(error)
            raise
