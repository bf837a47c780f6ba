"""The Redis tier. Entries are strings with an expiry; records are hashes with none."""

import asyncio
import contextlib
import math
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from typing import Any

from redis.exceptions import OutOfMemoryError, RedisError, ResponseError

from infercache_backends import frame
from infercache_backends.entry import Entry
from infercache_backends.redis.client import RedisOptions, connect
from infercache_backends.redis.errors import describe
from infercache_backends.store import Occupancy, StoreError

LONGEST_LIFE_SECONDS = 30 * 86400
"""Even under `ttl: never`: retired entries must go in the end, and `volatile-*` needs an expiry."""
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
        self._pool = asyncio.Semaphore(options.pool_size)

    async def open(self) -> None:
        """Connects, and proves that this user may run every command we need, under the prefix."""
        # Two keys of different slots, which a cluster's node refuses if it is taken for a server.
        probes = [self._entry_prefix + name for name in (b"probe1", b"probe2")]
        table = self._table("probe")
        async with self._redis(extra_seconds=5) as redis:
            await self._mget(redis, probes)
            with contextlib.suppress(OutOfMemoryError):  # a full server only costs hits
                await redis.set(probes[0], b"", px=1000)
                await redis.hset(table, "probe", b"")
                await redis.hsetnx(table, "probe", b"")
            await redis.hmget(table, ["probe"])
            await redis.hgetall(table)
            await redis.hdel(table, "probe")

    async def close(self) -> None:
        with contextlib.suppress(RedisError, OSError):
            async with asyncio.timeout(self._options.socket_timeout):
                await self._clients.close()

    async def get_many(self, keys: Sequence[bytes], now: float) -> list[Entry | None]:
        names = [self._entry_name(key) for key in keys]
        async with self._redis() as redis:
            frames = await self._mget(redis, names)
        entries = []
        for key, framed in zip(keys, frames, strict=True):
            entry = None if framed is None else frame.decode(framed, key)
            self.damaged += framed is not None and entry is None
            entries.append(entry if entry is not None and now < entry.keep_until else None)
        return entries

    async def put_many(self, entries: Sequence[Entry], now: float) -> None:
        size = sum(len(entry.body) for entry in entries)
        async with self._redis(size / _SLOWEST_BYTES_PER_SECOND) as redis:
            pipeline = redis.pipeline(transaction=False)
            for entry in entries:
                life = math.ceil(1000 * min(entry.keep_until - now, LONGEST_LIFE_SECONDS))
                pipeline.set(self._entry_name(entry.key), frame.encode(entry), px=max(life, 1))
            # Not raised by redis-py, which would quote the command, and so the tensors.
            for result in await pipeline.execute(raise_on_error=False):
                if isinstance(result, Exception):
                    raise result

    async def tidy(self, generations: Mapping[str, bytes], now: float) -> None:
        """Redis expires and evicts by itself. Its figures are the whole server's."""
        if not self._options.cluster:
            async with self._redis() as redis:
                memory = await redis.info("memory")
            self.occupancy = Occupancy(0, memory.get("used_memory", 0), memory.get("maxmemory", 0))

    async def read(self, table: str, names: Sequence[str] | None = None) -> dict[str, bytes]:
        async with self._redis() as redis:
            if names is None:
                rows = await redis.hgetall(self._table(table))
                return {name.decode(errors="replace"): value for name, value in rows.items()}
            values = await redis.hmget(self._table(table), names) if names else []
        return {name: value for name, value in zip(names, values, strict=True) if value is not None}

    async def write(self, table: str, values: Mapping[str, bytes]) -> None:
        size = sum(map(len, values.values()))
        async with self._redis(size / _SLOWEST_BYTES_PER_SECOND) as redis:
            await redis.hset(self._table(table), mapping=values)

    async def create(self, table: str, values: Mapping[str, bytes]) -> dict[str, bytes]:
        async with self._redis() as redis:
            pipeline = redis.pipeline(transaction=False)
            for name, value in values.items():
                pipeline.hsetnx(self._table(table), name, value)
            await pipeline.execute()
        return await self.read(table, list(values))

    async def erase(self, table: str, names: Collection[str]) -> None:
        async with self._redis() as redis:
            await redis.hdel(self._table(table), *names)

    async def incarnation(self, table: str) -> bytes:
        """The server's run id, or nothing if this user may not run INFO."""
        async with self._redis() as redis:
            where = {}
            if self._options.cluster:
                await redis.initialize()
                where["target_nodes"] = redis.get_node_from_key(self._table(table))
            try:
                return str((await redis.info("server", **where)).get("run_id", "")).encode()
            except ResponseError as error:
                if str(error).startswith("BUSY"):  # it will tell, once its script has ended
                    raise
                return b""

    async def _mget(self, redis: Any, names: Sequence[bytes]) -> Any:
        return await (redis.mget_nonatomic if self._options.cluster else redis.mget)(names)

    def _entry_name(self, key: bytes) -> bytes:
        return self._entry_prefix + key.hex().encode()

    def _table(self, table: str) -> str:
        return self._options.prefix + table

    @contextlib.asynccontextmanager
    async def _redis(self, extra_seconds: float = 0.0) -> AsyncIterator[Any]:
        """The client, under one deadline for redis-py's own waits, retries and rediscovery."""
        options = self._options
        # Longer than either timeout: only when one of them fires does redis-py look for a new node.
        seconds = options.wait_timeout + max(options.socket_timeout, options.connect_timeout)
        try:
            async with asyncio.timeout(seconds + extra_seconds), self._pool:
                yield self._clients.data
        except Exception as error:  # not all that redis-py raises is a RedisError
            problem = describe(error)
            for secret in (options.password, options.sentinel_password):
                problem = problem.replace(secret, "***") if secret else problem
            raise StoreError(problem) from None
