"""A worker's calls to its supervisor. They stop waiting if it stalls, so that inference goes on."""

import asyncio
from typing import Any

from infercache.app.workers.channel import Channel
from infercache.app.workers.state import TICK_SECONDS

_TICKS_TO_STALL = 4


class Link:
    """While the supervisor is silent, nothing is sent to it and every question gives None."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._insisting: set[asyncio.Future[Any]] = set()

    @property
    def silent_seconds(self) -> float:
        return self._channel.silence * TICK_SECONDS

    def tick(self) -> None:
        """Counts ticks, not time: after a pause of its own, this process may just not have read."""
        self._channel.silence += 1
        if self._channel.silence == _TICKS_TO_STALL:
            self._channel.give_up(but=self._insisting)

    def tell(self, name: str, *arguments: object) -> None:
        if self._channel.silence < _TICKS_TO_STALL:
            self._channel.tell(name, *arguments)

    def ask(self, name: str, *arguments: object) -> asyncio.Future[Any]:
        if self._channel.silence < _TICKS_TO_STALL:
            return self._channel.ask(name, *arguments)
        nothing: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        nothing.set_result(None)
        return nothing

    async def insist(self, name: str, *arguments: object) -> Any:
        """For what must be done, however long it takes."""
        self._insisting.add(reply := self._channel.ask(name, *arguments))
        try:
            return await reply
        finally:
            self._insisting.discard(reply)
