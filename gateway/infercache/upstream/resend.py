"""Sends a relayed stream's requests, and sends them again if the upstream refused it unread."""

import asyncio
from collections.abc import AsyncIterator

from infercache.protocol.status import Reply, RpcError
from infercache.transport.inbox import charge_for_replies
from infercache.upstream.calls import UpstreamStream

_MOST_KEPT = 1 << 20
"""Beside the latest message, which is held and charged for anyway."""
_MESSAGE_OVERHEAD = 64


class Resender:
    """Keeps a stream's first requests until the upstream answers, or they grow too many."""

    _upstream: UpstreamStream

    def __init__(self, requests: AsyncIterator[bytes]) -> None:
        self.can_resend = True
        self._requests = requests
        self._kept: list[bytes] = []
        self._kept_size = 0
        self._charge = charge_for_replies.get()
        self._ending: Reply | None = None
        """How the requests ended, once they have."""
        self._moved = asyncio.Event()
        self._task: asyncio.Task[None] | None = None

    def send_to(self, upstream: UpstreamStream) -> None:
        """From the first request on."""
        self._upstream = upstream
        for message in self._kept:
            upstream.queue(message)
        self._pass_on_ending()
        self._moved.set()
        self._task = self._task or asyncio.create_task(self._send_all())

    def forget(self) -> None:
        self._charge(-self._kept_size)
        self.can_resend, self._kept, self._kept_size = False, [], 0

    def close(self) -> None:
        self.forget()
        if self._task is not None:
            self._task.cancel()
            self._task = None

    async def _send_all(self) -> None:
        try:
            async for message in self._requests:
                while self._upstream.ended.done():
                    self._moved.clear()
                    await self._moved.wait()
                if self.can_resend:
                    self._keep(message)
                await self._upstream.send(message)
        except RpcError as error:
            self._ending = error.reply
        else:
            self._ending = Reply()
        self._pass_on_ending()

    def _keep(self, message: bytes) -> None:
        size = len(self._kept[-1]) + _MESSAGE_OVERHEAD if self._kept else 0
        if self._kept_size + size > _MOST_KEPT:
            self.forget()
        else:
            self._kept.append(message)
            self._kept_size += size
            self._charge(size)

    def _pass_on_ending(self) -> None:
        if self._ending is None:
            return
        if self._ending.code:
            self._upstream.end(self._ending)
        else:
            self._upstream.done_sending()
