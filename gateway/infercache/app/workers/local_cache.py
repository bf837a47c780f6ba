"""The local tier as a worker has it: read from shared memory, and written by the supervisor."""

import asyncio
from typing import Any, Final

from infercache.app.workers.link import Link
from infercache.cache.plan import Query
from infercache.protocol.outcome import Reason
from infercache_backends.entry import Entry
from infercache_backends.shared.reader import SharedReader
from infercache_backends.store import Admission

_REPORT_SECONDS: Final = 0.05
_MOST_UNREPORTED: Final = 4096
_SHORT_DEADLINE_SECONDS: Final = 3.0
"""With more time than this, the link itself gives up soon enough."""
_NOT_TAKEN: Final = (Reason.FULL, Reason.TOO_LARGE)


class WorkerCache:
    """A LocalCache, and its Receipts. Uses are reported in batches, and may be lost."""

    def __init__(self, reader: SharedReader, link: Link, pins_only: bool) -> None:
        self.pinned: set[bytes] = set()
        self._reader = reader
        self._link = link
        self._pins_only = pins_only
        self._used: list[int] = []
        self._receipts: dict[bytes, asyncio.Future[Any]] = {}
        """For what was sent in this turn of the loop."""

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

    def put(self, entry: Entry, now: float) -> Admission:
        """It counts as refused until `confirm` says otherwise."""
        if not self._pins_only or entry.key in self.pinned:
            self.report_uses()  # first, as they bear on what is evicted for it
            self._expect(entry.key, self._link.ask("put", *entry.fields()))
        return Admission.FULL

    def delete(self, key: bytes) -> None:
        self._expect(key, self._link.ask("delete", key))

    async def confirm(self, query: Query, reason: Reason | None) -> Reason | None:
        """A supervisor that is slow must not cost the caller an answer that is already here."""
        if not (receipts := [self._receipts[key] for key in query.keys if key in self._receipts]):
            return reason
        if (left := query.call.time_left()) is not None and 0 < left < _SHORT_DEADLINE_SECONDS:
            await asyncio.wait(receipts[-1:], timeout=left / 2)
        else:
            await receipts[-1]  # they come in order
        refusal: Reason | None = None
        for receipt in receipts:
            told: Reason | bool | None = receipt.result() if receipt.done() else True
            if told is not True:
                refusal = told or Reason.FULL
        return refusal if reason in _NOT_TAKEN else reason

    def report_uses(self) -> None:
        if self._used:
            self._link.tell("used", self._used)
            self._used = []

    def _expect(self, key: bytes, receipt: asyncio.Future[Any]) -> None:
        if not self._receipts:
            receipt.get_loop().call_soon(self._receipts.clear)
        self._receipts[key] = receipt
