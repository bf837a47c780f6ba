"""Bounds an HTTP port whose requests are small and quick: in connections, bytes and time."""

import asyncio
from collections.abc import Callable
from typing import cast

_MAX_CONNECTIONS = 128
_MAX_BYTES = 64 << 10
_MAX_SECONDS = 30.0


class BriefConnections:
    """A protocol factory that limits how many connections are open, and for how long.

    At the limit the oldest connection is dropped, so that a probe always gets in.
    """

    def __init__(self, serve: Callable[[], asyncio.Protocol]) -> None:
        self._serve = serve
        self._open: dict[asyncio.Transport, asyncio.TimerHandle] = {}

    def __call__(self) -> asyncio.Protocol:
        return _Metered(self._serve(), self)

    def admit(self, transport: asyncio.Transport) -> None:
        """Registers a new connection, and starts the timer that will drop it."""
        if len(self._open) >= _MAX_CONNECTIONS:
            self.drop(next(iter(self._open)))
        loop = asyncio.get_running_loop()
        self._open[transport] = loop.call_later(_MAX_SECONDS, self.drop, transport)

    def drop(self, transport: asyncio.Transport) -> None:
        self.forget(transport)
        transport.abort()

    def forget(self, transport: asyncio.Transport) -> None:
        if timer := self._open.pop(transport, None):
            timer.cancel()


class _Metered(asyncio.Protocol):
    """Passes a connection's events to the HTTP server, and drops a client that sends too much."""

    _transport: asyncio.Transport

    def __init__(self, server: asyncio.Protocol, connections: BriefConnections) -> None:
        self._server = server
        self._connections = connections
        self._received = 0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._connections.admit(self._transport)
        self._server.connection_made(transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self._connections.forget(self._transport)
        self._server.connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._received += len(data)
        if self._received > _MAX_BYTES:
            self._connections.drop(self._transport)
        else:
            self._server.data_received(data)

    def pause_writing(self) -> None:
        self._server.pause_writing()

    def resume_writing(self) -> None:
        self._server.resume_writing()
