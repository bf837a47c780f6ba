"""Calls that the cache does not answer: they go straight upstream, deadline and all."""

import time
from collections.abc import Callable

from infercache.cache.fill import Filler
from infercache.cache.freshness import is_fresh
from infercache.cache.lookup import Lookup
from infercache.cache.outcome import NOT_CACHED, Answer, labelled, outcome
from infercache.cache.query import Query
from infercache.models.state import Model
from infercache.protocol.call import Call
from infercache.protocol.compare import same_answer
from infercache.protocol.key import derive_key
from infercache.protocol.request import Envelope, Request
from infercache.protocol.response import inspect_reply
from infercache.protocol.status import Code, Reply, RpcError
from infercache.telemetry.logs import log
from infercache.telemetry.outcomes import Reason, Status
from infercache.transport.methods import MODEL_INFER
from infercache.upstream.replica import Replica


def affinity_of(call: Call, envelope: Envelope) -> bytes | None:
    """What ties a request to one replica: its client's shared memory, or its sequence."""
    if envelope.shared_memory:
        return call.peer.encode()
    return envelope.sequence


async def forward(call: Call, request: Request, model: Model) -> Reply:
    return (await _send(call, request, model))[1]


async def _send(call: Call, request: Request, model: Model) -> tuple[Replica | None, Reply]:
    message, placement = model.steer(request)
    try:
        replica, reply = await model.catalog.replicas.call(
            MODEL_INFER,
            message,
            call.headers,
            call.time_left(),
            affinity=affinity_of(call, request.envelope),
            placement=placement,
        )
    except RpcError as error:
        return None, error.reply
    if model.facts is None and reply.code is Code.OK:
        model.catalog.note_served(model.name)
    return replica, reply


class Bypass:
    def __init__(self, lookup: Lookup, filler: Filler, clock: Callable[[], float]) -> None:
        self._lookup = lookup
        self._filler = filler
        self._clock = clock

    async def answer(self, call: Call, request: Request, model: Model, reason: Reason) -> Answer:
        control = call.head.control
        if control.only_if_cached:
            reply = NOT_CACHED
        elif (
            reason is Reason.SHADOW
            and not (request.bypass or control.bypass)
            and (scope := model.scope_for(request.envelope.version))
        ):
            key = derive_key(scope.keyspace, call.head, request)
            reply = await self._shadow(Query(call, request, model, scope, key))
        else:
            reply = await forward(call, request, model)
        return labelled(reply, outcome(Status.BYPASS, reason))

    async def _shadow(self, query: Query) -> Reply:
        """Keeps the cache as if it were in use, and counts what it would have got wrong."""
        model, counts = query.model, query.model.counts.shadow
        found = await self._lookup.find(query, counts_as_use=True)
        asked, entry = self._clock(), found.entry if found else None
        if entry is not None and not is_fresh(entry, model, query.call.head.control, asked):
            entry = None
        sent = time.monotonic()
        replica, reply = await _send(query.call, query.request, model)
        seconds = time.monotonic() - sent
        counts.lookups += 1
        counts.hits += entry is not None
        body, fault = inspect_reply(reply.body, query.scope.version)
        if replica is None or reply.code or fault or body is None:
            return reply
        model.tally(replica, query.scope, sent)
        model.observe_cost(seconds)
        if entry is not None:
            counts.seconds_saved += seconds
            if same_answer(entry.body, body, model.rule.tolerance):
                return reply
            counts.differed += 1
            log.warning("a cached answer would have differed", model=model.name)
        self._filler.store(query, body, asked)
        return reply
