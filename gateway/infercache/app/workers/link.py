"""Bounds a worker's calls to its supervisor, in bytes and in time, so that inference goes on.

The channel's backlog is what the supervisor has yet to read. As it grows, the least valuable
messages give way first:

    past `promotion_bound`   promotions and reports of uses are dropped
    past `store_bound`       stores are refused as `busy`, and their answers are only served
    past `_bound`            nothing is sent, as if the supervisor had stalled

A message of any size is sent while the backlog is under its bound, so that large answers can be
stored at all. The backlog can therefore pass a bound by one message.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, overload

from infercache.app.workers.calls import SupervisorCalls
from infercache.app.workers.channel import Channel, Method, P, R
from infercache.app.workers.state import TICK_SECONDS
from infercache.config.caches import MIB
from infercache.config.settings import Limits

_TICKS_TO_STALL = 4
_SHARE_OF_BYTES_IN_FLIGHT = 4
"""All the workers' stores together may queue one part in this many of `limits.bytes_in_flight`."""
_LEAST_STORE_BOUND = 2 * MIB
_MOST_PROMOTION_BOUND = 4 * MIB
"""A miss's store waits behind the promotions, so their bound does not grow with the limits."""


class Link:
    """A worker's end of its channel. A call that is not sent, or not answered, gives None."""

    def __init__(self, channel: Channel[SupervisorCalls], limits: Limits, workers: int) -> None:
        share = limits.bytes_in_flight // _SHARE_OF_BYTES_IN_FLIGHT // workers
        self.store_bound = max(share, _LEAST_STORE_BOUND)
        self.promotion_bound = min(self.store_bound // 2, _MOST_PROMOTION_BOUND)
        # This leaves room for small calls behind the largest answer that can have been queued.
        self._bound = 2 * self.store_bound + limits.message_size
        self._channel = channel
        self._insisting: set[asyncio.Future[Any]] = set()

    @property
    def silent_seconds(self) -> float:
        return self._channel.silence * TICK_SECONDS

    def has_room(self, bound: int) -> bool:
        """Whether the supervisor is answering, and has less than `bound` bytes left to read."""
        return self._channel.silence < _TICKS_TO_STALL and self._channel.backlog < bound

    def tick(self) -> None:
        """Counts a tick of silence, and stops waiting for a supervisor that has stalled.

        It counts ticks and not time: after a pause of its own, this process may just not have read.
        """
        self._channel.silence += 1
        if self._channel.silence == _TICKS_TO_STALL:
            self._channel.give_up(but=self._insisting)

    def tell(
        self, method: Method[SupervisorCalls, P, None], *args: P.args, **kwargs: P.kwargs
    ) -> None:
        """Calls the supervisor, and expects no reply."""
        if self.has_room(self._bound):
            self._channel.tell(method, *args, **kwargs)

    def tell_if_idle(
        self, method: Method[SupervisorCalls, P, None], *args: P.args, **kwargs: P.kwargs
    ) -> None:
        """Makes a call that can be lost at little cost, unless the supervisor is behind."""
        if self.has_room(self.promotion_bound):
            self._channel.tell(method, *args, **kwargs)

    @overload
    def ask(
        self, method: Method[SupervisorCalls, P, Awaitable[R]], *args: P.args, **kwargs: P.kwargs
    ) -> asyncio.Future[R | None]: ...

    @overload
    def ask(
        self, method: Method[SupervisorCalls, P, R], *args: P.args, **kwargs: P.kwargs
    ) -> asyncio.Future[R | None]: ...

    def ask(self, method: Callable[..., Any], *args: Any, **kwargs: Any) -> asyncio.Future[Any]:
        """Calls the supervisor, and returns a future of its reply."""
        if self.has_room(self._bound):
            return self._channel.ask(method, *args, **kwargs)
        nothing: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        nothing.set_result(None)
        return nothing

    async def insist(
        self, method: Method[SupervisorCalls, P, Awaitable[R]], *args: P.args, **kwargs: P.kwargs
    ) -> R | None:
        """Makes a call that must be carried out, and waits however long the supervisor takes."""
        self._insisting.add(reply := self._channel.ask(method, *args, **kwargs))
        try:
            return await reply
        finally:
            self._insisting.discard(reply)
