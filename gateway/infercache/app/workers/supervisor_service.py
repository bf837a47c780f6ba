"""Answers a worker's calls in the supervisor, by passing them to the local control plane."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from infercache.app.local_control import LocalControlPlane
from infercache.app.workers.calls import Steered, SupervisorCalls, TallyFields
from infercache.app.workers.changes import ChangeTracker
from infercache.app.workers.offers import Offer, verify_offered
from infercache.coherence.samples import Sample, behind_of
from infercache.config.prefixes import Prompt
from infercache.models.coordinator import Storing, Tally
from infercache.protocol.outcome import Reason
from infercache.protocol.status import Metadata, Reply
from infercache.reuse.neighbours import Nearest, Point
from infercache.telemetry import transfer
from infercache.telemetry.counters import Usage
from infercache_backends.entry import Entry, Fields

if TYPE_CHECKING:
    from infercache.frontends.http.loads import Whole
    from infercache.upstream.http_request import HttpRequest


class SupervisorService(SupervisorCalls):
    """Turns names back into models and replicas, and calls what a lone process would call.

    Where a reply depends on a change of state, the change is published before the reply is sent.
    """

    def __init__(
        self,
        control: LocalControlPlane,
        changes: ChangeTracker,
        publish: Callable[[], None],
        gather_samples: Callable[[str, str], Awaitable[list[Offer]]],
    ) -> None:
        """`gather_samples` calls `WorkerCalls.give_sample` on every worker."""
        self._control = control
        self._models = control.models
        self._coordinator = control.coordinator
        self._changes = changes
        self._publish = publish
        self._gather_samples = gather_samples
        self._tiers = {tier.name: tier for tier in control.stores.tiers.slow}

    def store(self, model: str, entries: list[Fields]) -> list[Storing]:
        if (known := self._models.known.get(model)) is None:
            return [Storing.RETIRED] * len(entries)
        return self._coordinator.store(known, [Entry(*each) for each in entries], None)

    def promote(self, model: str, entry: Fields) -> None:
        if known := self._models.known.get(model):
            self._coordinator.promote(known, Entry(*entry))

    def forget(self, key: bytes) -> None:
        self._coordinator.forget(key)

    def count_uses(self, tags: list[int]) -> None:
        self._control.stores.local.count_uses(tags)

    async def read_tier(self, tier: str, keys: Sequence[bytes]) -> list[Fields | None]:
        found = await asyncio.gather(*map(self._tiers[tier].get, keys))
        return [entry.fields() if entry else None for entry in found]

    def write_tier(self, tier: str, entries: Sequence[Fields]) -> bool:
        for fields in entries:
            self._tiers[tier].put(Entry(*fields))
        return True

    def tally(self, model: str, address: str, reply: TallyFields) -> None:
        if known := self._models.known.get(model):
            replica = known.catalog.replicas.at(address) or known.http_replicas.at(address)
            self._coordinator.tally(known, Tally(replica, *reply))
            self._changes.note_change(model)  # its cost, which can wait for the next tick

    def note_unsplittable(self, model: str, kind: int, reason: Reason) -> None:
        if known := self._models.known.get(model):
            self._coordinator.note_unsplittable(known, kind, reason)
            self._control.followers.note_change(model)

    def retire_changed(self, model: str, generation: bytes) -> None:
        if known := self._models.known.get(model):
            self._coordinator.retire_changed(known, generation)

    def steer(self, model: str, prompt: Prompt | None, address: str | None) -> Steered:
        known = self._models.known.get(model)
        if known is None or known.keep_warm is None or not known.catalog.replicas.all:
            return Steered(0, "", [])
        retained, placement = known.keep_warm.steer(prompt)
        if prompt is None or placement is None:
            return Steered(retained, "", [])
        if address is None:
            address = known.catalog.replicas.pick(None, placement).address
        elif replica := known.catalog.replicas.at(address):
            placement.note(replica)
        kept = known.keep_warm.steering.kept.used_by(prompt)
        return Steered(retained, address, [prefix.prompt.id for prefix in kept])

    def note_answer(self, model: str, kept: list[str], frame: bytes, usage: Usage | None) -> None:
        if (known := self._models.known.get(model)) and known.keep_warm:
            for prefix in known.keep_warm.steering.kept.all:
                if prefix.prompt.id in kept:
                    prefix.note_answer(frame, usage)

    async def nearest(self, point: Point) -> Nearest | None:
        return await self._control.neighbour_index.nearest(point)

    def index(self, model: str, key: bytes, message: bytes, point: Point) -> None:
        if known := self._models.known.get(model):
            self._control.neighbour_index.add(known, key, message, point)

    async def verify(self, offer: Offer) -> float | None:
        if (sample := self._sample_in(offer)) is None:
            return None
        control, model = self._control, sample.query.model
        others = partial(self._samples_like, sample)
        await verify_offered(control.sampling, sample, others, control.runtime.clock)
        self._changes.note_change(model.name)
        self._publish()
        return model.trust.verify_at

    async def discover(self, model: str) -> None:
        if (await self._models.look_up(model)).policy.facts:
            self._publish()

    async def send_load(
        self, method: str, message: bytes, metadata: Metadata, timeout: float | None
    ) -> Reply:
        return await self._control.send_load(method, message, metadata, timeout)

    async def send_http_load(self, model: str, request: "HttpRequest") -> "Whole":
        return await self._control.send_http_load(model, request)

    async def count_lookups(self) -> dict[str, transfer.Transfer]:
        return transfer.copy_lookups(await self._control.totals())

    async def _samples_like(self, like: Sample) -> list[Sample]:
        """Gathers every worker's sample of the same model as this one."""
        offers = await self._gather_samples(like.query.model.name, behind_of(like.query))
        return [sample for sample in map(self._sample_in, offers) if sample]

    def _sample_in(self, offer: Offer) -> Sample | None:
        """Returns an offer's sample unless it is retired, and notes the batch that came with it."""
        sample, batch = offer.revive(self._models)
        if batch:
            self._control.sampling.note_batch(batch)
        return sample
