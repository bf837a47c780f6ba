"""Keeps a slow store from slowing or failing a call: batched reads, queued writes, breakers."""

import asyncio
import contextlib
from collections.abc import Callable, Coroutine, Iterable, Mapping
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from infercache_backends.entry import Entry
from infercache_backends.store import Admission, Store, StoreError
from infercache_backends.tasks import cancel_all
from infercache_backends.tiers.breaker import Breakers

_QUEUED_OVERHEAD = 800
"""Bytes allowed for the objects that hold a queued entry."""
_READ_BATCH = 256
_POLL_SECONDS = 0.01
_MAX_READS_WAITING = 16384
_WRITE_BATCH_ENTRIES = 256
_WRITE_BATCH_BYTES = 4 << 20

Report = Callable[[str, str, str], None]
"""A callback that takes the tier's name, "reads" or "writes", and the problem ("" on recovery)."""


class TierCounts(NamedTuple):
    """A tier's counters since the gateway started."""

    lookups: int = 0
    hits: int = 0
    dropped_writes: int = 0
    damaged: int = 0
    read_errors: int = 0
    write_errors: int = 0


class TierLevels(NamedTuple):
    """A tier's gauges: the size of its write queue, and whether its breakers are open."""

    queued_bytes: int = 0
    reads_stopped: int = 0
    writes_stopped: int = 0


class SlowTier:
    """Wraps a slow store with batched reads, a write queue and circuit breakers.

    Reads and writes have separate breakers, because a full store can still be read.
    """

    def __init__(
        self, store: Store, queue_size: int, clock: Callable[[], float], report: Report
    ) -> None:
        self.store = store
        self.name = store.name
        self.reads = Breakers(partial(report, store.name, "reads"))
        self.writes = Breakers(partial(report, store.name, "writes"))
        self.lookups = self.hits = self.dropped_writes = self.queued_bytes = 0
        self._queue_size = queue_size
        self._clock = clock
        self._queue: dict[bytes, Entry] = {}
        self._writer: asyncio.Task[None] | None = None
        self._wanted: dict[bytes, list[asyncio.Future[Entry | None]]] = {}
        self._reads_waiting = 0
        self._tasks: set[asyncio.Task[None]] = set()

    @property
    def counts(self) -> TierCounts:
        errors = self.reads.failures, self.writes.failures
        return TierCounts(self.lookups, self.hits, self.dropped_writes, self.store.damaged, *errors)

    @property
    def levels(self) -> TierLevels:
        return TierLevels(self.queued_bytes, self.reads.is_open, self.writes.is_open)

    def get(self, key: bytes) -> asyncio.Future[Entry | None]:
        """Starts a lookup, and returns a future of the entry, or of None on a miss or failure.

        The lookups of one turn of the loop are sent as a batch. Cancelling one disturbs no other.
        """
        self.lookups += 1
        loop = asyncio.get_running_loop()
        found: asyncio.Future[Entry | None] = loop.create_future()
        if (entry := self._queue.get(key)) is not None:
            self._answer(found, entry if self._clock() < entry.keep_until else None)
        elif (
            self.reads.stops(self.store.shard_of(key)) or self._reads_waiting >= _MAX_READS_WAITING
        ):
            self._answer(found, None)
        else:
            if not self._wanted:
                loop.call_soon(self._send_reads)
            self._wanted.setdefault(key, []).append(found)
            self._reads_waiting += 1
        return found

    def _answer(self, waiter: asyncio.Future[Entry | None], entry: Entry | None) -> None:
        """Completes a lookup's future, unless it was cancelled."""
        if not waiter.done():
            self.hits += entry is not None
            waiter.set_result(entry)

    def put(self, entry: Entry) -> Admission:
        """Queues an entry for writing, or drops it if the queue is full or the store failing.

        An entry larger than the whole queue is accepted only when the queue is empty.
        """
        if len(entry.body) > self.store.max_entry_size:
            return Admission.TOO_LARGE
        self._unqueue(entry.key)
        crowded = self._queue and self.queued_bytes + _weight_of(entry) > self._queue_size
        shard = self.store.shard_of(entry.key)
        if crowded or (self.writes.stops(shard) and not self.writes.retry_is_due(shard)):
            self.dropped_writes += 1
            return Admission.FULL
        self._queue[entry.key] = entry
        self.queued_bytes += _weight_of(entry)
        self._writer = self._writer or self._spawn(self._write_queue())
        return Admission.STORED

    async def tidy(self, generations: Callable[[], Mapping[str, bytes]]) -> None:
        """Retries failing shards, and then lets the store do its housekeeping if it can be read."""
        await self.try_breakers()
        if not self.reads.is_open:
            with contextlib.suppress(StoreError):  # reads and writes report what is wrong
                await self.store.tidy(generations(), self._clock())

    async def try_breakers(self) -> None:
        """Probes the shards whose reads have stopped, so that no call has to wait to find out."""
        for breakers in (self.reads, self.writes):
            for shard, key in breakers.failed_keys().items():
                if self.store.shard_of(key) != shard:  # another shard has taken over its keys
                    breakers.succeeded(shard)
        for shard, key in self.reads.failed_keys().items():
            if self.reads.retry_is_due(shard):
                await self._read(shard, {key: []})

    async def flush(self) -> None:
        """Waits until the write queue is empty."""
        while self._writer is not None:
            await asyncio.shield(self._writer)

    async def written(self) -> None:
        """Waits for the entries that are queued now. Unlike `flush`, it ignores later ones."""
        for key, entry in list(self._queue.items()):
            while self._queue.get(key) is entry:
                await asyncio.sleep(_POLL_SECONDS)

    async def close(self) -> None:
        await cancel_all(self._tasks)
        await self.store.close()

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def _send_reads(self) -> None:
        """Sends the lookups gathered in this turn of the loop, in batches for each shard."""
        wanted, self._wanted = self._wanted, {}
        for shard, keys in self._by_shard(wanted).items():
            for start in range(0, len(keys), _READ_BATCH):
                batch = {key: wanted[key] for key in keys[start : start + _READ_BATCH]}
                self._spawn(self._read(shard, batch))

    def _by_shard(self, keys: Iterable[bytes]) -> dict[str, list[bytes]]:
        shards: dict[str, list[bytes]] = {}
        for key in keys:
            shards.setdefault(self.store.shard_of(key), []).append(key)
        return shards

    async def _read(
        self, shard: str, batch: Mapping[bytes, list[asyncio.Future[Entry | None]]]
    ) -> None:
        """Reads one batch from a shard, and completes its futures. A failure counts as misses."""
        entries: list[Entry | None] = [None] * len(batch)
        try:
            entries = await self.store.get_many(list(batch), self._clock())
            self.reads.succeeded(shard)
        except StoreError as error:
            self.reads.failed(shard, next(iter(batch)), str(error))
        finally:
            for waiters, entry in zip(batch.values(), entries, strict=True):
                self._reads_waiting -= len(waiters)
                for waiter in waiters:
                    self._answer(waiter, entry)

    async def _write_queue(self) -> None:
        """Writes batches until the queue is empty."""
        try:
            while self._queue:
                batch = {entry.key: entry for entry in self._next_batch()}
                shards = self._by_shard(batch).items()
                await asyncio.gather(
                    *(self._write(shard, [batch[key] for key in keys]) for shard, keys in shards)
                )
        finally:
            self._writer = None

    def _next_batch(self) -> list[Entry]:
        batch, size = [], 0
        for entry in islice(self._queue.values(), _WRITE_BATCH_ENTRIES):
            batch.append(entry)
            if (size := size + len(entry.body)) >= _WRITE_BATCH_BYTES:
                break
        return batch

    async def _write(self, shard: str, batch: list[Entry]) -> None:
        """Writes a batch. It stays queued meanwhile, so that lookups still find it."""
        try:
            await self.store.put_many(batch, self._clock())
            self.writes.succeeded(shard)
        except StoreError as error:
            self.dropped_writes += len(batch)
            self.writes.failed(shard, batch[0].key, str(error))
        for entry in batch:
            if self._queue.get(entry.key) is entry:
                self._unqueue(entry.key)
        if self.writes.stops(shard):
            for key in self._by_shard(self._queue).get(shard, ()):
                self.dropped_writes += 1
                self._unqueue(key)

    def _unqueue(self, key: bytes) -> None:
        if (entry := self._queue.pop(key, None)) is not None:
            self.queued_bytes -= _weight_of(entry)


def _weight_of(entry: Entry) -> int:
    return entry.size + _QUEUED_OVERHEAD
