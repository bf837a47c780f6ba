"""Carries typed calls between a supervisor and one worker, over a socket that only they hold."""

import asyncio
import itertools
import pickle
import socket
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Concatenate, Generic, ParamSpec, TypeAlias, TypeVar, cast, overload

from infercache.telemetry.background import Background
from infercache.telemetry.logs import log

Peer = TypeVar("Peer")
P = ParamSpec("P")
R = TypeVar("R")
Method: TypeAlias = Callable[Concatenate[Peer, P], R]
"""A method of the other side's interface in `calls.py`, such as `SupervisorCalls.store`."""

_LENGTH_BYTES = 8
_NO_REPLY = 0
"""The serial number of a call that wants no reply."""
_REPLY = ""
"""What a reply has in place of a method's name."""


class Channel(asyncio.Protocol, Generic[Peer]):
    """One end of the socket. It calls the methods of `Peer`, and serves those of its own service.

    Messages arrive in order, and those of one turn of the loop go in one write.
    """

    def __init__(self, service: object, background: Background) -> None:
        """The service's coroutines run in `background`, and so can outlast the channel."""
        self.closed = asyncio.Event()
        self.silence = 0
        """The ticks since anything arrived. The owner counts it up, and the channel resets it."""
        self._transport: asyncio.Transport | None = None
        self._service = service
        self._background = background
        self._loop = asyncio.get_running_loop()
        self._serials = itertools.count(1)
        self._waiting: dict[int, asyncio.Future[Any]] = {}
        self._outbox = _Outbox()
        self._received = bytearray()

    async def open(self, connected: socket.socket) -> None:
        await self._loop.create_unix_connection(lambda: self, sock=connected)

    @property
    def backlog(self) -> int:
        """The bytes of the messages that have been sent, and that the socket has yet to take."""
        transport = self._transport
        is_open = transport is not None and not transport.is_closing()
        return self._outbox.size + (
            transport.get_write_buffer_size() if transport and is_open else 0
        )

    def tell(self, method: Method[Peer, P, None], *args: P.args, **kwargs: P.kwargs) -> None:
        """Calls a method of the other side, and expects no reply."""
        self._send(_NO_REPLY, method.__name__, (args, kwargs))

    @overload
    def ask(
        self, method: Method[Peer, P, Awaitable[R]], *args: P.args, **kwargs: P.kwargs
    ) -> asyncio.Future[R | None]: ...

    @overload
    def ask(
        self, method: Method[Peer, P, R], *args: P.args, **kwargs: P.kwargs
    ) -> asyncio.Future[R | None]: ...

    def ask(self, method: Callable[..., Any], *args: Any, **kwargs: Any) -> asyncio.Future[Any]:
        """Calls a method of the other side. The result is None if it fails, or that side ends."""
        reply: asyncio.Future[Any] = self._loop.create_future()
        if self.closed.is_set():
            reply.set_result(None)
        else:
            self._waiting[serial := next(self._serials)] = reply
            self._send(serial, method.__name__, (args, kwargs))
        return reply

    def give_up(self, but: set[asyncio.Future[Any]]) -> None:
        """Gives None to the calls that are waiting for replies, other than these."""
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
            serial, name, content = pickle.loads(memoryview(received)[_LENGTH_BYTES:end])
            del received[:end]
            if name == _REPLY:
                self._take_reply(serial, content)
            else:
                self._serve(serial, name, *content)

    def _take_reply(self, serial: int, result: object) -> None:
        if (reply := self._waiting.pop(serial, None)) and not reply.done():
            reply.set_result(result)

    def _serve(self, serial: int, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """Runs a call from the other side, and replies now or when its coroutine ends."""
        try:
            result = getattr(self._service, name)(*args, **kwargs)
        except Exception:
            log.exception("a call between processes failed", call=name)
            result = None
        if isinstance(result, Coroutine):
            self._background.spawn(self._reply_when_done(serial, result))
        elif serial != _NO_REPLY:
            self._send(serial, _REPLY, result)

    async def _reply_when_done(self, serial: int, work: Coroutine[Any, Any, object]) -> None:
        result = None
        try:
            result = await work
        finally:
            self._send(serial, _REPLY, result)

    def _send(self, serial: int, name: str, content: object) -> None:
        if not self._outbox.size:
            self._loop.call_soon(self._flush)
        self._outbox.add((serial, name, content))

    def _flush(self) -> None:
        if self._transport is None:
            return
        pieces = self._outbox.take()
        if pieces and not self._transport.is_closing():
            self._transport.writelines(pieces)


class _Outbox:
    """The messages of this turn of the loop, each pickled and preceded by its length."""

    def __init__(self) -> None:
        self.size = 0
        self._pieces: list[bytes] = []

    def add(self, message: object) -> None:
        # A pickler hands large bytes to its file as they are, so a queued answer is not copied.
        pickled = _Pieces()
        pickle.Pickler(pickled, pickle.HIGHEST_PROTOCOL).dump(message)
        length = sum(map(len, pickled))
        self._pieces += length.to_bytes(_LENGTH_BYTES), *pickled
        self.size += _LENGTH_BYTES + length

    def take(self) -> list[bytes]:
        pieces, self._pieces, self.size = self._pieces, [], 0
        return pieces


class _Pieces(list[bytes]):
    """A file that keeps each write as an item."""

    write = list.append
