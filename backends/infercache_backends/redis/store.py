"""The Redis tier. Entries are strings with an expiry; records are hashes with none."""

import asyncio
import contextlib
import math
import re
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

from redis.exceptions import (
    MasterDownError,
    OutOfMemoryError,
    ReadOnlyError,
    RedisError,
    ResponseError,
    SlotNotCoveredError,
)

from infercache_backends import frame
from infercache_backends.entry import Entry
from infercache_backends.erasure import Erasure, Progress
from infercache_backends.redis.client import RedisOptions, connect
from infercache_backends.redis.errors import describe
from infercache_backends.store import Occupancy, StoreError

LONGEST_LIFE_SECONDS = 30 * 86400
"""The longest expiry of an entry, even under `ttl: never`.

Retired entries must go in the end, and Redis's `volatile-*` policies evict only keys that have an
expiry.
"""
_SCAN_BATCH = 500
_SCAN_SECONDS = 60.0
_LARGEST_STRING = 500 << 20
_SLOWEST_BYTES_PER_SECOND = 20 << 20


class RedisStore:
    """A Store and its Records under one prefix, which several gateways may share."""

    name = "redis"
    max_entry_size = _LARGEST_STRING

    def __init__(self, options: RedisOptions) -> None:
        self.occupancy = Occupancy()
        self.damaged = 0
        self._options = options
        self._entry_prefix = f"{options.prefix}e:".encode()
        self._clients = connect(options)
        # redis-py's pools for Sentinel and Cluster fail when they are empty, instead of waiting.
        self._pools: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()

    async def open(self) -> None:
        """Connects, and proves that this user may run every command we need, under the prefix."""
        # Two keys of different slots, which a cluster's node refuses if it is taken for a server.
        probes = [self._entry_prefix + name for name in (b"probe1", b"probe2")]
        table = self._table("probe")

        async def probe(redis: Any) -> None:
            await self._mget(redis, probes)
            with contextlib.suppress(OutOfMemoryError):  # a full server only costs hits
                await redis.set(probes[0], b"", px=1000)
                await redis.hset(table, "probe", b"")
                await redis.hsetnx(table, "probe", b"")
            await redis.hmget(table, ["probe"])
            await redis.hgetall(table)
            await redis.hdel(table, "probe")

        await self._call(table, probe, extra_seconds=5)

    async def close(self) -> None:
        with contextlib.suppress(RedisError, OSError):
            async with asyncio.timeout(self._options.socket_timeout):
                await self._clients.close()

    def shard_of(self, key: bytes) -> str:
        return self._node_of(self._entry_name(key)) if self._options.cluster else ""

    async def get_many(self, keys: Sequence[bytes], now: float) -> list[Entry | None]:
        names = [self._entry_name(key) for key in keys]
        frames = await self._call(names[0], lambda redis: self._mget(redis, names)) if keys else []
        entries = []
        for key, framed in zip(keys, frames, strict=True):
            entry = None if framed is None else frame.decode(framed, key)
            self.damaged += framed is not None and entry is None
            entries.append(entry if entry is not None and now < entry.keep_until else None)
        return entries

    async def put_many(self, entries: Sequence[Entry], now: float) -> None:
        async def put(redis: Any) -> None:
            pipeline = redis.pipeline(transaction=False)
            for entry in entries:
                life = math.ceil(1000 * min(entry.keep_until - now, LONGEST_LIFE_SECONDS))
                pipeline.set(self._entry_name(entry.key), frame.encode(entry), px=max(life, 1))
            # Not raised by redis-py, which would quote the command, and so the tensors.
            for result in await pipeline.execute(raise_on_error=False):
                if isinstance(result, Exception):
                    raise result

        if entries:
            seconds = sum(len(entry.body) for entry in entries) / _SLOWEST_BYTES_PER_SECOND
            await self._call(self._entry_name(entries[0].key), put, seconds)

    async def tidy(self, generations: Mapping[str, bytes], now: float) -> None:
        """Updates `occupancy`, which covers the whole server. Redis expires entries by itself."""
        if self._options.cluster:
            primaries = self._clients.data.get_primaries()
            asked = (self._call(b"", partial(_info_of, {"target_nodes": n})) for n in primaries)
            infos = await asyncio.gather(*asked)
        else:
            infos = [await self._call(b"", partial(_info_of, {}))]
        # Of our keys, just the entries expire.
        entries = sum(info.get(f"db{self._options.db}", {}).get("expires", 0) for info in infos)
        names = ("used_memory", "maxmemory", "evicted_keys")
        self.occupancy = Occupancy(entries, *(sum(i.get(name, 0) for i in infos) for name in names))

    async def erase_entries(self, erasure: Erasure, progress: Progress) -> None:
        """Scans the keys under the prefix, and deletes the entries that the erasure covers."""
        prefix = self._entry_prefix
        pattern = re.sub(rb"([\\*?\[\]])", rb"\\\1", prefix) + b"*"
        names = self._clients.data.scan_iter(match=pattern, count=_SCAN_BATCH)

        async def next_batch(_redis: Any) -> list[bytes]:
            batch: list[bytes] = []
            while len(batch) < _SCAN_BATCH and (name := await anext(names, None)):
                batch.append(name)
            return batch

        with contextlib.suppress(StoreError):
            progress.total = await self._call(b"", lambda redis: redis.dbsize())
        # A scan that has failed cannot go on, and so must not be tried again.
        while batch := await self._call(b"", next_batch, _SCAN_SECONDS, retry=False):
            keys = {name: key for name in batch if (key := _key_in(name[len(prefix) :]))}
            keys = {name: key for name, key in keys.items() if erasure.may_cover(key)}
            progress.erased += await self._call(b"", partial(_erase, erasure, keys), _SCAN_SECONDS)
            progress.checked += len(batch)

    async def read(self, table: str, names: Sequence[str] | None = None) -> dict[str, bytes]:
        key = self._table(table)
        if names is None:
            fields = await self._call(key, lambda redis: redis.hgetall(key))
            return {name.decode(errors="replace"): value for name, value in fields.items()}
        values = await self._call(key, lambda redis: redis.hmget(key, names)) if names else []
        return {name: value for name, value in zip(names, values, strict=True) if value is not None}

    async def write(self, table: str, values: Mapping[str, bytes]) -> None:
        key = self._table(table)
        seconds = sum(map(len, values.values())) / _SLOWEST_BYTES_PER_SECOND
        await self._call(key, lambda redis: redis.hset(key, mapping=values), seconds)

    async def create(self, table: str, values: Mapping[str, bytes]) -> dict[str, bytes]:
        key = self._table(table)

        async def create(redis: Any) -> None:
            pipeline = redis.pipeline(transaction=False)
            for name, value in values.items():
                pipeline.hsetnx(key, name, value)
            await pipeline.execute()

        await self._call(key, create)
        return await self.read(table, list(values))

    async def erase(self, table: str, names: Collection[str]) -> None:
        key = self._table(table)
        await self._call(key, lambda redis: redis.hdel(key, *names))

    async def incarnation(self, table: str) -> bytes:
        """Returns the server's run id, or empty bytes if this user may not run INFO."""
        key = self._table(table)

        async def run_id(redis: Any) -> bytes:
            where = {}
            if self._options.cluster:
                await redis.initialize()
                where["target_nodes"] = redis.get_node_from_key(key)
            try:
                info = await redis.info("default", **where)
            except ResponseError as error:
                if str(error).startswith("BUSY"):  # it will tell, once its script has ended
                    raise
                return b""
            # A replica may miss purges, and a gateway that only reads sees no other sign of one.
            if info.get("role") == "slave":
                raise ReadOnlyError("READONLY this server has become a replica")
            return str(info.get("run_id", "")).encode()

        return await self._call(key, run_id)  # type: ignore[no-any-return]

    async def _mget(self, redis: Any, names: Sequence[bytes]) -> Any:
        return await (redis.mget_nonatomic if self._options.cluster else redis.mget)(names)

    def _entry_name(self, key: bytes) -> bytes:
        return self._entry_prefix + key.hex().encode()

    def _table(self, table: str) -> bytes:
        """Returns the Redis key of the hash that holds a table of records."""
        return (self._options.prefix + table).encode()

    def _node_of(self, name: bytes) -> str:
        """Returns the address of the Cluster node that holds this name, or "" if not known."""
        if self._options.cluster:
            with contextlib.suppress(SlotNotCoveredError):
                return str(self._clients.data.get_node_from_key(name).name)
        return ""

    async def _call(
        self,
        name: bytes,
        work: Callable[[Any], Awaitable[Any]],
        extra_seconds: float = 0.0,
        retry: bool = True,
    ) -> Any:
        """Runs `work` with the client, under one deadline for all waits, retries and rediscovery.

        Calls queue separately for the node that holds `name`, so that a hung node holds up no
        other. Every failure is raised as a StoreError.
        """
        options = self._options
        pool = self._pools.setdefault(self._node_of(name), asyncio.Semaphore(options.pool_size))
        # Longer than either timeout: only when one of them fires does redis-py look for a new node.
        seconds = options.wait_timeout + max(options.socket_timeout, options.connect_timeout)
        try:
            async with asyncio.timeout(seconds + extra_seconds), pool:
                try:
                    return await work(self._clients.data)
                except (ReadOnlyError, MasterDownError):
                    if not retry:
                        raise
                    await self._clients.reconnect()
                    return await work(self._clients.data)
        except Exception as error:  # not all that redis-py raises is a RedisError
            raise StoreError(options.without_passwords(describe(error))) from None


async def _info_of(where: Mapping[str, Any], redis: Any) -> Any:
    return await redis.info("default", **where)


def _key_in(text: bytes) -> bytes:
    """Decodes the hexadecimal key in an entry's name. Returns empty bytes if it is malformed."""
    try:
        return bytes.fromhex(text.decode())
    except ValueError:
        return b""


async def _erase(erasure: Erasure, keys: Mapping[bytes, bytes], redis: Any) -> int:
    """Deletes the entries that the erasure covers, and returns how many.

    `keys` maps Redis names to entries' keys. An unreadable frame may be anyone's answer, so it is
    deleted too.
    """
    pipeline = redis.pipeline(transaction=False)
    for name in keys:
        pipeline.getrange(name, 0, frame.LONGEST_HEAD)
    for (name, key), head in zip(
        keys.items(), await pipeline.execute(raise_on_error=False), strict=True
    ):
        if isinstance(head, Exception) and "WRONGTYPE" not in str(head):
            raise head
        owner = frame.owner_in(head) if isinstance(head, bytes) else None
        if owner is None or erasure.covers(key, *owner):
            pipeline.delete(name)
    return sum(await pipeline.execute())
