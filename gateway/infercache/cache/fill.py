"""Gets the answers that a lookup lacks, by joining flights that are under way or launching one."""

from collections.abc import Callable
from enum import Enum, auto
from functools import partial
from typing import Final

from infercache.cache.api import Sharing
from infercache.cache.fetch import Fetch, Fetcher, is_refusal
from infercache.cache.flight import GIVEN_UP, Flight, Flights, Stage
from infercache.cache.freshness import Freshness
from infercache.cache.growing import Reader
from infercache.cache.header_watch import HeaderWatch
from infercache.cache.lookup import Lookup
from infercache.cache.plan import Query
from infercache.protocol.http_response import HttpResponse
from infercache.protocol.outcome import Outcome, Reason, Status
from infercache.protocol.status import Code, Reply, failure
from infercache.upstream.calls import Lost
from infercache_backends.store import LocalCache

NOT_CACHED: Final = failure(
    Code.NOT_FOUND, "the answer is not cached, and the call is only-if-cached"
)
_JOINS: Final = 2
"""How many times a call may join others' flights before it must launch its own.

After an error that may pass, the first call to wake launches again and the rest join it.
"""


class Filled(Enum):
    """How a fill left its lookup, if it did not end the call with an outcome of its own."""

    COMPLETE = auto()  # every key now has an answer, or a stale one to stand in for it
    SEND_WHOLE = auto()  # the reply could not be cut into rows, and `lookup.reason` says why


class Filler:
    """Decides which flights a miss joins or launches, and what their results mean for it."""

    def __init__(
        self, memory: LocalCache, flights: Flights, fetcher: Fetcher, clock: Callable[[], float]
    ) -> None:
        self.fetcher = fetcher
        self.header_watch = HeaderWatch()
        self._memory = memory
        self._flights = flights
        self._passes = fetcher.passes
        self._clock = clock

    async def fill_many(self, lookup: Lookup, fetch: Fetch) -> Outcome | Filled:
        """Completes the lookup, or returns the outcome that ends the call instead."""
        only_if_cached = lookup.query.call.control.only_if_cached
        if not (missing := self._still_missing(lookup)):
            return Filled.COMPLETE
        if lookup.take_stale(Freshness.STALE_WHILE_REFRESH, self._clock()):
            if not only_if_cached:
                self.refresh(lookup, missing, fetch)
            return Filled.COMPLETE
        if only_if_cached:
            return Outcome.of(NOT_CACHED, Status.MISS, Reason.ONLY_IF_CACHED)
        self.header_watch.note_miss(lookup.query)
        result = await self._fetch_missing(lookup, missing, fetch)
        if isinstance(result, Filled) or not result.is_outage:
            return result
        if not lookup.take_stale(Freshness.STALE_IF_ERROR, self._clock()):
            return result
        result.discard()
        lookup.reason = None
        return Filled.COMPLETE

    def refresh(self, lookup: Lookup, keys: list[bytes], fetch: Fetch) -> None:
        """Launches a background flight for those keys that have none, if the limits allow it."""
        own = [key for key in keys if not self.is_filling(key, lookup.query)]
        if own and self._flights.may_refresh(lookup.query.model):
            self._flights.leave_refreshing(self._launch(lookup, own, fetch))

    def is_filling(self, key: bytes, query: Query) -> bool:
        """Whether the key has a flight that this query would join."""
        return self._flights.find(key, len(query.keys)) is not None

    def _still_missing(self, lookup: Lookup) -> list[bytes]:
        """Looks in memory again, and returns the keys that still have no answer.

        This closes a race. While a call waits, as for a slow tier, another call's flight for the
        same key can end. The first call saw nothing in memory before, and would see no flight now,
        so it would ask the upstream for an answer that is stored.

        A flight stores its answers before it leaves the table, so at any one moment a key's answer
        is in memory, or its flight is in the table, or both. Looking at both with no `await` in
        between therefore cannot miss it. So nothing may be awaited between this and `find`.
        """
        lookup.add_from(self._memory, self._clock())
        return lookup.missing()

    async def _fetch_missing(
        self, lookup: Lookup, missing: list[bytes], fetch: Fetch
    ) -> Outcome | Filled:
        """Joins the flights that are under way, and launches one for the other keys.

        A flight that was joined may bring nothing that this call can use. The call then goes round
        again, and after `_JOINS` rounds it stops joining and asks for itself.
        """
        query, rows = lookup.query, len(lookup.query.keys)
        if query.batch is not None and self._passes.has(_whole_batches_like(query)):
            return await self._fetch_own(lookup, query.keys, fetch)
        joins_left = 0 if query.call.control.no_cache else _JOINS
        while missing:
            joined: dict[bytes, Flight] = {}
            for key in missing if joins_left else []:
                flight = self._flights.find(key, rows)
                if flight is None or (joins_left == _JOINS and self._passes.has(key)):
                    continue
                # A caller whom the upstream has yet to judge must not pass on another's `Host`.
                if lookup.takes_stored or flight.query.request.host_name == query.request.host_name:
                    joined[key] = flight
            joins_left = max(0, joins_left - 1)
            if own := [key for key in missing if key not in joined]:
                result = await self._fetch_own(lookup, own, fetch)
                if result is not Filled.COMPLETE:
                    return result
            for key, flight in joined.items():
                if (reader := await self._wait(flight, query, False)) is not None:
                    return _streamed(flight, reader, Status.COALESCED)
                answer = flight.answer_for(key)
                if answer is not None and flight.age <= query.call.control.max_age:
                    lookup.fetched[key] = answer
                    lookup.reason = lookup.reason or flight.reason
                    continue
                if flight.stage is Stage.GIVEN_UP:
                    continue
                error = _error_for(query, flight)
                if (
                    joins_left
                    and flight.reply.transient
                    and (error or isinstance(flight.reply, Lost))
                ):
                    continue
                if error is not None:
                    return Outcome.of(error, Status.COALESCED, Reason.ERROR)
                joins_left = 0
                if is_refusal(flight.reply):
                    lookup.takes_stale = False
            missing = self._still_missing(lookup)
        return Filled.COMPLETE

    async def _fetch_own(self, lookup: Lookup, keys: list[bytes], fetch: Fetch) -> Outcome | Filled:
        """Launches a flight for these keys, and waits for it.

        If the flight carries the whole request, its reply is the call's outcome. If it carries only
        some rows, their answers go into the lookup; or its error ends the call, if that error
        stands for the whole batch.
        """
        query = lookup.query
        if refusal := self._flights.refusal(query.model):
            return Outcome.of(refusal, Status.MISS, Reason.OVERLOADED)
        flight = self._launch(lookup, keys, fetch)
        reader = await self._wait(flight, query, True)
        reply, answers = flight.reply, flight.answers
        lookup.reason, lookup.insert_seconds = flight.reason, flight.insert_seconds
        if flight.stage is Stage.GIVEN_UP:
            return Outcome.of(GIVEN_UP, Status.MISS)
        if answers.bodies and answers.fault is None:
            lookup.computed.update(zip(keys, answers.bodies, strict=True))
        if flight.is_part and not (reply.failed and _stands_for_batch(flight)):
            if not answers.bodies:
                if not reply.failed:
                    self._passes.add([_whole_batches_like(query)])
                return Filled.SEND_WHOLE
            lookup.fetched.update(zip(keys, answers.bodies, strict=True))
            return Filled.COMPLETE
        if reader is None:
            outcome = Outcome.of(reply, Status.MISS, flight.reason)
        else:
            outcome = _streamed(flight, reader, Status.MISS)
        is_by_rows = answers.fault is None and (answers.bodies or flight.stage is Stage.GROWING)
        if query.batch is not None and is_by_rows:
            outcome.via, outcome.rows_hit = ("rows",), 0
            self._passes.remove([_whole_batches_like(query)] if answers.bodies else [])
        return outcome

    def _launch(self, lookup: Lookup, keys: list[bytes], fetch: Fetch) -> Flight:
        """Starts a flight for these keys: the lookup's whole request, or some of its rows."""
        query = lookup.query.only(keys)
        flight = self._flights.new(query, query is not lookup.query)
        self._flights.launch(flight, self.fetcher.run(flight, fetch, set(lookup.expired)))
        return flight

    async def _wait(self, flight: Flight, query: Query, is_sender: bool) -> Reader | None:
        """Waits until a flight has something for this call, as the table of `Stage` says.

        Returns a reader if the call is to get the body as it arrives.
        """
        self._flights.attend(flight)
        is_served = False
        try:
            while not _may_read(flight, query, is_sender):
                if flight.stage not in (Stage.ASKING, Stage.GROWING) or (
                    flight.sharing is Sharing.NEVER and not is_sender
                ):
                    is_served = True
                    return None
                await flight.news.next()
            assert flight.body is not None
            self._flights.attend(flight)  # again, for the reader, which leaves when it is closed
            is_served = True
            return flight.body.new_reader(is_sender, partial(self._flights.leave, flight))
        finally:
            self._flights.leave(flight, is_served)


def _may_read(flight: Flight, query: Query, is_sender: bool) -> bool:
    """Whether a call can be given a flight's body from its start, while that is still arriving."""
    body = flight.body
    if body is None or not query.call.streams or flight.stage not in (Stage.GROWING, Stage.PASSING):
        return False
    if is_sender:
        return not flight.is_part and body.has_its_start
    # Its first piece is awaited, as that is where a reply would quote its sender's id.
    is_open = flight.sharing is Sharing.AS_IT_GROWS and body.count > 0
    return is_open and query.batch is None and flight.age <= query.call.control.max_age


def _streamed(flight: Flight, reader: Reader, status: Status) -> Outcome:
    """Makes the outcome of a call that reads a flight's body as it arrives."""
    query, reply = flight.query, flight.reply
    assert reply.http is not None
    is_sender = status is Status.MISS
    headers = reply.http.headers if is_sender else query.api.head_for_others(query, reply)
    outcome = Outcome.of(reply, status, flight.reason)
    outcome.http = HttpResponse(reply.http.status, headers, b"", reader, reply.http.length)
    return outcome


def _error_for(query: Query, flight: Flight) -> Reply | None:
    """Returns a joined flight's error as this call would have got it, or None if unsure.

    Another call's batch can fail for a row that is not this call's, so the keys must be the same.
    """
    if flight.stage is not Stage.DONE or not flight.reply.failed or flight.query.keys != query.keys:
        return None
    return query.api.error_for(query, flight.query, flight.reply)


def _stands_for_batch(flight: Flight) -> bool:
    """Whether the error for a part of a batch is complete, and may be given as the whole's."""
    return flight.stage is Stage.DONE and flight.query.api.error_stands_for_batch(flight.reply)


def _whole_batches_like(query: Query) -> bytes:
    """Makes the hit-for-pass key under which this tenant's batches of this kind are sent whole.

    The key is set once the reply to a part of such a batch could not be cut into rows.
    """
    return query.version.keyspace.digest + query.api.kind_of(query.request) + query.tenant
