"""The work of one flight: asks the upstream, follows the body as it grows, and stores it."""

import asyncio
from collections.abc import Awaitable, Callable
from time import monotonic
from typing import Final

from infercache.cache.api import Answers, Sharing, answers_in
from infercache.cache.asking import ask
from infercache.cache.flight import GIVEN_UP, Flight, Stage
from infercache.cache.freshness import Freshness, judge, new_entry
from infercache.cache.growing import BodyBudget, GrowingBody, joined
from infercache.cache.hit_for_pass import HitForPass
from infercache.cache.plan import Mode, Query
from infercache.models.coordinator import Storing
from infercache.protocol.cache_control import CacheControl
from infercache.protocol.echo import begun_quote
from infercache.protocol.http_response import BodyStream, HttpResponse
from infercache.protocol.outcome import Outcome, Reason
from infercache.protocol.request import UnsplittableError
from infercache.protocol.status import Code, Reply, RpcError, failure
from infercache.telemetry.counters import Culprit
from infercache.upstream.replica import Replica
from infercache_backends.entry import Entry
from infercache_backends.store import Admission
from infercache_backends.tiers.stack import Tiers

Fetch = Callable[[Query], Awaitable[tuple[Replica | None, Reply]]]
"""Computes a query's answer, and says which replica gave it, if one did."""

_QUOTES_ANOTHER: Final = failure(
    Code.UNAVAILABLE, "the response that this call shared turned out to be for another caller alone"
)
_OVERLAP: Final = 256
"""Each piece is checked with this much of the last, as a quoted id may lie across two."""
ROWS_PER_TURN: Final = 128
"""Other calls are served after this many of a batch's rows are stored or looked up."""
_REASONS: Final = {
    Storing.RETIRED: Reason.RETIRED,
    Storing.TOO_LARGE: Reason.TOO_LARGE,
    Storing.FULL: Reason.FULL,
    Storing.BUSY: Reason.BUSY,
}


def ask_upstream(query: Query) -> Awaitable[tuple[Replica | None, Reply]]:
    """The usual `Fetch`."""
    return ask(query, is_fill=True)


class Fetcher:
    """Carries a flight through its stages. `Filler` decides which flights there are."""

    def __init__(self, tiers: Tiers, budget: BodyBudget, clock: Callable[[], float]) -> None:
        self.passes = HitForPass(clock)
        self._tiers = tiers
        self.budget = budget
        self._clock = clock

    async def run(self, flight: Flight, fetch: Fetch, expired: set[bytes]) -> None:
        """Runs a flight to its end. `expired` are its keys that have stale answers."""
        query, asked, sent = flight.query, self._clock(), monotonic()
        replica, reply = await fetch(query)
        flight.reply, flight.age = reply, _age_of(reply)
        if is_refusal(reply):
            self._end_grace(query, expired)
        response = reply.http
        if response is None or response.rest is None:
            await self._conclude(flight, replica, asked, sent)
            return
        rest = response.rest
        flight.sharing = query.api.sharing(query, reply)
        if flight.sharing is Sharing.NEVER or not query.takes_as_exact(reply):
            self._note_unshared(flight, _why_unshared(flight))
        elif (response.length or 0) > self.budget.largest:
            self._note_unshared(flight, Reason.ERROR if reply.failed else Reason.TOO_LARGE)
        # The rows of a part are needed whole, to complete their caller's reply.
        body = flight.body = GrowingBody(
            self.budget, flight.is_part or flight.sharing is not Sharing.NEVER
        )
        try:
            last = await self._follow(flight, body, response, rest)
            if body.is_kept:
                response.body, response.rest = await joined(body.pieces_with(last)), None
                await self._conclude(flight, replica, asked, sent)
            # Only now, so that a caller which has had all of its reply finds it stored.
            body.reason = flight.reason
            body.add(last)
            body.end()
        except RpcError as error:
            flight.reply, flight.reason = error.reply, Reason.ERROR
            body.reason = Reason.ERROR
            body.end(error.reply)
            flight.move_to(Stage.DONE)
        finally:
            rest.close()
            body.end(GIVEN_UP)

    async def _follow(
        self, flight: Flight, body: GrowingBody, response: HttpResponse, rest: BodyStream
    ) -> bytes:
        """Adds the upstream's pieces to the body, all but the last, which it returns."""
        query, piece, before = flight.query, response.body, b""
        response.body = b""
        flight.move_to(Stage.GROWING if body.is_kept else Stage.PASSING)
        while True:
            withheld = 0
            if flight.sharing is Sharing.AS_IT_GROWS and piece:
                if not query.api.may_pass_on(query, before + piece):
                    body.cut_off_others(_QUOTES_ANOTHER)
                    flight.sharing = Sharing.WHEN_COMPLETE
                before = (before + piece)[-_OVERLAP:]
                withheld = begun_quote(before, query.call.metadata, query.request)
            if rest.is_finished:
                return piece
            body.add(piece, withheld)
            if not body.is_kept and flight.stage is Stage.GROWING:
                self._note_unshared(flight, Reason.TOO_LARGE)
                body.reason = Reason.TOO_LARGE
                flight.move_to(Stage.PASSING)
            elif piece and body.count == 1:
                flight.news.send()
            if not (body.is_kept or flight.callers):
                raise asyncio.CancelledError  # nobody wants the rest
            await body.until_wanted()
            piece = await rest.read()

    async def _conclude(
        self, flight: Flight, replica: Replica | None, asked: float, sent: float
    ) -> None:
        """Cuts a complete reply into an answer for each key, and stores those."""
        query, reply = flight.query, flight.reply
        try:
            is_quick = query.api.is_quick_to_cut(reply)
            answers = query.answers(reply) if is_quick else await answers_in(query, reply)
        except UnsplittableError as error:
            answers = Answers([], query.note_unsplittable(error, Reason.NOT_A_BATCH))
            query.model.tally(replica, query.version, sent, len(query.keys))
        # Steps that were reused loosely say so themselves, and are no cause for concern.
        is_loose_by_steps = answers.fault is Reason.INEXACT and query.mode is Mode.WHOLE_BY_STEPS
        flight.answers, flight.reason = answers, None if is_loose_by_steps else answers.fault
        if answers.fault is None:
            query.model.tally(replica, query.version, sent, len(query.keys))
            self.passes.remove(query.keys)
            started = monotonic()
            flight.reason = await self.store(query, answers.bodies, asked, reply)
            flight.insert_seconds = monotonic() - started
        elif answers.fault is Reason.UNCACHEABLE or _is_the_servers_own_failure(reply):
            self.passes.add(query.keys)
            if answers.why:
                query.model.counts.blame(Culprit.RESPONSE_BODY, (answers.why,), 1)
        flight.move_to(Stage.DONE)

    def _note_unshared(self, flight: Flight, reason: Reason) -> None:
        """Notes that a reply is for its sender alone, so that identical calls do not wait."""
        flight.sharing, flight.reason = Sharing.NEVER, reason
        self.passes.add(flight.query.keys)

    async def store(
        self, query: Query, bodies: list[bytes], asked: float, reply: Reply
    ) -> Reason | None:
        """Stores a reply's answers in every tier. Returns why some were not kept, if any."""
        model, now, asked = query.model, self._clock(), asked - _age_of(reply)
        keys, lifetime = query.keys, query.api.lifetime(query, reply)
        reason = None
        for start in range(0, len(keys), ROWS_PER_TURN):
            if start:
                await asyncio.sleep(0)
            if not query.is_current:
                return Reason.RETIRED
            entries: list[Entry] = []
            for index in range(start, min(start + ROWS_PER_TURN, len(keys))):
                key = keys[index]
                old = self._tiers.local.peek(key, now) if model.policy.refreshes_ahead else None
                entries.append(new_entry(query, key, bodies[index], asked, now, old, lifetime))
            storing = model.coordinator.store(model, entries, query.call.time_left())
            results: list[Storing] = storing if isinstance(storing, list) else await storing
            for index, result in enumerate(results):
                if self._tiers.slow and result not in (Storing.RETIRED, Storing.SUPERSEDED):
                    result = self._write_behind(query, entries[index], result, now)
                reason = _REASONS.get(result) or reason
        return reason

    def _write_behind(self, query: Query, entry: Entry, in_memory: Storing, now: float) -> Storing:
        """Queues an entry for the slow tiers. It counts as stored if any tier has it."""
        if not query.is_current:  # a purge may have come while memory was being written
            return Storing.RETIRED
        admission = self._tiers.write_behind(entry, now)
        if in_memory is Storing.STORED or admission is Admission.STORED:
            return Storing.STORED
        if admission is Admission.TOO_LARGE:
            return Storing.TOO_LARGE
        return Storing.BUSY if in_memory is Storing.BUSY else Storing.FULL

    def _end_grace(self, query: Query, expired: set[bytes]) -> None:
        """Drops the stale answers to a request that the upstream now refuses."""
        now, model = self._clock(), query.model
        for key in query.keys if model.policy.grace else ():
            entry = self._tiers.local.peek(key, now)
            # It does not say which row it refuses, and a slow tier may hold the others fresh.
            is_suspect = query.mode is not Mode.ROWS or key in expired
            is_fresh = (
                entry is not None and judge(entry, model, CacheControl(), now) is Freshness.FRESH
            )
            if not is_fresh and (entry is not None or is_suspect):
                model.coordinator.forget(key)
                self._tiers.delete_behind(new_entry(query, key, b"", now, now), now)


def is_refusal(reply: Reply) -> bool:
    """Whether a reply is an error about the request or its caller, and not an outage."""
    return reply.failed and not reply.is_outage


def _is_the_servers_own_failure(reply: Reply) -> bool:
    """Whether the server answered with an error that each call should be left to meet itself."""
    return reply.http is not None and reply.transient


def _why_unshared(flight: Flight) -> Reason:
    if flight.reply.failed:
        return Reason.ERROR
    return Reason.UNCACHEABLE if flight.query.takes_as_exact(flight.reply) else Reason.INEXACT


def _age_of(reply: Reply) -> int:
    """How old a reply is as it arrives, having come from another cache or from cached steps."""
    if reply.http is not None:
        return reply.http.age
    return (reply.age or 0) if isinstance(reply, Outcome) else 0
