"""Forwards a shadowed call, and compares its reply with what the cache would have answered."""

from collections.abc import Awaitable, Callable
from time import monotonic

from infercache.cache.api import Sharing, all_agree, answers_in
from infercache.cache.asking import ask
from infercache.cache.fetch import Fetcher
from infercache.cache.growing import BodyBudget, joined
from infercache.cache.plan import Query
from infercache.protocol.http_response import BodyStream, HttpResponse
from infercache.protocol.outcome import Outcome, Reason, Status
from infercache.protocol.status import Reply
from infercache.telemetry.logs import log
from infercache.upstream.replica import Replica
from infercache_backends.entry import Entry


class Shadow:
    """Keeps the cache as if it were in use, while every call is answered by the upstream."""

    def __init__(self, fetcher: Fetcher, clock: Callable[[], float]) -> None:
        self._fetcher = fetcher
        self._clock = clock

    async def forward(self, query: Query, entry: Entry | None) -> Outcome:
        """Asks the upstream. `entry` is the one that the call would have hit."""
        asked, sent = self._clock(), monotonic()
        replica, reply = await ask(query, is_fill=False)
        outcome = Outcome.of(reply, Status.BYPASS, Reason.SHADOW)
        if entry is not None:
            outcome.would_match = True  # until an answer shows otherwise
            outcome.seconds_saved = 0.0 if reply.failed else entry.cost
        response = reply.http
        if response is None or response.rest is None:
            if not await self._conclude(query, entry, replica, reply, asked, sent):
                outcome.would_match = False
            return outcome

        async def on_complete(body: bytes) -> None:
            response.body, response.rest = body, None
            if not await self._conclude(query, entry, replica, reply, asked, sent):
                query.model.counts.shadow.differed += 1  # the call itself is counted already

        if not query.call.streams:
            reply.discard()
        elif query.api.sharing(query, reply) is not Sharing.NEVER:
            copying = _Copying(response.body, response.rest, self._fetcher.budget, on_complete)
            outcome.http = HttpResponse(
                response.status, response.headers, response.body, copying, response.length
            )
        return outcome

    async def _conclude(
        self,
        query: Query,
        entry: Entry | None,
        replica: Replica | None,
        reply: Reply,
        asked: float,
        sent: float,
    ) -> bool:
        """Compares a complete reply with the entry, and stores the reply unless they agree.

        Returns False only if there was an entry and it differed. `asked` and `sent` are when the
        request went out, on the wall clock and on the monotonic one.
        """
        answers = await answers_in(query, reply)
        if answers.fault:
            return True
        query.model.tally(replica, query.version, sent, 1)
        if entry is not None:
            if await all_agree(query, [entry.body], answers.bodies):
                return True
            log.warning("a cached answer would have differed", model=query.model.name)
        await self._fetcher.store(query, answers.bodies, asked, reply)
        return entry is None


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
