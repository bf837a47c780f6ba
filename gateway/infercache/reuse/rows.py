"""Answers a batch row by row, and sends upstream only the distinct rows that are missing."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from time import perf_counter_ns

from infercache.cache.bypass import forward
from infercache.cache.fill import Fill, Filler
from infercache.cache.freshness import is_fresh
from infercache.cache.model import Model, Scope
from infercache.cache.outcome import NOT_CACHED, Answer, labelled, outcome, with_distance
from infercache.cache.path import Cache, Pending
from infercache.cache.query import Query
from infercache.cache.verify import Verifier
from infercache.reuse.row_check import RowCheck
from infercache.reuse.similar import Probe, Similarity
from infercache.telemetry.outcomes import Reason, Status
from infercache.wire.call import Call
from infercache.wire.request import Request, RequestReader
from infercache.wire.response import with_id
from infercache.wire.rows import Batch, UnsplittableError, join_replies, split_reply
from infercache.wire.status import Reply
from infercache_backends.entry import Entry
from infercache_backends.tiered import LOCAL, Tiers

_VIA = ("rows",)


@dataclass(slots=True)
class Assembly:
    """One call's rows, as they are gathered."""

    call: Call
    model: Model
    scope: Scope
    batch: Batch
    keys: list[bytes]
    hits: dict[bytes, Entry]
    tier: str = LOCAL
    fetched: dict[bytes, bytes] = field(default_factory=dict)
    reason: Reason | None = None
    distance: float | None = None
    """The farthest of the rows that were answered by a neighbour, if any was."""

    def missing(self) -> dict[bytes, int]:
        """Each distinct row that is still wanted, with its first place in the batch."""
        places: dict[bytes, int] = {}
        for index, key in enumerate(self.keys):
            if key not in self.hits and key not in self.fetched:
                places.setdefault(key, index)
        return places

    def queries(self) -> list[Query]:
        """One for each missing row."""
        return [self.query(key, self.batch.row(index)) for key, index in self.missing().items()]

    def query(self, key: bytes, request: Request) -> Query:
        return Query(self.call, request, self.model, self.scope, key)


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
        if self._tiers.slow:
            await self._from_slow_tiers(rows)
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
        if rows.call.head.control.only_if_cached and rows.missing():
            return labelled(NOT_CACHED, outcome(Status.MISS, Reason.ONLY_IF_CACHED))
        # Another's batch can fail for a row that is not ours, so the second round joins none.
        for may_join in (not rows.call.head.control.no_cache, False):
            if rows.missing() and (ending := await self._from_upstream(rows, may_join)):
                return ending
        if not rows.query(b"", rows.batch.request).is_current:
            return await self._whole(rows, Reason.RETIRED)  # or old and new rows would be mixed
        return self._joined(rows, None) or await self._whole(rows, Reason.ROWS_DIFFER)

    async def _from_slow_tiers(self, rows: Assembly) -> None:
        """The lookups start in one turn of the loop, and so reach each tier as one batch."""
        for found in await asyncio.gather(*map(self._cache.lookup.find, rows.queries())):
            if found and is_fresh(found.entry, rows.model, rows.call.head.control, self._clock()):
                rows.hits[found.entry.key] = found.entry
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
            batch, whole = rows.batch, len(own) == rows.batch.size
            message = (
                batch.request.message if whole else batch.message([*own.values()], batch.request.id)
            )
            if refusal := flights.refusal(len(message)):
                return labelled(refusal, outcome(Status.MISS, Reason.OVERLOADED))
            query = rows.query(b"", self._reader.read(message))
            fill = await flights.start(list(own), self._fill(query, list(own)), len(message)).wait()
            if fill.reply.code or (whole and not fill.rows):
                return labelled(fill.reply, outcome(Status.MISS, fill.reason))
            if not fill.rows:
                return await self._whole(rows, fill.reason)
            rows.fetched |= fill.rows
            rows.reason = fill.reason
            if whole:
                return self._labelled(rows, fill.reply, 0)
        for key, flight in joined.items():
            if flight.given_up:
                continue  # while this call waited for its own rows
            fill = await flight.wait()
            if body := fill.rows.get(key) if fill.rows else None:
                rows.fetched[key] = body
        return None

    async def _fill(self, query: Query, keys: Sequence[bytes]) -> Fill:
        asked = self._clock()
        fill = await self._filler.fetch(query, rows=len(keys))
        fill.rows = {}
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
            row = Query(query.call, query.request, query.model, query.scope, key)
            fill.reason = self._filler.store(row, body, asked) or fill.reason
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
        if rows.distance is None and (
            now >= rows.model.verify_at or created < rows.model.oldest_hit
        ):
            assembled = Entry(b"", rows.model.name, b"", body, created, now, now, 0.0)
            self._verifier.note_hit(rows.query(b"".join(rows.keys[:4]), request), assembled, now)
        hit = sum(key in hits for key in rows.keys) if fetched else len(rows.keys)
        return self._labelled(
            rows, Reply(with_id(body, request.id)), hit, int(max(0, now - created))
        )

    def _labelled(self, rows: Assembly, reply: Reply, hit: int, age: int = 0) -> Answer:
        size, counts = rows.batch.size, rows.model.counts
        counts.rows += size
        counts.rows_hit += hit
        rows.scope.counts.seconds_saved += hit * rows.model.cost
        if rows.distance is not None:
            what = outcome(Status.SIMILAR, rows.reason, "", None, _VIA)
        elif hit == size:
            what = outcome(Status.HIT, None, rows.tier, age, _VIA)
        else:
            what = outcome(
                Status.PARTIAL if hit else Status.MISS, rows.reason, "", age if hit else None, _VIA
            )
        answer = labelled(reply, what)
        answer.trailers += ((b"infercache-rows-hit", b"%d" % hit),)
        return answer if rows.distance is None else with_distance(answer, rows.distance)
