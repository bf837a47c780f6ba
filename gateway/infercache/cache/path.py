"""The path of one ModelInfer call through the cache."""

from collections.abc import Callable, Coroutine
from time import perf_counter_ns
from typing import Any

from infercache.cache.fill import Fill, Filler
from infercache.cache.flight import Flights
from infercache.cache.forward import forward
from infercache.cache.freshness import is_fresh
from infercache.cache.header_watch import HeaderWatch
from infercache.cache.model import Model
from infercache.cache.outcome import Answer, labelled, outcome
from infercache.cache.query import Query
from infercache.telemetry.outcomes import Reason, Status
from infercache.wire.call import Call
from infercache.wire.key import derive_key
from infercache.wire.request import Request
from infercache.wire.response import with_id
from infercache.wire.status import Code, failure
from infercache_backends.memory import MemoryStore

Pending = Coroutine[Any, Any, Answer]

_HIT, _OK = Status.HIT, Code.OK  # an enum's attributes are slow to look up
_NOT_CACHED = failure(Code.NOT_FOUND, "the answer is not cached, and the call is only-if-cached")


class Cache:
    def __init__(
        self, local: MemoryStore, flights: Flights[Fill], filler: Filler, clock: Callable[[], float]
    ) -> None:
        self._local = local
        self._flights = flights
        self._filler = filler
        self._clock = clock
        self._header_watch = HeaderWatch()

    def answer(self, call: Call, request: Request, model: Model) -> Answer | Pending:
        """A hit in memory is answered at once; anything else must be awaited."""
        control, version = call.head.control, request.envelope.version
        if (
            reason := model.bypass
            or request.bypass
            or (Reason.NO_STORE if control.no_store else None)
        ):
            return self._bypass(call, request, model, reason)
        scope = model.scopes.get(version) or model.scope_for(version)
        if scope is None:
            return self._bypass(call, request, model, Reason.UNKNOWN_VERSION)

        started = perf_counter_ns()
        key = derive_key(scope.keyspace, call.head, request)
        now = self._clock()
        entry = self._local.get(key, now)
        counts = scope.counts
        if entry is not None and is_fresh(entry, control, now):
            counts.hits += 1
            counts.hit_ns += perf_counter_ns() - started
            hit = outcome(
                _HIT, None, "local", int(now - entry.created) if now > entry.created else 0
            )
            return Answer(with_id(entry.body, request.id), hit.trailers, (), _OK, "", hit)
        counts.misses += 1
        counts.miss_ns += perf_counter_ns() - started
        return self._miss(Query(call, request, model, scope, key))

    async def _miss(self, query: Query) -> Answer:
        control = query.call.head.control
        if control.only_if_cached:
            return labelled(_NOT_CACHED, outcome(Status.MISS, Reason.ONLY_IF_CACHED))
        self._header_watch.note_miss(query)
        for last_chance in (False, True):
            flight = None if control.no_cache else self._flights.find(query.key)
            if flight is None:
                break
            fill = await flight.wait()
            if fill.transient and not last_chance:
                continue  # the first waiter to wake starts a new flight, and the rest join it
            if reply := fill.reply_for(query.request.id):
                return labelled(reply, outcome(Status.COALESCED, fill.reason))
            break
        fill = await self._flights.start(query.key, self._filler.fill(query)).wait()
        return labelled(fill.reply, outcome(Status.MISS, fill.reason))

    async def _bypass(self, call: Call, request: Request, model: Model, reason: Reason) -> Answer:
        only_if_cached = call.head.control.only_if_cached
        reply = _NOT_CACHED if only_if_cached else await forward(call, request, model)
        return labelled(reply, outcome(Status.BYPASS, reason))
