"""The path of one ModelInfer call through the cache."""

from collections.abc import Callable, Coroutine
from functools import partial
from time import perf_counter_ns
from typing import Any

from infercache.cache.bypass import Bypass
from infercache.cache.fill import Filler
from infercache.cache.freshness import is_fresh, is_outage
from infercache.cache.header_watch import HeaderWatch
from infercache.cache.lookup import Lookup
from infercache.cache.outcome import NOT_CACHED, Answer, from_entry, labelled, outcome
from infercache.cache.query import Query, Source
from infercache.cache.refresh_ahead import RefreshAhead
from infercache.coherence.verification import Verifier
from infercache.models.state import Model
from infercache.protocol.call import Call
from infercache.protocol.key import derive_key
from infercache.protocol.request import Request
from infercache.telemetry.outcomes import Reason, Status
from infercache_backends.entry import Entry
from infercache_backends.tiers.stack import LOCAL, Found, Tiers

Pending = Coroutine[Any, Any, Answer]

_HIT = Status.HIT  # an enum's attributes are slow to look up


class Cache:
    def __init__(
        self, tiers: Tiers, filler: Filler, verifier: Verifier, clock: Callable[[], float]
    ) -> None:
        self._local = tiers.local
        self._filler = filler
        self._verifier = verifier
        self._clock = clock
        self.lookup = Lookup(tiers, filler, verifier, clock)
        self.bypass = Bypass(self.lookup, filler, clock)
        self.ahead = RefreshAhead(tiers.local)
        self.try_similar: Callable[[Query, Callable[[], Pending]], Pending] | None = None
        self._header_watch = HeaderWatch()

    def answer(
        self, call: Call, request: Request, model: Model, source: Source | None = None
    ) -> Answer | Pending:
        """A hit in memory is answered at once; anything else must be awaited."""
        head, version = call.head, request.envelope.version
        if reason := model.bypass or request.bypass or head.control.bypass:
            return self.bypass.answer(call, request, model, reason)
        scope = model.scopes.get(version) or model.scope_for(version)
        if scope is None:
            return self.bypass.answer(call, request, model, Reason.UNKNOWN_VERSION)

        started = perf_counter_ns()
        key = derive_key(scope.keyspace, head, request)
        now = self._clock()
        entry = self._local.get(key, now)
        if entry is None or not is_fresh(entry, model, head.control, now):
            return self._beyond_memory(
                Query(call, request, model, scope, key, source), perf_counter_ns() - started
            )
        counts = scope.counts
        counts.hits += 1
        counts.hit_ns += perf_counter_ns() - started
        counts.seconds_saved += entry.cost
        # Model.wants_verified, without the call.
        if now >= model.verify_at or entry.created < model.oldest_hit or model.refreshes_ahead:
            self._after_hit(Query(call, request, model, scope, key, source), entry, now)
        return from_entry(entry, request.id, _HIT, LOCAL, now)

    async def _beyond_memory(self, query: Query, spent_ns: int) -> Answer:
        started = perf_counter_ns() - spent_ns
        found = await self.lookup.find(query)
        now, counts = self._clock(), query.scope.counts
        if found is None or not is_fresh(found.entry, query.model, query.call.head.control, now):
            counts.misses += 1
            counts.miss_ns += perf_counter_ns() - started
            if query.model.rule.similar and self.try_similar:
                return await self.try_similar(query, partial(self._miss, query, found))
            return await self._miss(query, found)
        counts.hits += 1
        counts.hit_ns += perf_counter_ns() - started
        counts.seconds_saved += found.entry.cost
        self._after_hit(query, found.entry, now)
        return from_entry(found.entry, query.request.id, _HIT, found.tier, now)

    async def _miss(self, query: Query, expired: Found | None) -> Answer:
        rule, only_if_cached = query.model.rule, query.call.head.control.only_if_cached
        if stale := self._stale(query, expired, rule.stale_while_refresh):
            if not only_if_cached:
                self._filler.refresh(query)
            return stale
        if only_if_cached:
            return labelled(NOT_CACHED, outcome(Status.MISS, Reason.ONLY_IF_CACHED))
        self._header_watch.note_miss(query)
        answer = await self._filler.answer(query)
        if is_outage(answer) and (stale := self._stale(query, expired, rule.stale_if_error)):
            return stale
        return answer

    def _stale(self, query: Query, found: Found | None, grace: float) -> Answer | None:
        if found is None or not grace or not query.is_current:
            return None
        now = self._clock()
        if not is_fresh(found.entry, query.model, query.call.head.control, now, grace):
            return None
        query.scope.counts.spared += 1
        return from_entry(found.entry, query.request.id, Status.STALE, found.tier, now)

    def _after_hit(self, query: Query, entry: Entry, now: float) -> None:
        self._verifier.note_hit(query, entry, now)
        if query.model.refreshes_ahead and self.ahead.claim(entry, now):
            self._filler.refresh(query)
