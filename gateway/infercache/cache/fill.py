"""Fetches answers upstream, once for all identical calls, and stores those that are sound."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from infercache.cache.flight import Flight, Flights
from infercache.cache.freshness import is_refusal, new_entry
from infercache.cache.outcome import Answer, labelled, outcome, relabelled
from infercache.cache.query import Query, Source
from infercache.protocol.response import inspect_reply, with_id
from infercache.protocol.status import Code, Reply, RpcError
from infercache.telemetry.outcomes import Reason, Status
from infercache.transport.methods import MODEL_INFER
from infercache_backends.store import Admission
from infercache_backends.tiers.stack import Tiers

_STATUS_DETAILS = b"grpc-status-details-bin"


@dataclass(slots=True)
class Fill:
    reply: Reply
    """As the upstream gave it to the caller whose request was sent."""
    sender_id: bytes
    body: bytes | None = None
    """The answer less its `id`, if there is one."""
    reason: Reason | None = None
    """Why it was not stored."""
    rows: dict[bytes, bytes] | None = None
    """If it was for a batch of rows: those of their answers that could be told apart, by key."""

    @property
    def age(self) -> int:
        """An answer made of cached steps is as old as the oldest of them."""
        return (self.reply.outcome.age or 0) if isinstance(self.reply, Answer) else 0

    def reply_for(self, request_id: bytes) -> Reply | None:
        """What another caller would have been told, or None if only the upstream can say."""
        reply = self.reply
        if self.rows is not None:
            return None
        if reply.code is Code.OK:
            return None if self.body is None else Reply(with_id(self.body, request_id))
        details = tuple(header for header in reply.trailers if header[0] == _STATUS_DETAILS)
        # Error texts can quote the id; the empty id is "in" every text, and so is never shared.
        if request_id != self.sender_id and (details or self.sender_id.decode() in reply.message):
            return None
        return Reply(trailers=details, code=reply.code, message=reply.message)


class Filler:
    def __init__(self, tiers: Tiers, flights: Flights[Fill], clock: Callable[[], float]) -> None:
        self._tiers = tiers
        self.flights = flights
        self._clock = clock

    async def answer(self, query: Query) -> Answer:
        for last_chance in (False, True):
            flight = None if query.call.head.control.no_cache else self.flights.find(query.key)
            if flight is None:
                break
            fill = await flight.wait()
            if fill.reply.transient and not last_chance:
                continue  # the first waiter to wake starts a new flight, and the rest join it
            if fill.age > query.call.head.control.max_age:
                break
            if reply := fill.reply_for(query.request.id):
                query.scope.counts.spared += not reply.code
                return labelled(reply, outcome(Status.COALESCED, fill.reason))
            break
        if refusal := self.flights.refusal(len(query.request.message)):
            return labelled(refusal, outcome(Status.MISS, Reason.OVERLOADED))
        fill = await self._launch(query).wait()
        if isinstance(fill.reply, Answer):
            return relabelled(replace(fill.reply), reason=fill.reason)
        return labelled(fill.reply, outcome(Status.MISS, fill.reason))

    def is_filling(self, query: Query) -> bool:
        return self.flights.find(query.key) is not None

    def refresh(self, query: Query) -> None:
        """Fills in the background, if there is room and it is not under way."""
        if not self.is_filling(query) and not self.flights.refusal(len(query.request.message)):
            self._launch(query).leave_running()

    def store(self, query: Query, body: bytes, asked: float) -> Reason | None:
        """Returns why the answer was not kept, if that is worth telling."""
        if not query.is_current:
            return Reason.RETIRED
        started = time.perf_counter_ns()
        now = self._clock()
        # This fill was sent, a refresh was sent and stored, and only then did this one land.
        if (stored := self._tiers.local.peek(query.key, now)) and asked < stored.created <= now:
            return None
        admission = self._tiers.put(new_entry(query, body, asked, now, stored), now)
        query.scope.counts.insert_ns += time.perf_counter_ns() - started
        return None if admission is Admission.STORED else Reason(admission.value)

    async def fetch(self, query: Query, rows: int = 1) -> Fill:
        """It has no deadline of its own: the flight table decides how long it may take."""
        model, request, version = query.model, query.request, query.scope.version
        sent = time.monotonic()
        message, placement = model.steer(request)
        try:
            replica, reply = await model.catalog.replicas.call(
                MODEL_INFER, message, query.call.headers, None, placement=placement, repeatable=True
            )
        except RpcError as error:
            return Fill(error.reply, request.id, reason=Reason.ERROR)
        if reply.code is not Code.OK:
            return Fill(reply, request.id, reason=Reason.ERROR)
        model.observe_cost((time.monotonic() - sent) / rows)
        body, reason = inspect_reply(reply.body, version)
        if reason is None:
            model.tally(replica, query.scope, sent)
        return Fill(reply, request.id, body, reason)

    def end_grace(self, query: Query) -> None:
        """The upstream now refuses this call, so its expired answer must not be served stale."""
        now = self._clock()
        entry = self._tiers.local.peek(query.key, now)
        if query.model.grace and (entry is None or entry.fresh_until <= now):
            self._tiers.forget(new_entry(query, b"", now, now, None), now)

    def _launch(self, query: Query) -> Flight[Fill]:
        return self.flights.start([query.key], self._fill(query), len(query.request.message))

    async def _fill(self, query: Query) -> Fill:
        asked = self._clock()
        fill = await (_from_source(query, query.source) if query.source else self.fetch(query))
        if fill.body is not None and fill.reason is None:
            fill.reason = self.store(query, fill.body, asked - fill.age)
        elif is_refusal(fill.reply):
            self.end_grace(query)
        return fill


async def _from_source(query: Query, source: Source) -> Fill:
    started = time.monotonic()
    answer = await source(query)
    fill = Fill(answer, query.request.id, reason=Reason.ERROR if answer.code else None)
    if not answer.code and answer.outcome.is_exact:
        query.model.observe_cost(time.monotonic() - started)
        fill.body, fill.reason = inspect_reply(answer.body, query.scope.version)
    return fill
