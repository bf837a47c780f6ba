"""Makes a store act as a recording, for a gateway that serves offline."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import inf

from infercache_backends.entry import Entry
from infercache_backends.erasure import Erasure, Progress
from infercache_backends.store import Store


class Recording:
    """Wraps a Store so that its entries never expire, and none are added or swept."""

    def __init__(self, store: Store) -> None:
        self.name = store.name
        self.max_entry_size = store.max_entry_size
        self.occupancy = store.occupancy
        self._store = store

    @property
    def damaged(self) -> int:
        return self._store.damaged

    async def open(self) -> None:
        await self._store.open()
        self.occupancy = self._store.occupancy

    def shard_of(self, key: bytes) -> str:
        return self._store.shard_of(key)

    async def get_many(self, keys: Sequence[bytes], now: float) -> list[Entry | None]:
        # An entry that was never fresh stands for a deletion.
        return [
            replace(entry, fresh_until=inf, keep_until=inf)
            if entry is not None and entry.fresh_until > -inf
            else None
            for entry in await self._store.get_many(keys, 0.0)
        ]

    async def put_many(self, entries: Sequence[Entry], now: float) -> None:
        pass

    async def tidy(self, generations: Mapping[str, bytes], now: float) -> None:
        pass

    async def erase_entries(self, erasure: Erasure, progress: Progress) -> None:
        await self._store.erase_entries(erasure, progress)

    async def close(self) -> None:
        await self._store.close()
