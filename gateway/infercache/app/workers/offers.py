"""Carries sampled hits from the workers to their supervisor, which verifies one for them all."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from infercache.apis.by_name import unpacked
from infercache.cache.plan import Mode, Query
from infercache.coherence.samples import Sample
from infercache.coherence.sampling import Checks, Sampling, is_due
from infercache.models.table import ModelTable
from infercache.models.trust import Standing
from infercache.protocol.call import Call
from infercache.protocol.status import Metadata


class PlainQuery(NamedTuple):
    """A query in values that can be pickled."""

    model: str
    keyspace: bytes
    mode: Mode
    api: str
    metadata: Metadata
    message: bytes
    keys: list[bytes]
    is_batch: bool

    @classmethod
    def of(cls, query: Query) -> "PlainQuery":
        model, space = query.model.name, query.version.keyspace.digest
        asked = query.call.metadata, query.api.pack(query.request), query.keys
        return cls(model, space, query.mode, query.api.name, *asked, query.batch is not None)

    def revive(self, models: ModelTable) -> Query | None:
        """Makes the query again in this process. Returns None if its answers are retired."""
        if (model := models.known.get(self.model)) is None:
            return None
        facts = model.policy.facts
        api, request = unpacked(
            self.api, self.message, [facts.route] if facts and facts.route else []
        )
        version = model.policy.version_for(request.version)
        if version is None or version.keyspace.digest != self.keyspace:
            return None
        call = Call.on_behalf(self.metadata).keying(model.policy.header_filter.addresses)
        query = Query(self.mode, api, call, request, model, version, self.keys)
        query.batch = api.batch(request) if self.is_batch else None
        return query


class Offer(NamedTuple):
    """A worker's sampled hit and its last batch, in plain values. Either may be missing."""

    query: PlainQuery | None
    bodies: list[bytes]
    created: float
    taken_at: float
    last_batch: PlainQuery | None

    @classmethod
    def of(cls, sample: Sample | None, last_batch: Query | None) -> "Offer":
        batch = PlainQuery.of(last_batch) if last_batch else None
        if sample is None:
            return cls(None, [], 0.0, 0.0, batch)
        return cls(
            PlainQuery.of(sample.query), sample.bodies, sample.created, sample.taken_at, batch
        )

    def revive(self, models: ModelTable) -> tuple[Sample | None, Query | None]:
        """Makes the sample and the batch again in this process, unless they are retired."""
        batch = self.last_batch.revive(models) if self.last_batch else None
        if self.query is None or (query := self.query.revive(models)) is None:
            return None, batch
        return Sample(query, self.bodies, self.created, self.taken_at, query.model.policy), batch


def give_up_sample(checks: Checks, behind: str, now: float) -> Offer:
    """Takes, in a worker, the sample that it would have had verified next, as an offer."""
    sampler = checks.samplers.named(behind)
    sample, sampler.sample = sampler.sample, None
    if sample is None or sample.has_lapsed(now):
        return Offer.of(None, checks.last_batch)
    sampler.note_check(sample, now)
    return Offer.of(sample, checks.last_batch)


async def verify_offered(
    sampling: Sampling,
    sample: Sample,
    gather_others: Callable[[], Awaitable[list[Sample]]],
    clock: Callable[[], float],
) -> None:
    """Runs, in the supervisor, the check that a worker found due, unless another's has met it.

    An inherited or doubted answer is checked itself. A periodic check takes the best sample of any
    worker, as a lone process would take the best of all its hits.
    """
    query, model = sample.query, sample.query.model
    checks = sampling.checks_of(model)
    if model.trust.is_inherited(sample.created):
        if model.trust.standing is Standing.INHERITED:
            await asyncio.wait([checks.running or sampling.begin(sample)])
        return
    if checks.running:
        await asyncio.wait([checks.running])
    if query.is_in_doubt(sample.created) and query.is_current:
        await asyncio.wait([checks.running or sampling.begin(sample)])
        return
    sampler = checks.samplers.of(query, sample.created)
    if is_due(model, sampler, clock()):
        for other in await gather_others():
            sampler.consider(other)
    if query.is_current:
        sampling.note_hit(query, sample.bodies, sample.created, clock())
    if checks.running:
        await asyncio.wait([checks.running])
