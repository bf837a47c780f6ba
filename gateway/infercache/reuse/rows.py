"""Answers a batch row by row, and sends upstream only the distinct rows that are missing."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import replace
from time import perf_counter_ns

from infercache.cache.bypass import forward
from infercache.cache.fill import Fill, Filler
from infercache.cache.flight import Flight
from infercache.cache.freshness import is_fresh, is_outage, is_refusal
from infercache.cache.outcome import NOT_CACHED, Answer, labelled, outcome
from infercache.cache.path import Cache, Pending
from infercache.cache.query import Query
from infercache.coherence.verification import Verifier
from infercache.models.state import Model, Scope
from infercache.protocol.call import Call
from infercache.protocol.request import Request, RequestReader
from infercache.protocol.response import with_id
from infercache.protocol.rows import Batch, UnsplittableError, join_replies, split_reply
from infercache.protocol.status import Reply
from infercache.reuse.assembly import Assembly
from infercache.reuse.row_check import RowCheck
from infercache.reuse.similar import Probe, Similarity
from infercache.telemetry.outcomes import Reason, Status
from infercache_backends.entry import Entry
from infercache_backends.tiers.stack import LOCAL, Tiers


class Rows:
    def __init__(
        self,
        cache: Cache,
        tiers: Tiers,
        filler: Filler,
        verifier: Verifier,
        similarity: Similarity,
        clock: Callable[[], float],
    ) -> None:
        self._cache = cache
        self._tiers = tiers
        self._filler = filler
        self._verifier = verifier
        self._similarity = similarity
        self._clock = clock
        self._reader = RequestReader()
        self._check = RowCheck(self._reader)
        verifier.rows_depend = self._check.rows_depend

    def answer(self, call: Call, request: Request, model: Model, scope: Scope) -> Answer | Pending:
        """If memory holds every row, at once."""
        started = perf_counter_ns()
        if model.has_too_many_rows(request):
            return self._cache.bypass.answer(call, request, model, Reason.BATCH_TOO_LARGE)
        if reason := self._check.obstacle(request, model, scope):
            return self._cache.bypass.answer(call, request, model, reason)
        try:
            batch = Batch(request, self._reader)
        except UnsplittableError:
            return self._cache.bypass.answer(call, request, model, Reason.NOT_A_BATCH)
        keys = batch.keys(scope.keyspace, call.head)
        now, control, get = self._clock(), call.head.control, self._tiers.local.get
        hits = {
            key: entry
            for key in keys
            if (entry := get(key, now)) is not None and is_fresh(entry, model, control, now)
        }
        rows = Assembly(call, model, scope, batch, keys, hits)
        if len(hits) == len(set(keys)) and (answer := self._joined(rows, started)):
            return answer
        return self._gather(rows, started)

    async def _gather(self, rows: Assembly, started: int) -> Answer:
        if self._tiers.slow or rows.model.grace:
            await self._look_further(rows)
        if not rows.missing() and (answer := self._joined(rows, started)):
            return answer
        rows.scope.counts.misses += 1
        rows.scope.counts.miss_ns += perf_counter_ns() - started
        probes = await self._from_neighbours(rows) if rows.model.rule.similar else []
        try:
            return await self._fetch_the_rest(rows)
        finally:
            for probe in probes:
                if body := rows.fetched.get(probe.query.key):
                    self._similarity.learn(probe, body)

    async def _fetch_the_rest(self, rows: Assembly) -> Answer:
        rule, control = rows.model.rule, rows.call.head.control
        if stale := self._stale(rows, rule.stale_while_refresh):
            if not control.only_if_cached:
                self._refresh(rows, rows.missing())
            return stale
        if control.only_if_cached and rows.missing():
            return labelled(NOT_CACHED, outcome(Status.MISS, Reason.ONLY_IF_CACHED))
        # Another's batch can fail for a row that is not ours, so the second round joins none.
        for may_join in (not control.no_cache, False):
            if rows.missing() and (ending := await self._from_upstream(rows, may_join)):
                stale = self._stale(rows, rule.stale_if_error) if is_outage(ending) else None
                return stale or ending
        if not rows.is_current:
            return await self._whole(rows, Reason.RETIRED)  # or old and new rows would be mixed
        return self._joined(rows, None) or await self._whole(rows, Reason.ROWS_DIFFER)

    def _stale(self, rows: Assembly, grace: float) -> Answer | None:
        whole = rows.with_stale(grace, self._clock()) if grace else None
        answer = self._joined(whole, None) if whole else None
        rows.scope.counts.spared += answer is not None
        return answer

    async def _look_further(self, rows: Assembly) -> None:
        """The lookups start in one turn of the loop, and so reach each tier as one batch."""
        for found in await asyncio.gather(*map(self._cache.lookup.find, rows.queries())):
            if found:
                fresh = is_fresh(found.entry, rows.model, rows.call.head.control, self._clock())
                (rows.hits if fresh else rows.expired)[found.entry.key] = found.entry
                rows.tier = rows.tier if found.tier == LOCAL else found.tier

    async def _from_neighbours(self, rows: Assembly) -> list[Probe]:
        """Returns the probes of the rows that must still be fetched."""
        probes = list(
            filter(None, await asyncio.gather(*map(self._similarity.probe, rows.queries())))
        )
        for probe in probes:
            if probe.serve and probe.neighbour:
                rows.hits[probe.query.key] = probe.neighbour
                rows.distance = max(rows.distance or 0.0, probe.distance)
        return [probe for probe in probes if not probe.serve]

    async def _from_upstream(self, rows: Assembly, may_join: bool) -> Answer | None:
        """Returns an answer only if the call must end with it."""
        missing = rows.missing()
        flights = self._filler.flights
        joined = {key: flight for key in missing if may_join and (flight := flights.find(key))}
        if own := {key: index for key, index in missing.items() if key not in joined}:
            if isinstance(launched := self._launch(rows, own), Reply):
                return labelled(launched, outcome(Status.MISS, Reason.OVERLOADED))
            fill, whole = await launched.wait(), len(own) == rows.batch.size
            if fill.reply.code or (whole and not fill.rows):
                return labelled(fill.reply, outcome(Status.MISS, fill.reason))
            if not fill.rows:
                return await self._whole(rows, fill.reason)
            rows.fetched |= fill.rows
            rows.reason = fill.reason
            if whole:
                return rows.answer(fill.reply, 0)
        for key, flight in joined.items():
            if flight.given_up:
                continue  # while this call waited for its own rows
            fill = await flight.wait()
            if body := fill.rows.get(key) if fill.rows else None:
                rows.fetched[key] = body
            elif is_refusal(fill.reply):
                rows.expired.pop(key, None)
        return None

    def _refresh(self, rows: Assembly, places: dict[bytes, int]) -> None:
        """Fills in the background those that are not under way, if there is room."""
        own = {key: index for key, index in places.items() if not self._filler.flights.find(key)}
        if own and not isinstance(launched := self._launch(rows, own), Reply):
            launched.leave_running()

    def _launch(self, rows: Assembly, places: dict[bytes, int]) -> Flight[Fill] | Reply:
        """One flight for these rows, or why there is no room for it."""
        batch, flights, keys = rows.batch, self._filler.flights, list(places)
        if len(keys) == batch.size:
            message = batch.request.message
        else:
            message = batch.message([*places.values()], batch.request.id)
        if refusal := flights.refusal(len(message)):
            return refusal
        query = rows.query(b"", self._reader.read(message))
        return flights.start(keys, self._fill(query, keys, set(rows.expired)), len(message))

    async def _fill(self, query: Query, keys: Sequence[bytes], expired: set[bytes]) -> Fill:
        asked = self._clock()
        fill = await self._filler.fetch(query, rows=len(keys))
        fill.rows = {}
        if is_refusal(fill.reply):
            for key in keys:  # it does not say which row it refuses
                if key in expired or self._tiers.local.peek(key, self._clock()):
                    self._filler.end_grace(replace(query, key=key))
        if fill.body is None or fill.reason:
            return fill
        try:
            fill.rows = dict(zip(keys, split_reply(fill.body, len(keys)), strict=True))
        except UnsplittableError:
            fill.reason = Reason.NOT_A_BATCH
            self._check.note_misfit(query.request, query.scope, fill.reason)
            return fill
        self._check.remember(query, len(keys))
        for key, body in fill.rows.items():
            fill.reason = self._filler.store(replace(query, key=key), body, asked) or fill.reason
        return fill

    async def _whole(self, rows: Assembly, reason: Reason | None) -> Answer:
        reply = await forward(rows.call, rows.batch.request, rows.model)
        return labelled(reply, outcome(Status.MISS, reason))

    def _joined(self, rows: Assembly, hit_since: int | None) -> Answer | None:
        """None if the rows do not fit together."""
        hits, fetched = rows.hits, rows.fetched
        try:
            body = join_replies(
                [hits[key].body if key in hits else fetched[key] for key in rows.keys]
            )
        except UnsplittableError:
            self._check.note_misfit(rows.batch.request, rows.scope, Reason.ROWS_DIFFER)
            return None
        now, request, counts = self._clock(), rows.batch.request, rows.scope.counts
        created = min([entry.created for entry in hits.values()], default=now)
        if hit_since is not None:
            counts.hits += 1
            counts.hit_ns += perf_counter_ns() - hit_since
        if rows.distance is None and not rows.is_stale:
            self._after_hit(rows, body, created, now)
        hit = sum(key in hits for key in rows.keys) if fetched else len(rows.keys)
        return rows.answer(Reply(with_id(body, request.id)), hit, int(max(0, now - created)))

    def _after_hit(self, rows: Assembly, body: bytes, created: float, now: float) -> None:
        model = rows.model
        if model.wants_verified(created, now):
            query = rows.query(b"".join(rows.keys[:4]), rows.batch.request)
            assembled = Entry(b"", model.name, b"", body, created, now, now, 0.0)
            self._verifier.note_hit(query, assembled, now)
        if model.refreshes_ahead:
            due = {key for key, entry in rows.hits.items() if self._cache.ahead.claim(entry, now)}
            if due:
                self._refresh(rows, rows.places(due))
