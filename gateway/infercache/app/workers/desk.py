"""The supervisor's answers to what its workers ask."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any

from infercache.app.parts import Parts
from infercache.app.workers.channel import Handlers
from infercache.app.workers.offers import Offer
from infercache.coherence.samples import Sample, behind_of
from infercache.config.prefixes import Prompt
from infercache.models.coordinator import Storing, Tally
from infercache.protocol.outcome import Reason
from infercache.reuse.neighbours import Point
from infercache.telemetry import transfer
from infercache_backends.entry import Entry, Fields


class Desk:
    """Where an answer depends on a change of state, the change is published first."""

    def __init__(
        self,
        parts: Parts,
        publish: Callable[[], None],
        ask_all: Callable[..., Awaitable[list[Any]]],
    ) -> None:
        self._parts = parts
        self._publish = publish
        self._ask_all = ask_all
        self._tiers = {tier.name: tier for tier in parts.tiers.slow}
        self.handlers: Handlers = {
            "used": parts.local.count_uses,
            "put": self._put,
            "delete": parts.coordinator.forget,
            "read": self._read,
            "write": self._write,
            "tally": self._tally,
            "unsplittable": self._unsplittable,
            "changed": self._changed,
            "steer": self._steer,
            "nearest": parts.indexer.nearest,
            "index": self._index,
            "verify": self._verify,
            "discover": self._discover,
            "lookups": self._lookups,
            **parts.errands,
        }

    def _put(self, name: str, entries: list[Fields]) -> list[Storing]:
        if (model := self._parts.models.known.get(name)) is None:
            return [Storing.RETIRED] * len(entries)
        return self._parts.coordinator.store(model, [Entry(*each) for each in entries], None)

    async def _read(self, tier: str, keys: Sequence[bytes]) -> list[Fields | None]:
        found = await asyncio.gather(*map(self._tiers[tier].get, keys))
        return [entry.fields() if entry else None for entry in found]

    def _write(self, tier: str, entries: Sequence[Fields]) -> bool:
        for fields in entries:
            self._tiers[tier].put(Entry(*fields))
        return True

    def _tally(self, name: str, address: str, *reply: Any) -> None:
        if model := self._parts.models.known.get(name):
            replica = model.catalog.replicas.at(address) or model.http_replicas.at(address)
            model.coordinator.tally(model, Tally(replica, *reply))

    def _unsplittable(self, name: str, kind: int, reason: Reason) -> None:
        if model := self._parts.models.known.get(name):
            model.coordinator.note_unsplittable(model, kind, reason)
            self._parts.models_changed()

    def _changed(self, name: str, generation: bytes) -> None:
        if model := self._parts.models.known.get(name):
            model.coordinator.retire_changed(model, generation)

    def _steer(self, name: str, prompt: Prompt | None, address: str | None) -> tuple[int, str]:
        """The tokens to retain, and the replica's address: the one given, or else the best."""
        model = self._parts.models.known.get(name)
        if model is None or model.keep_warm is None or not model.catalog.replicas.all:
            return 0, ""
        retained, placement = model.keep_warm.steer(prompt)
        if placement is None:
            return retained, ""
        if address is None:
            return retained, model.catalog.replicas.pick(None, placement).address
        if replica := model.catalog.replicas.at(address):
            placement.note(replica)
        return retained, address

    def _index(self, name: str, key: bytes, message: bytes, point: Point) -> None:
        if model := self._parts.models.known.get(name):
            self._parts.indexer.add(model, key, message, point)

    async def _verify(self, offer: Offer) -> float | None:
        """Returns when the model is next due."""
        if (sample := self._sample_in(offer)) is None:
            return None
        await self._parts.sampling.take_offer(sample, partial(self._other_samples, sample))
        self._publish()
        return sample.query.model.trust.verify_at

    async def _other_samples(self, like: Sample) -> list[Sample]:
        offers = await self._ask_all("sample", like.query.model.name, behind_of(like.query))
        return [sample for sample in map(self._sample_in, offers) if sample]

    def _sample_in(self, offer: Offer) -> Sample | None:
        sample, batch = offer.revive(self._parts.models)
        if batch:
            self._parts.sampling.note_batch(batch)
        return sample

    async def _discover(self, name: str) -> None:
        if (await self._parts.models.look_up(name)).policy.facts:
            self._publish()

    async def _lookups(self) -> dict[str, transfer.Transfer]:
        return transfer.copy_lookups(await self._parts.totals())
