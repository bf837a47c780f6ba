"""After an exact miss, answers with the nearest cached request's answer, if that is safe enough."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import TypeVar
from weakref import WeakKeyDictionary

from infercache.cache.fetch import Fetch
from infercache.cache.fill import Filled, Filler
from infercache.cache.freshness import Freshness
from infercache.cache.lookup import Lookup
from infercache.cache.path import Verification
from infercache.cache.plan import Query
from infercache.config.reuse import Similar, Tolerance
from infercache.models.state import Lifetime, Model
from infercache.models.table import ModelTable
from infercache.protocol.kserve.compare import same_answer, same_argmax
from infercache.protocol.kserve.request import InferRequest, read_request, tensors_in
from infercache.protocol.outcome import Outcome, Reason, Status
from infercache.reuse.embedding import embed
from infercache.reuse.neighbours import LARGEST_KEPT, NeighbourIndex, Point
from infercache.reuse.steps import Infer
from infercache.reuse.threshold import Threshold
from infercache_backends.entry import Entry
from infercache_backends.store import LocalCache
from infercache_protos import inference

_EXACTLY = Tolerance(rtol=0, atol=0)
_EMBED_SECONDS, _SEARCH_SECONDS = 5.0, 1.0
_MAX_ROWS_PROBED = 128

_Result = TypeVar("_Result")


@dataclass(slots=True)
class Probe:
    """What the index had for one request."""

    query: Query
    how: Similar
    point: Point
    threshold: Threshold
    neighbour: Entry | None = None
    neighbours_request: bytes | None = None
    distance: float = 0.0
    serve: bool = False
    audited: bool = False
    """It could have been served, but goes upstream to see whether that would have been right."""


@dataclass
class Similarity:
    """Finds neighbours, decides whether to serve them, and learns from the answers that follow."""

    _models: ModelTable
    _local: LocalCache
    _index: NeighbourIndex
    _filler: Filler
    _verification: Verification
    _clock: Callable[[], float]
    _thresholds: WeakKeyDictionary[Lifetime, dict[tuple[bytes, Similar], Threshold]] = field(
        default_factory=WeakKeyDictionary
    )

    async def fill_many(self, infer: Infer, lookup: Lookup, fetch: Fetch) -> Outcome | Filled:
        """Lets near neighbours stand in for missing keys, fills the rest, and learns from those.

        A key that a neighbour stands in for is not filled, so no similar answer is stored.
        """
        keys = lookup.missing()[:_MAX_ROWS_PROBED]
        probed = await asyncio.gather(*(self._probe(lookup, key, infer) for key in keys))
        lookup.add_from(self._local, self._clock())  # an exact answer may have landed meanwhile
        probes = {k: p for k, p in zip(keys, probed, strict=True) if p and k not in lookup.found}
        for key, probe in probes.items():
            if probe.serve and probe.neighbour:
                lookup.found[key] = probe.neighbour
                lookup.distance = max(lookup.distance or 0.0, probe.distance)
                self._note_served(probe.query, probe.neighbour, probe.neighbours_request)
        result = await self._filler.fill_many(lookup, fetch)
        outcome = result if isinstance(result, Outcome) else None
        # Only the caller whose request was sent learns. A refused batch does not say which row.
        has_failed = outcome and (outcome.status, outcome.reason) == (Status.MISS, Reason.ERROR)
        for key, probe in probes.items():
            if body := lookup.computed.get(key):
                self._learn(probe, body)
            elif outcome and has_failed and not outcome.is_outage and not lookup.query.batch:
                self._judge(probe, None)
        return result

    async def _probe(self, lookup: Lookup, key: bytes, infer: Infer) -> Probe | None:
        """Finds a key's nearest neighbour, and decides whether to serve it.

        Returns None if the request has no usable vector.
        """
        query = lookup.query.only([key])
        how, counts, embedded = query.model.policy.similar, query.model.counts.similar, None
        names = [tensor.name for tensor in tensors_in(query.request).envelope.parsed.inputs]
        if how and how.input in names:
            embedding = embed(query, how, names.index(how.input), self._models, infer)
            embedded = await _in_time(query, _EMBED_SECONDS, embedding)
        if how is None or embedded is None:
            counts.unusable += 1
            return None
        vector, space = embedded
        others = _without(tensors_in(query.request), names.index(how.input))
        partition = query.api.key(query.version.keyspace, query.call.keyed, others)
        point = Point(partition + space + how.metric.encode(), how.metric, vector)
        probe = Probe(query, how, point, self._threshold(query, how, space))
        nearest = await _in_time(query, _SEARCH_SECONDS, self._index.nearest(point))
        now, control = self._clock(), query.call.control
        entry = self._local.peek(nearest.key, now) if nearest and nearest.key != key else None
        counts.lookups += 1
        if nearest and entry and query.is_current and lookup.judge(entry, now) is Freshness.FRESH:
            probe.neighbour, probe.distance = entry, nearest.distance
            probe.neighbours_request = nearest.message
            if not control.exact:
                probe.serve, probe.audited = probe.threshold.decide(
                    nearest.distance, may_audit=not control.only_if_cached
                )
        counts.threshold = probe.threshold.distance
        return probe

    def _note_served(self, query: Query, neighbour: Entry, message: bytes | None) -> None:
        """Counts a neighbour as served, and offers it for verification if its request was kept.

        It is verified with this caller's metadata, which is equal in all that is keyed.
        """
        now = self._clock()
        self._local.get(neighbour.key, now)  # counts as a use
        query.model.counts.similar.served += 1
        if message:
            asked = query.asking(query.call, read_request(message), [neighbour.key])
            self._verification.note_hit(asked, [neighbour.body], neighbour.created, now)

    def _learn(self, probe: Probe, body: bytes) -> None:
        """Judges the neighbour by the exact answer, and indexes that answer if it was stored."""
        self._judge(probe, body)
        query = probe.query
        message = tensors_in(query.request).message if query.request.size <= LARGEST_KEPT else b""
        self._index.add(query.model, query.keys[0], message, probe.point)

    def _judge(self, probe: Probe, body: bytes | None) -> None:
        """Tells the threshold whether the neighbour agreed with the upstream's answer.

        `body` is None if the upstream refused the request, which no neighbour agrees with.
        """
        model, neighbour = probe.query.model, probe.neighbour
        if neighbour is None or not probe.query.is_current:
            return
        agreed = body is not None and _agree(probe.how, model, neighbour.body, body)
        probe.threshold.observe(probe.distance, agreed=agreed, audited=probe.audited)
        counts = model.counts.similar
        counts.audits += probe.audited
        counts.audits_differed += probe.audited and not agreed
        counts.threshold = probe.threshold.distance

    def _threshold(self, query: Query, how: Similar, space: bytes) -> Threshold:
        """Returns the threshold for a query's version, generation and embedding.

        The thresholds of earlier ones are dropped, as their evidence no longer holds.
        """
        known = self._thresholds.setdefault(query.model.lifetime, {})
        digest = query.version.keyspace.digest
        if (digest + space, how) not in known:
            live = tuple(each.keyspace.digest for each in query.model.policy.versions.values())
            for key in [k for k in known if k[0].startswith(digest) or not k[0].startswith(live)]:
                del known[key]
            known[digest + space, how] = Threshold(how)
        return known[digest + space, how]


def _without(request: InferRequest, index: int) -> InferRequest:
    """Returns the request with one input blanked, which leaves what neighbours must share."""
    if request.tensors:
        tensors = [b"" if at == index else raw for at, raw in enumerate(request.tensors)]
        return InferRequest(b"", request.envelope, b"", tensors, None)
    blanked = inference.ModelInferRequest()
    blanked.CopyFrom(request.envelope.parsed)
    blanked.inputs[index].ClearField("contents")
    return read_request(blanked.SerializeToString())


async def _in_time(query: Query, seconds: float, work: Awaitable[_Result]) -> _Result | None:
    """Awaits `work` for at most `seconds`, or a third of the call's time. None if it is late.

    An embedding or a search that hangs must leave the upstream time to answer.
    """
    if (time_left := query.call.time_left()) is not None:
        seconds = min(seconds, time_left / 3)
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            return await work
    return None


def _agree(how: Similar, model: Model, one: bytes, other: bytes) -> bool:
    """Whether two answers are the same, as the rule's `similar.agree` defines it."""
    if how.agree == "argmax":
        return same_argmax(one, other)
    return same_answer(
        one,
        other,
        _EXACTLY if how.agree == "equal" else how.tolerance or model.policy.rule.tolerance,
    )
