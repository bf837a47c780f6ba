"""Reads the local tier from shared memory, in a worker. Only the supervisor writes to it."""

import asyncio
from collections.abc import Callable
from typing import Final

from infercache_backends.entry import Entry
from infercache_backends.shared.reader import SharedReader

_REPORT_SECONDS: Final = 0.05
_MOST_UNREPORTED: Final = 4096


class WorkerCache:
    """A LocalCache over shared memory. Uses are reported in batches, and may be lost."""

    def __init__(self, reader: SharedReader, report: Callable[[list[int]], None]) -> None:
        """`report` sends the supervisor the tags of entries that have been used."""
        self.pinned: set[bytes] = set()
        self._reader = reader
        self._report = report
        self._used: list[int] = []

    def get(self, key: bytes, now: float) -> Entry | None:
        if (entry := self.peek(key, now)) is None:
            return None
        if not self._used:
            asyncio.get_running_loop().call_later(_REPORT_SECONDS, self.report_uses)
        self._used.append(self._reader.tag)
        if len(self._used) >= _MOST_UNREPORTED:
            self.report_uses()
        return entry

    def get_many(self, keys: list[bytes], now: float) -> list[Entry | None]:
        return [self.get(key, now) for key in keys]

    def peek(self, key: bytes, now: float) -> Entry | None:
        entry = self._reader.find(key)
        return entry if entry is not None and now < entry.keep_until else None

    def uses(self, key: bytes) -> int:
        if self._reader.find(key) is None:
            return 0
        return self._reader.uses + self._used.count(self._reader.tag)

    def report_uses(self) -> None:
        """Reports the hits so far, so that the supervisor's eviction takes them into account."""
        if self._used:
            self._report(self._used)
            self._used = []
