"""Calls between a supervisor and one worker, both ways, over a socket that only they hold."""

import asyncio
import itertools
import pickle
import socket
from collections.abc import Callable, Coroutine, Mapping
from typing import Any, cast

from infercache.telemetry.background import Background
from infercache.telemetry.logs import log

Handlers = Mapping[str, Callable[..., Any]]
"""By name. Each returns its result, or a coroutine that does."""

_LENGTH_BYTES = 8
_NO_REPLY = 0


class Channel(asyncio.Protocol):
    """Messages arrive in order, and those of one turn of the loop go in one write.

    A call gives None if the other side has ended, or its handler has failed.
    """

    def __init__(self, handlers: Handlers, background: Background) -> None:
        """Handlers that wait run in `background`, and so can outlast the channel."""
        self.closed = asyncio.Event()
        self.silence = 0
        """For the owner to count up. Whatever arrives sets it back."""
        self._transport: asyncio.Transport | None = None
        self._handlers = handlers
        self._background = background
        self._loop = asyncio.get_running_loop()
        self._serials = itertools.count(1)
        self._waiting: dict[int, asyncio.Future[Any]] = {}
        self._outbox: list[tuple[int, str, Any]] = []
        self._received = bytearray()

    async def open(self, connected: socket.socket) -> None:
        await self._loop.create_unix_connection(lambda: self, sock=connected)

    def tell(self, name: str, *arguments: object) -> None:
        self._send(_NO_REPLY, name, arguments)

    def ask(self, name: str, *arguments: object) -> asyncio.Future[Any]:
        reply: asyncio.Future[Any] = self._loop.create_future()
        if self.closed.is_set():
            reply.set_result(None)
        else:
            self._waiting[serial := next(self._serials)] = reply
            self._send(serial, name, arguments)
        return reply

    def give_up(self, but: set[asyncio.Future[Any]]) -> None:
        """Ends the calls that are waiting for replies, other than these."""
        for serial in [serial for serial, reply in self._waiting.items() if reply not in but]:
            self._take_reply(serial, None)

    def close(self) -> None:
        if self._transport:
            self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._flush()

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set()
        self.give_up(set())

    def data_received(self, data: bytes) -> None:
        self.silence, received = 0, self._received
        received += data
        while len(received) >= (end := _LENGTH_BYTES + int.from_bytes(received[:_LENGTH_BYTES])):
            messages = pickle.loads(memoryview(received)[_LENGTH_BYTES:end])
            del received[:end]
            for serial, name, content in messages:
                if name:
                    self._handle(serial, name, content)
                else:
                    self._take_reply(serial, content)

    def _take_reply(self, serial: int, result: object) -> None:
        if (reply := self._waiting.pop(serial, None)) and not reply.done():
            reply.set_result(result)

    def _handle(self, serial: int, name: str, arguments: tuple[object, ...]) -> None:
        try:
            result = self._handlers[name](*arguments)
        except Exception:
            log.exception("a call between processes failed", call=name)
            result = None
        if isinstance(result, Coroutine):
            self._background.spawn(self._reply_when_done(serial, result))
        elif serial != _NO_REPLY:
            self._send(serial, "", result)

    async def _reply_when_done(self, serial: int, work: Coroutine[Any, Any, object]) -> None:
        result = None
        try:
            result = await work
        finally:
            self._send(serial, "", result)

    def _send(self, serial: int, name: str, content: object) -> None:
        if not self._outbox:
            self._loop.call_soon(self._flush)
        self._outbox.append((serial, name, content))

    def _flush(self) -> None:
        if self._transport is None:
            return
        messages, self._outbox = self._outbox, []
        if messages and not self._transport.is_closing():
            data = pickle.dumps(messages, pickle.HIGHEST_PROTOCOL)
            self._transport.writelines([len(data).to_bytes(_LENGTH_BYTES), data])
