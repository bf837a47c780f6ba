"""A sampled hit in plain values, for a worker to offer to its supervisor for verification."""

from typing import NamedTuple

from infercache.cache.plan import Mode, Query
from infercache.coherence.samples import Sample
from infercache.models.table import ModelTable
from infercache.protocol.call import Call
from infercache.protocol.kserve.request import read_request
from infercache.protocol.kserve.rows import Batch
from infercache.protocol.status import Metadata


class PlainQuery(NamedTuple):
    model: str
    keyspace: bytes
    mode: Mode
    metadata: Metadata
    message: bytes
    keys: list[bytes]
    is_batch: bool

    @classmethod
    def of(cls, query: Query) -> "PlainQuery":
        model, space = query.model.name, query.version.keyspace.digest
        asked = query.call.metadata, query.request.message, query.keys
        return cls(model, space, query.mode, *asked, query.batch is not None)

    def revive(self, models: ModelTable) -> Query | None:
        """None if its answers have been retired since."""
        model, request = models.known.get(self.model), read_request(self.message)
        version = model.policy.version_for(request.envelope.version) if model else None
        if model is None or version is None or version.keyspace.digest != self.keyspace:
            return None
        call = Call.on_behalf(self.metadata).keying(model.policy.header_filter.addresses)
        query = Query(self.mode, call, request, model, version, self.keys)
        query.batch = Batch(request) if self.is_batch else None
        return query


class Offer(NamedTuple):
    """Either part may be missing."""

    query: PlainQuery | None
    body: bytes
    created: float
    taken_at: float
    last_batch: PlainQuery | None

    @classmethod
    def of(cls, sample: Sample | None, last_batch: Query | None) -> "Offer":
        batch = PlainQuery.of(last_batch) if last_batch else None
        if sample is None:
            return cls(None, b"", 0.0, 0.0, batch)
        return cls(PlainQuery.of(sample.query), sample.body, sample.created, sample.taken_at, batch)

    def revive(self, models: ModelTable) -> tuple[Sample | None, Query | None]:
        batch = self.last_batch.revive(models) if self.last_batch else None
        if self.query is None or (query := self.query.revive(models)) is None:
            return None, batch
        return Sample(query, self.body, self.created, self.taken_at, query.model.policy), batch
