"""A sampled hit in plain values, for a worker to offer to its supervisor for verification."""

from typing import NamedTuple

from infercache.apis.by_name import api_named
from infercache.cache.plan import Mode, Query
from infercache.coherence.samples import Sample
from infercache.models.table import ModelTable
from infercache.protocol.call import Call
from infercache.protocol.status import Metadata


class PlainQuery(NamedTuple):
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
        """None if its answers have been retired since."""
        model, api = models.known.get(self.model), api_named(self.api)
        request = api.unpack(self.message)
        version = model.policy.version_for(request.version) if model else None
        if model is None or version is None or version.keyspace.digest != self.keyspace:
            return None
        call = Call.on_behalf(self.metadata).keying(model.policy.header_filter.addresses)
        query = Query(self.mode, api, call, request, model, version, self.keys)
        query.batch = api.batch(request) if self.is_batch else None
        return query


class Offer(NamedTuple):
    """Either part may be missing."""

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
        batch = self.last_batch.revive(models) if self.last_batch else None
        if self.query is None or (query := self.query.revive(models)) is None:
            return None, batch
        return Sample(query, self.bodies, self.created, self.taken_at, query.model.policy), batch
