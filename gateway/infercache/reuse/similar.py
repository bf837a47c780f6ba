"""After an exact miss, answers with the nearest cached request's answer, if that is safe enough."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, TypeVar
from weakref import WeakKeyDictionary

from infercache.cache.freshness import is_fresh, is_outage
from infercache.cache.outcome import Answer, from_entry, with_distance
from infercache.cache.query import Query
from infercache.coherence.verification import Verifier
from infercache.config.reuse import Similar, Tolerance
from infercache.models.state import Model
from infercache.protocol.compare import same_answer, same_argmax
from infercache.protocol.key import derive_key
from infercache.protocol.request import Request, RequestReader
from infercache.protocol.response import inspect_reply
from infercache.reuse.embedding import Embedding, Vector
from infercache.reuse.threshold import Threshold
from infercache.reuse.witnesses import Witnesses
from infercache.telemetry.outcomes import Reason, Status
from infercache_backends.entry import Entry
from infercache_backends.memory.store import MemoryStore
from infercache_backends.tiers.stack import LOCAL
from infercache_protos import inference

if TYPE_CHECKING:
    from infercache_backends.vectors.partitions import Vectors

_EXACTLY = Tolerance(rtol=0, atol=0)
_EMBED_SECONDS, _SEARCH_SECONDS = 5.0, 1.0

_Result = TypeVar("_Result")


@dataclass(slots=True)
class Probe:
    """What the index had for one request."""

    query: Query
    how: Similar
    partition: bytes
    vector: Vector
    threshold: Threshold
    neighbour: Entry | None = None
    distance: float = 0.0
    serve: bool = False
    audited: bool = False
    """It could have been served, but goes upstream to see whether that would have been right."""


class Similarity:
    def __init__(
        self,
        local: MemoryStore,
        embedding: Embedding,
        verifier: Verifier,
        clock: Callable[[], float],
    ) -> None:
        self._local = local
        self._embedding = embedding
        self._clock = clock
        self._reader = RequestReader()
        self._witnesses = Witnesses(verifier, self._reader)
        self._vectors: Vectors | None = None
        self._thresholds: WeakKeyDictionary[Model, dict[tuple[bytes, Similar], Threshold]] = (
            WeakKeyDictionary()
        )

    def close(self) -> None:
        if self._vectors is not None:
            self._vectors.close()

    async def on_miss(self, query: Query, fetch: Callable[[], Awaitable[Answer]]) -> Answer:
        """An answer that is only similar is given before any fill starts, so none can store it."""
        probe = await self.probe(query)
        if probe and probe.serve and probe.neighbour:
            query.scope.counts.spared += 1
            query.scope.counts.seconds_saved += probe.neighbour.cost
            answer = from_entry(
                probe.neighbour, query.request.id, Status.SIMILAR, LOCAL, self._clock()
            )
            return with_distance(answer, probe.distance)
        answer = await fetch()
        if probe is None or answer.outcome.status is Status.COALESCED:
            return answer  # the caller whose request was sent learns from it
        if not answer.code and answer.outcome.is_exact:
            body, flaw = inspect_reply(answer.body, query.scope.version)
            if body is not None and flaw is None:
                self.learn(probe, body)
        elif answer.outcome.reason is Reason.ERROR and not is_outage(answer):
            self._judge(probe, None)
        return answer

    async def probe(self, query: Query) -> Probe | None:
        """None if the request has no usable vector."""
        how, counts = query.model.rule.similar, query.model.counts.similar
        names = [tensor.name for tensor in query.request.envelope.parsed.inputs]
        if how is None or how.input not in names:
            counts.unusable += 1
            return None
        index = names.index(how.input)
        embedded = await _in_time(query, _EMBED_SECONDS, self._embedding.of(query, how, index))
        if embedded is None:
            counts.unusable += 1
            return None
        vector, space = embedded
        others = derive_key(
            query.scope.keyspace, query.call.head, self._without(query.request, index)
        )
        partition = others + space + how.metric.encode()
        probe = Probe(query, how, partition, vector, self._threshold(query, how, space))
        nearest = await _in_time(query, _SEARCH_SECONDS, self._index().nearest(partition, vector))
        now, control = self._clock(), query.call.head.control
        entry = self._local.peek(nearest.key, now) if nearest and nearest.key != query.key else None
        counts.lookups += 1
        if nearest and entry and query.is_current and is_fresh(entry, query.model, control, now):
            probe.neighbour, probe.distance = entry, nearest.distance
            if not control.exact:
                probe.serve, probe.audited = probe.threshold.decide(
                    nearest.distance, may_audit=not control.only_if_cached
                )
        counts.threshold = probe.threshold.distance
        if probe.serve and entry:
            self._local.get(entry.key, now)
            counts.served += 1
            self._witnesses.note_served(query, entry, now)
        return probe

    def learn(self, probe: Probe, body: bytes) -> None:
        """The exact answer shows whether the neighbour was right. If stored, it is indexed."""
        self._judge(probe, body)
        query, now = probe.query, self._clock()
        entry = self._local.peek(query.key, now)
        if entry is None or entry.attached:
            return
        vectors = self._index()
        if vectors.has_room(probe.partition):
            kept = self._witnesses.allot(query)
            attached = vectors.weight(probe.partition, probe.vector) + kept
            self._local.put(replace(entry, attached=attached), now)
            if self._local.peek(query.key, now):
                vectors.add(probe.partition, probe.how.metric, query.key, probe.vector)
                if kept:
                    self._witnesses.keep(query)
            else:
                self._local.put(entry, now)

    def _judge(self, probe: Probe, body: bytes | None) -> None:
        """`body` is None if the upstream refused the request, which no neighbour agrees with."""
        model, neighbour = probe.query.model, probe.neighbour
        if neighbour is None or not probe.query.is_current:
            return
        agreed = body is not None and _agree(probe.how, model, neighbour.body, body)
        probe.threshold.observe(probe.distance, agreed=agreed, audited=probe.audited)
        counts = model.counts.similar
        counts.audits += probe.audited
        counts.audits_differed += probe.audited and not agreed
        counts.threshold = probe.threshold.distance

    def _index(self) -> "Vectors":
        if self._vectors is None:
            from infercache_backends.vectors.partitions import Vectors  # usearch is an extra

            self._vectors = Vectors()
            self._local.on_detach = self._detach
        return self._vectors

    def _detach(self, key: bytes) -> None:
        self._index().remove(key)
        self._witnesses.drop(key)

    def _threshold(self, query: Query, how: Similar, space: bytes) -> Threshold:
        """Evidence is of one version, generation and embedding, and is dropped with them."""
        known = self._thresholds.setdefault(query.model, {})
        digest = query.scope.keyspace.digest
        if (digest + space, how) not in known:
            live = tuple(scope.keyspace.digest for scope in query.model.scopes.values())
            for key in [k for k in known if k[0].startswith(digest) or not k[0].startswith(live)]:
                del known[key]
            known[digest + space, how] = Threshold(how)
        return known[digest + space, how]

    def _without(self, request: Request, index: int) -> Request:
        """The request with that input's contents blanked: all that must be equal."""
        if request.tensors:
            tensors = [b"" if at == index else raw for at, raw in enumerate(request.tensors)]
            return Request(b"", request.envelope, b"", tensors, None)
        blanked = inference.ModelInferRequest()
        blanked.CopyFrom(request.envelope.parsed)
        blanked.inputs[index].ClearField("contents")
        return self._reader.read(blanked.SerializeToString())


async def _in_time(query: Query, seconds: float, work: Awaitable[_Result]) -> _Result | None:
    """An embedding or a search that hangs must leave the upstream time to answer."""
    if (time_left := query.call.time_left()) is not None:
        seconds = min(seconds, time_left / 3)
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            return await work
    return None


def _agree(how: Similar, model: Model, one: bytes, other: bytes) -> bool:
    if how.agree == "argmax":
        return same_argmax(one, other)
    return same_answer(
        one, other, _EXACTLY if how.agree == "equal" else how.tolerance or model.rule.tolerance
    )
