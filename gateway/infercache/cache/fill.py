"""Gets the answers that a lookup lacks: once for all the calls that want them, and stores them."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from time import monotonic
from typing import Final, Protocol

from infercache.cache.flight import Flight, Flights
from infercache.cache.freshness import Freshness, age_of, judge, lifetime_of, new_entry
from infercache.cache.header_watch import HeaderWatch
from infercache.cache.lookup import Lookup
from infercache.cache.plan import Mode, Query
from infercache.protocol.cache_control import CacheControl
from infercache.protocol.kserve.columns import UnsplittableError
from infercache.protocol.kserve.rows import split_reply
from infercache.protocol.outcome import Outcome, Reason, Status
from infercache.protocol.status import Code, Reply, failure
from infercache.protocol.verbatim import Verbatim
from infercache.upstream.calls import refuses_headers
from infercache.upstream.replica import Replica
from infercache_backends.entry import Entry
from infercache_backends.store import Admission
from infercache_backends.tiers.stack import Tiers

NOT_CACHED: Final = failure(
    Code.NOT_FOUND, "the answer is not cached, and the call is only-if-cached"
)

Fetch = Callable[[Query], Awaitable[tuple[Replica | None, Reply]]]
"""Computes a query's answer, and says which replica gave it, if one did."""


def ask_upstream(query: Query) -> Awaitable[tuple[Replica | None, Reply]]:
    return query.model.infer(query.call, query.request, is_fill=True)


class Receipts(Protocol):
    """In a worker, whose local cache takes nothing at once: the supervisor stores for it."""

    async def confirm(self, query: Query, reason: Reason | None) -> Reason | None:
        """Waits until every worker can see what was put or deleted under its keys.

        `reason` is why the answers seemed not to be stored. It returns why they were not.
        """


class Landing:
    """What a flight brought back."""

    is_sound: bool = False
    age: int = 0
    """An answer made of cached steps is as old as the oldest of them."""
    insert_seconds: float = 0.0

    def __init__(self, query: Query, reply: Reply, reason: Reason | None) -> None:
        self.query = query
        self.reply = reply
        """As the caller whose request was sent gets it."""
        self.bodies: dict[bytes, bytes] = {}
        """The answers that other callers can be given, by key and less their `id`."""
        self.reason = reason
        """Why they were not stored."""


@dataclass
class Filler:
    """Owns a miss's flights, errors, stale answers and storing."""

    _tiers: Tiers
    _flights: Flights[Landing]
    _clock: Callable[[], float]
    receipts: Receipts | None = None
    header_watch: HeaderWatch = field(default_factory=HeaderWatch)

    async def fill_many(self, lookup: Lookup, fetch: Fetch) -> Outcome | None:
        """Completes the lookup, or returns the outcome that ends the call instead.

        If it does neither, the request has no rows after all, and `lookup.reason` says why.
        """
        only_if_cached = lookup.query.call.control.only_if_cached
        if not (missing := self._still_missing(lookup)):
            return None
        if lookup.take_stale(Freshness.STALE_WHILE_REFRESH, self._clock()):
            if not only_if_cached:
                self.refresh(lookup, missing, fetch)
            return None
        if only_if_cached:
            return Outcome.of(NOT_CACHED, Status.MISS, Reason.ONLY_IF_CACHED)
        self.header_watch.note_miss(lookup.query)
        outcome = await self._fetch_missing(lookup, missing, fetch)
        is_outage = outcome is not None and outcome.is_outage
        if is_outage and lookup.take_stale(Freshness.STALE_IF_ERROR, self._clock()):
            lookup.reason = None
            return None
        return outcome

    def _still_missing(self, lookup: Lookup) -> list[bytes]:
        """Looks in memory again. Nothing may be awaited between this and joining or launching.

        A flight stores its answers before it leaves the table. So one that landed while this call
        awaited a slow tier or a neighbour is seen here, and one that has not is seen in the table.
        """
        lookup.add_from(self._tiers.local, self._clock())
        return lookup.missing()

    async def _fetch_missing(
        self, lookup: Lookup, missing: list[bytes], fetch: Fetch
    ) -> Outcome | None:
        """Joins the flights that are under way, and launches one for the other keys."""
        query = lookup.query
        # After a passing error, the first waiter to wake launches again and the rest join it.
        joins_left = 0 if query.call.control.no_cache else 2
        while missing:
            joined = {k: f for k in missing if joins_left and (f := self._flights.find(k))}
            joins_left = max(0, joins_left - 1)
            if own := [key for key in missing if key not in joined]:
                outcome = await self._fetch_own(lookup, own, fetch)
                if outcome or own[0] not in lookup.fetched:
                    return outcome
            for key, flight in joined.items():
                if (landing := await self._flights.wait(flight)) is None:
                    continue  # it was given up while this call waited for its own
                is_same_request = landing.query.keys == query.keys
                if key in landing.bodies and landing.age <= query.call.control.max_age:
                    lookup.fetched[key] = landing.bodies[key]
                    lookup.reason = lookup.reason or landing.reason
                elif not (joins_left and is_same_request and landing.reply.transient):
                    if is_same_request and (error := _shared_error(landing, query)):
                        return Outcome.of(error, Status.COALESCED, Reason.ERROR)
                    joins_left = 0  # another's batch can fail for a row that is not ours
                    if _is_refusal(landing.reply):
                        lookup.expired.pop(key, None)
            missing = self._still_missing(lookup)
        return None

    async def _fetch_own(self, lookup: Lookup, keys: list[bytes], fetch: Fetch) -> Outcome | None:
        """An error, or the reply to the caller's very request, goes to it as it came."""
        if refusal := self._flights.refusal(lookup.query.model):
            return Outcome.of(refusal, Status.MISS, Reason.OVERLOADED)
        if (landing := await self._flights.wait(self._launch(lookup, keys, fetch))) is None:
            return Outcome.of(failure(Code.UNAVAILABLE, "the fill was given up"), Status.MISS)
        lookup.reason, lookup.insert_seconds = landing.reason, landing.insert_seconds
        if landing.is_sound:
            lookup.computed |= landing.bodies
        # A route's refusal may quote the body or count its inputs, so the caller's own is sent.
        is_of_the_part = landing.reply.code is Code.INVALID_ARGUMENT and landing.reply.verbatim
        if (is_of_the_part or not landing.reply.code) and landing.query is not lookup.query:
            lookup.fetched |= landing.bodies
            return None
        outcome = Outcome.of(landing.reply, Status.MISS, landing.reason)
        if landing.bodies and lookup.query.batch is not None:
            outcome.via, outcome.rows_hit = ("rows",), 0
        return outcome

    def refresh(self, lookup: Lookup, keys: list[bytes], fetch: Fetch) -> None:
        """Fills in the background those that are not under way, if there is room."""
        own = [key for key in keys if not self.is_filling(key)]
        if own and self._flights.may_refresh(lookup.query.model):
            self._flights.leave_refreshing(self._launch(lookup, own, fetch))

    def is_filling(self, key: bytes) -> bool:
        return self._flights.find(key) is not None

    def _launch(self, lookup: Lookup, keys: list[bytes], fetch: Fetch) -> Flight[Landing]:
        query = lookup.query.only(keys)
        return self._flights.launch(query.model, keys, self._fly(query, fetch, set(lookup.expired)))

    async def _fly(self, query: Query, fetch: Fetch, expired: set[bytes]) -> Landing:
        """One flight, from the asking until its answers are stored."""
        asked, sent = self._clock(), monotonic()
        replica, reply = await fetch(query)
        if _is_refusal(reply):
            self._end_grace(query, expired)
        landing = self._land(query, replica, reply, asked, sent)
        if self.receipts is not None:
            landing.reason = await self.receipts.confirm(query, landing.reason)
        return landing

    def _land(
        self, query: Query, replica: Replica | None, reply: Reply, asked: float, sent: float
    ) -> Landing:
        """Checks the reply, cuts it into an answer for each key, and stores them."""
        body, fault = query.storable(reply)
        # Steps that were reused loosely say so themselves, and are no cause for concern.
        is_loose_by_steps = fault is Reason.INEXACT and query.mode is Mode.WHOLE_BY_STEPS
        landing = Landing(query, reply, None if is_loose_by_steps else fault)
        if body is None or (fault and query.mode is Mode.ROWS):
            return landing
        if fault:  # those who wait would have been told the same
            landing.bodies = {query.keys[0]: body}
            return landing
        query.model.tally(replica, query.version, sent, len(query.keys))
        try:
            bodies = split_reply(body, len(query.keys)) if query.mode is Mode.ROWS else [body]
        except UnsplittableError as error:
            landing.reason = query.note_misfit(error, Reason.NOT_A_BATCH)
            return landing
        landing.bodies = {key: bodies[row] for row, key in enumerate(query.keys)}
        landing.is_sound = True
        landing.age, started = age_of(reply), monotonic()
        for key, body in landing.bodies.items():
            landing.reason = self.store(query, key, body, asked, reply) or landing.reason
        landing.insert_seconds = monotonic() - started
        return landing

    def store(
        self, query: Query, key: bytes, body: bytes, asked: float, reply: Reply
    ) -> Reason | None:
        """Stores one answer of a reply. Returns why it was not kept, if that is worth telling."""
        if not query.is_current:
            return Reason.RETIRED
        now, asked = self._clock(), asked - age_of(reply)
        if is_overtaken(asked, stored := self._tiers.local.peek(key, now), now):
            return None
        entry = new_entry(query, key, body, asked, now, stored, lifetime_of(reply))
        admission = self._tiers.put(entry, now)
        return None if admission is Admission.STORED else Reason(admission.value)

    def _end_grace(self, query: Query, expired: set[bytes]) -> None:
        """The upstream now refuses this request, so no expired answer to it may be served."""
        now, policy = self._clock(), query.model.policy
        for key in query.keys if policy.grace else ():
            entry = self._tiers.local.peek(key, now)
            # It does not say which row it refuses, and a slow tier may hold the others fresh.
            is_suspect = query.mode is not Mode.ROWS or key in expired
            if (
                judge(entry, query.model, CacheControl(), now) is not Freshness.FRESH
                if entry
                else is_suspect
            ):
                self._tiers.forget(new_entry(query, key, b"", now, now), now)


def is_overtaken(asked: float, stored: Entry | None, now: float) -> bool:
    """A fill was sent, a refresh was sent and stored, and only then did the first one land."""
    return stored is not None and asked < stored.created <= now


def _is_refusal(reply: Reply) -> bool:
    """An error about the request or its caller, after which no stale answer may be served."""
    return bool(reply.code) and not reply.is_outage


def _shared_error(landing: Landing, query: Query) -> Reply | None:
    """The error that this caller would have been given too; None if only the upstream can say."""
    reply, sender_id = landing.reply, landing.query.request.id
    if not reply.code or refuses_headers(reply):
        return None
    if reply.verbatim is not None:
        return _shared_response(reply, reply.verbatim.for_others, landing.query, query)
    # Error texts can quote the id; the empty id is "in" every text, and so is never shared.
    if query.request.id != sender_id and (reply.details or sender_id.decode() in reply.message):
        return None
    return Reply(trailers=reply.details, code=reply.code, message=reply.message)


def _shared_response(
    error: Reply, response: Verbatim | None, sender: Query, query: Query
) -> Reply | None:
    """The same for a route, whose error may quote any header, or a body that is spelt otherwise."""
    own = [
        value for name, value in sender.call.metadata if (name, value) not in query.call.metadata
    ]
    if response is None or any(value in response.body for value in own):
        return None
    if not sender.may_share(error, response.body):
        return None
    if query.batch is not None and query.request.outgoing() != sender.request.outgoing():
        return None
    shared = Reply(code=error.code, message=error.message)
    shared.verbatim = response
    return shared
