"""Stand-ins in a worker for the parts that only its supervisor has. `desk.py` answers them."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from infercache.app.workers.link import Link
from infercache.app.workers.local_cache import WorkerCache
from infercache.app.workers.offers import Offer
from infercache.coherence.samples import Sample
from infercache.coherence.sampling import Checks
from infercache.config.prefixes import Prompt
from infercache.models.coordinator import Coordinator, Storing, Tally
from infercache.models.state import Model
from infercache.protocol.outcome import Reason
from infercache.reuse.neighbours import Nearest, Point
from infercache.upstream.replica import Replica
from infercache.upstream.replicas import Placement
from infercache_backends.entry import Entry
from infercache_backends.erasure import Erasure, Progress
from infercache_backends.store import Occupancy, StoreError

_SHORT_DEADLINE_SECONDS = 3.0
"""With more time than this, the link itself gives up soon enough."""


class SupervisorProxy(Coordinator):
    """A worker's Coordinator, NeighbourIndex, and checks of sampled hits."""

    def __init__(self, link: Link, memory: WorkerCache, pins_only: bool) -> None:
        self._link = link
        self._memory = memory
        self._pins_only = pins_only

    async def store(
        self, model: Model, entries: list[Entry], patience: float | None
    ) -> list[Storing]:
        """A supervisor that is slow must not cost the caller an answer that is already here."""
        if self._pins_only and self._memory.pinned.isdisjoint(entry.key for entry in entries):
            return [Storing.FULL] * len(entries)
        self._memory.report_uses()  # first, as they bear on what is evicted for these
        receipt = self._link.ask("put", model.name, [entry.fields() for entry in entries])
        if patience is not None and 0 < patience < _SHORT_DEADLINE_SECONDS:
            await asyncio.wait([receipt], timeout=patience / 2)
            if not receipt.done():
                return [Storing.STORED] * len(entries)
        results: list[Storing] | None = await receipt
        return results or [Storing.FULL] * len(entries)

    def promote(self, model: Model, entry: Entry) -> None:
        if not self._pins_only or entry.key in self._memory.pinned:
            self._link.tell("put", model.name, [entry.fields()])

    def forget(self, key: bytes) -> None:
        self._link.tell("delete", key)

    def tally(self, model: Model, reply: Tally) -> None:
        address = reply.replica.address if reply.replica else ""
        times = reply.sent, reply.replied, reply.answers
        self._link.tell("tally", model.name, address, reply.version, reply.generation, *times)

    def note_unsplittable(self, model: Model, kind: int, reason: Reason) -> None:
        model.unsplittable[kind] = reason
        self._link.tell("unsplittable", model.name, kind, reason)

    async def steer(
        self, model: Model, prompt: Prompt | None, affinity: bytes | None, to: Replica | None
    ) -> tuple[int, Placement | None]:
        replicas, prefixes = model.catalog.replicas, model.policy.rule.prefixes
        if to is None and (affinity is not None or not (prefixes and prefixes.affinity)):
            to = replicas.pick(affinity)
        told = await self._link.ask("steer", model.name, prompt, to.address if to else None)
        retained, address = told or (0, None)

        def choose(usable: Sequence[Replica]) -> Replica:
            return min(usable, key=lambda each: (each.address != address, each.load))

        return retained, Placement(choose, lambda _: None) if address else None

    async def nearest(self, point: Point) -> Nearest | None:
        nearest: Nearest | None = await self._link.ask("nearest", point)
        return nearest

    def add(self, model: Model, key: bytes, message: bytes, point: Point) -> None:
        self._link.tell("index", model.name, key, message, point)

    def retire_changed(self, model: Model, generation: bytes) -> None:
        self._link.tell("changed", model.name, generation)

    async def check(self, sample: Sample, checks: Checks) -> None:
        verify_at = await self._link.ask("verify", Offer.of(sample, checks.last_batch))
        if verify_at is not None:
            sample.query.model.trust.verify_at = verify_at


@dataclass
class StoreProxy:
    """A Store that only one process may open."""

    _link: Link
    name: str
    max_entry_size: int
    occupancy: Occupancy = field(default_factory=Occupancy)
    damaged: int = 0

    def shard_of(self, key: bytes) -> str:
        return ""

    async def get_many(self, keys: Sequence[bytes], now: float) -> list[Entry | None]:
        if (found := await self._link.ask("read", self.name, keys)) is None:
            raise StoreError("the supervisor does not answer")
        return [Entry(*fields) if fields else None for fields in found]

    async def put_many(self, entries: Sequence[Entry], now: float) -> None:
        if not await self._link.ask("write", self.name, [each.fields() for each in entries]):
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
