"""Forwards a shadowed call, and compares its reply with what the cache would have answered."""

import asyncio
from collections.abc import Awaitable, Callable
from time import monotonic

from infercache.cache.api import Sharing, all_agree, answers_in
from infercache.cache.asking import ask
from infercache.cache.fetch import Fetcher
from infercache.cache.growing import BodyBudget, joined
from infercache.cache.lookup import Lookup
from infercache.cache.plan import Plan, Query
from infercache.protocol.http_response import BodyStream, HttpResponse
from infercache.protocol.outcome import Outcome, Reason, Status
from infercache.protocol.request import UnsplittableError
from infercache.protocol.status import Reply
from infercache.telemetry.logs import log
from infercache.upstream.replica import Replica
from infercache_backends.entry import Entry


class Shadow:
    """Keeps the cache as if it were in use, while every call is answered by the upstream."""

    def __init__(self, fetcher: Fetcher, clock: Callable[[], float]) -> None:
        self._fetcher = fetcher
        self._clock = clock

    async def forward(self, forwarded: Plan, lookup: Lookup) -> Outcome:
        """Asks the upstream. `lookup` holds the entries that the call would have hit."""
        query, asked, sent = lookup.query, self._clock(), monotonic()
        replica, reply = await ask(forwarded, is_fill=False)
        outcome = Outcome.of(reply, Status.BYPASS, Reason.SHADOW)
        for key in query.keys:
            outcome.answers_saved += key in lookup.found or key in lookup.stale
            if key in lookup.found and not reply.failed:
                outcome.seconds_saved += lookup.found[key].cost
        response = reply.http
        if response is None or response.rest is None:
            await self._conclude(lookup, replica, reply, asked, sent)
            return outcome

        async def on_complete(body: bytes) -> None:
            response.body, response.rest = body, None
            await self._conclude(lookup, replica, reply, asked, sent)

        if not query.call.streams:
            reply.discard()
        elif query.api.sharing(query, reply) is not Sharing.NEVER:
            copying = _Copying(response.body, response.rest, self._fetcher.budget, on_complete)
            outcome.http = HttpResponse(
                response.status, response.headers, response.body, copying, response.length
            )
        return outcome

    async def _conclude(
        self, lookup: Lookup, replica: Replica | None, reply: Reply, asked: float, sent: float
    ) -> None:
        """Compares a complete reply with the entries, and stores what was missing or differed.

        `asked` and `sent` are when the request went out, on the wall clock and on the monotonic
        one.
        """
        query = lookup.query
        try:
            answers = await answers_in(query, reply)
        except UnsplittableError as error:
            query.note_unsplittable(error, Reason.NOT_A_BATCH)
            return
        if answers.fault:
            return
        query.model.tally(replica, query.version, sent, len(query.keys))
        bodies = dict(zip(query.keys, answers.bodies, strict=True))
        if wrong := await _differing(query, lookup.found | lookup.stale, bodies):
            query.model.counts.shadow.differed += sum([key in wrong for key in query.keys])
            log.warning("a cached answer would have differed", model=query.model.name)
        keys = [key for key in bodies if key in wrong or key not in lookup.found]
        storing = query.asking(query.call, query.request, keys)
        await self._fetcher.store(storing, [bodies[key] for key in keys], asked, reply)


async def _differing(
    query: Query, entries: dict[bytes, Entry], bodies: dict[bytes, bytes]
) -> set[bytes]:
    """Returns the keys whose entries disagree with the upstream's answers."""
    stored = [entry.body for entry in entries.values()]
    if await all_agree(query, stored, [bodies[key] for key in entries]):
        return set()
    if len(entries) == 1:
        return set(entries)
    wrong = set()
    for key, entry in entries.items():
        if not await all_agree(query, [entry.body], [bodies[key]]):
            wrong.add(key)
        await asyncio.sleep(0)  # other calls are served between a large batch's rows
    return wrong


class _Copying:
    """A `BodyStream` that keeps a copy of what is read from it, for as long as there is room."""

    def __init__(
        self,
        start: bytes,
        rest: BodyStream,
        budget: BodyBudget,
        on_complete: Callable[[bytes], Awaitable[None]],
    ) -> None:
        self._rest = rest
        self._budget = budget
        self._on_complete = on_complete
        self._parts: list[bytes] | None = [start]
        self._size = 0

    @property
    def is_finished(self) -> bool:
        return self._rest.is_finished

    async def read(self) -> bytes:
        part = await self._rest.read()
        if self._parts is not None:
            self._parts.append(part)
            self._size += len(part)
            self._budget.free -= len(part)
            if self._rest.is_finished:
                await self._on_complete(await joined(self._parts))
            if self._rest.is_finished or self._size > self._budget.largest or self._budget.free < 0:
                self._forget()
        return part

    def close(self) -> None:
        self._forget()
        self._rest.close()

    def _forget(self) -> None:
        self._budget.free += self._size
        self._parts, self._size = None, 0
