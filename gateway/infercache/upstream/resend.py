"""Sends a relayed stream's requests, and sends them again if the upstream refused it unread."""

import asyncio
from collections.abc import AsyncIterator

from infercache.protocol.status import Reply, RpcError
from infercache.transport.inbox import charge_for_replies
from infercache.upstream.calls import UpstreamStream

_MOST_KEPT = 1 << 20
"""The most bytes kept for resending, beside the latest message, which is held anyway."""
_MESSAGE_OVERHEAD = 64


class Resender:
    """Sends a stream's requests upstream, and keeps the first ones so that they can be resent.

    They are kept until the upstream answers, or until they grow too large.
    """

    _upstream: UpstreamStream

    def __init__(self, requests: AsyncIterator[bytes]) -> None:
        self.can_resend = True
        self._requests = requests
        self._kept: list[bytes] = []
        self._kept_size = 0
        self._charge = charge_for_replies.get()
        self._ending: Reply | None = None
        """The status with which the caller's requests ended, or None while they go on."""
        self._upstream_changed = asyncio.Event()
        self._task: asyncio.Task[None] | None = None

    def send_to(self, upstream: UpstreamStream) -> None:
        """Sends the requests to this upstream stream, starting again from the first."""
        self._upstream = upstream
        for message in self._kept:
            upstream.queue(message)
        self._pass_on_ending()
        self._upstream_changed.set()
        self._task = self._task or asyncio.create_task(self._send_all())

    def forget(self) -> None:
        """Frees the kept requests, after which the stream cannot be resent."""
        self._charge(-self._kept_size)
        self.can_resend, self._kept, self._kept_size = False, [], 0

    def close(self) -> None:
        self.forget()
        if self._task is not None:
            self._task.cancel()
            self._task = None

    async def _send_all(self) -> None:
        """Forwards each request as it arrives, waiting for a new upstream if the last has ended."""
        try:
            async for message in self._requests:
                while self._upstream.ended.done():
                    self._upstream_changed.clear()
                    await self._upstream_changed.wait()
                if self.can_resend:
                    self._keep(message)
                await self._upstream.send(message)
        except RpcError as error:
            self._ending = error.reply
        else:
            self._ending = Reply()
        self._pass_on_ending()

    def _keep(self, message: bytes) -> None:
        """Keeps a request for resending, or gives up on resending if too much is kept."""
        size = len(self._kept[-1]) + _MESSAGE_OVERHEAD if self._kept else 0
        if self._kept_size + size > _MOST_KEPT:
            self.forget()
        else:
            self._kept.append(message)
            self._kept_size += size
            self._charge(size)

    def _pass_on_ending(self) -> None:
        """Half-closes or fails the upstream stream, if the caller's requests have ended."""
        if self._ending is None:
            return
        if self._ending.code:
            self._upstream.end(self._ending)
        else:
            self._upstream.done_sending()
