"""Lets a worker use a store that only one process may open, through its supervisor."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from infercache.app.workers.calls import SupervisorCalls
from infercache.app.workers.link import Link
from infercache_backends.entry import Entry
from infercache_backends.erasure import Erasure, Progress
from infercache_backends.store import Occupancy, StoreError


@dataclass
class RemoteStore:
    """A `Store` that reads and writes the supervisor's tier of the same name."""

    _link: Link
    name: str
    max_entry_size: int
    occupancy: Occupancy = field(default_factory=Occupancy)
    damaged: int = 0

    def shard_of(self, key: bytes) -> str:
        return ""

    async def get_many(self, keys: Sequence[bytes], now: float) -> list[Entry | None]:
        if (found := await self._link.ask(SupervisorCalls.read_tier, self.name, keys)) is None:
            raise StoreError("the supervisor does not answer")
        return [Entry(*fields) if fields else None for fields in found]

    async def put_many(self, entries: Sequence[Entry], now: float) -> None:
        fields = [each.fields() for each in entries]
        if not await self._link.ask(SupervisorCalls.write_tier, self.name, fields):
            raise StoreError("the supervisor does not answer")

    # The supervisor does the rest for its own store.

    async def open(self) -> None:
        pass

    async def tidy(self, generations: Mapping[str, bytes], now: float) -> None:
        pass

    async def erase_entries(self, erasure: Erasure, progress: Progress) -> None:
        pass

    async def close(self) -> None:
        pass
