"""Gives a worker a control plane, by passing each call to its supervisor's over the link."""

import asyncio
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from infercache.app.control import ControlPlane
from infercache.app.workers.calls import Steered, SupervisorCalls
from infercache.app.workers.link import Link
from infercache.app.workers.local_cache import WorkerCache
from infercache.app.workers.offers import Offer
from infercache.coherence.samples import Sample
from infercache.coherence.sampling import Checks, Sampling
from infercache.config.prefixes import Prompt
from infercache.models.coordinator import Coordinator, Storing, Tally
from infercache.models.state import Model
from infercache.protocol.outcome import Reason
from infercache.protocol.status import Metadata, Reply
from infercache.reuse.neighbours import Nearest, Point
from infercache.telemetry import transfer
from infercache.telemetry.counters import Counters, Usage
from infercache.upstream.replica import Replica
from infercache.upstream.replicas import Placement
from infercache_backends.entry import Entry

if TYPE_CHECKING:
    from infercache.frontends.http.loads import Whole
    from infercache.upstream.http_request import HttpRequest

_SHORT_DEADLINE_SECONDS = 3.0
"""A caller with more time than this needs no timer, as the link itself gives up soon enough."""


class RemoteControlPlane(ControlPlane):
    """A worker's control plane. `SupervisorService` answers its calls."""

    def __init__(
        self, link: Link, memory: WorkerCache, pins_only: bool, clock: Callable[[], float]
    ) -> None:
        """`pins_only` says that the local tier is off, so that memory is only for pins."""
        self.coordinator = RemoteCoordinator(link, memory, pins_only)
        self.sampling = Sampling(self._verify, clock)
        self.neighbour_index = RemoteNeighbourIndex(link)
        self._link = link

    async def discover(self, name: str) -> None:
        await self._link.ask(SupervisorCalls.discover, name)

    async def send_load(
        self, method: str, message: bytes, metadata: Metadata, timeout: float | None
    ) -> Reply | None:
        return await self._link.insist(
            SupervisorCalls.send_load, method, message, metadata, timeout
        )

    async def send_http_load(self, model: str, request: "HttpRequest") -> "Whole | None":
        return await self._link.insist(SupervisorCalls.send_http_load, model, request)

    async def totals(self) -> Counters:
        """Returns only the counts of lookups, which are all that a worker's services show."""
        lookups = await self._link.ask(SupervisorCalls.count_lookups)
        transfer.absorb(counters := Counters(), lookups or {})
        return counters

    async def _verify(self, sample: Sample, checks: Checks) -> None:
        """Offers a sampled hit to the supervisor, and learns when the model is next due."""
        offer = Offer.of(sample, checks.last_batch)
        if (verify_at := await self._link.ask(SupervisorCalls.verify, offer)) is not None:
            sample.query.model.trust.verify_at = verify_at


class RemoteCoordinator(Coordinator):
    """The cache core's coordinator in a worker. The supervisor makes every check on an entry."""

    def __init__(self, link: Link, memory: WorkerCache, pins_only: bool) -> None:
        self._link = link
        self._memory = memory
        self._pins_only = pins_only

    async def store(
        self, model: Model, entries: list[Entry], patience: float | None
    ) -> list[Storing]:
        if not any(map(self._is_for_memory, entries)):
            return [Storing.FULL] * len(entries)
        if not self._link.has_room(self._link.store_bound):
            return [Storing.BUSY] * len(entries)
        self._memory.report_uses()  # first, as they bear on what is evicted for these
        fields = [entry.fields() for entry in entries]
        results = self._link.ask(SupervisorCalls.store, model.name, fields)
        # A supervisor that is slow must not cost the caller an answer that is already here.
        if patience is not None and 0 < patience < _SHORT_DEADLINE_SECONDS:
            await asyncio.wait([results], timeout=patience / 2)
            if not results.done():
                return [Storing.BUSY] * len(entries)
        return await results or [Storing.BUSY] * len(entries)

    def promote(self, model: Model, entry: Entry) -> None:
        if self._is_for_memory(entry):
            self._link.tell_if_idle(SupervisorCalls.promote, model.name, entry.fields())

    def forget(self, key: bytes) -> None:
        self._link.tell(SupervisorCalls.forget, key)

    def tally(self, model: Model, reply: Tally) -> None:
        address = reply.replica.address if reply.replica else ""
        fields = reply.version, reply.generation, reply.sent, reply.replied, reply.answers
        self._link.tell(SupervisorCalls.tally, model.name, address, fields)

    def note_unsplittable(self, model: Model, kind: int, reason: Reason) -> None:
        model.unsplittable[kind] = reason  # this worker's next call must not wait to hear of it
        self._link.tell(SupervisorCalls.note_unsplittable, model.name, kind, reason)

    def retire_changed(self, model: Model, generation: bytes) -> None:
        self._link.tell(SupervisorCalls.retire_changed, model.name, generation)

    async def steer(
        self, model: Model, prompt: Prompt | None, affinity: bytes | None, to: Replica | None
    ) -> tuple[int, Placement | None]:
        replicas, prefixes = model.catalog.replicas, model.policy.rule.prefixes
        if to is None and (affinity is not None or not (prefixes and prefixes.affinity)):
            to = replicas.pick(affinity)
        chosen = to.address if to else None
        told = await self._link.ask(SupervisorCalls.steer, model.name, prompt, chosen)
        retained, address, kept = told or Steered(0, "", [])

        def choose(usable: Sequence[Replica]) -> Replica:
            return min(usable, key=lambda each: (each.address != address, each.load))

        def on_answer(usage: Usage | None) -> None:
            if prompt is not None and kept:
                note = SupervisorCalls.note_answer
                self._link.tell(note, model.name, kept, prompt.frame, usage)

        return retained, Placement(choose, lambda _: None, on_answer) if address else None

    def _is_for_memory(self, entry: Entry) -> bool:
        """Whether an entry is worth sending. Without a local tier, only a pinned one is."""
        return not self._pins_only or entry.key in self._memory.pinned


class RemoteNeighbourIndex:
    """A worker's `NeighbourIndex`. The vectors are all in the supervisor."""

    def __init__(self, link: Link) -> None:
        self._link = link

    async def nearest(self, point: Point) -> Nearest | None:
        return await self._link.ask(SupervisorCalls.nearest, point)

    def add(self, model: Model, key: bytes, message: bytes, point: Point) -> None:
        self._link.tell(SupervisorCalls.index, model.name, key, message, point)
