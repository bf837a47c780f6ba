"""Notices that an HTTP server has restarted, by holding a connection to it.

Nothing that such a server says shows a restart, and a quick one can fall between two polls. But a
process cannot end without its connections closing. Each poll sends a GET on the held connection, so
that the server does not close it for being idle.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from typing import cast

import httptools

Connect = Callable[[asyncio.Protocol], Awaitable[object]]
"""Connects a protocol to the server. Raises OSError."""

_PATIENCE_SECONDS = 1.0
_CLOSES_TO_IGNORE = 3
"""A server that closes this many connections in a row within one poll only does so to idle ones."""


class _Connection(asyncio.Protocol):
    """A connection on which one GET at a time is sent, and its response discarded."""

    def __init__(self, on_unannounced_close: Callable[[], None]) -> None:
        self.answers = 0
        self.is_open = False
        self.idle = asyncio.Event()
        self._on_unannounced_close = on_unannounced_close
        self._parser = httptools.HttpResponseParser(self)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport, self.is_open = cast(asyncio.Transport, transport), True
        self.idle.set()

    def ask(self, request: bytes) -> None:
        """Sends a request, unless the connection is closed or the last is still unanswered."""
        if self.is_open and self.idle.is_set():
            self.idle.clear()
            self._transport.write(request)

    async def is_answered(self) -> bool:
        """Waits briefly for the response, and returns whether any has come on this connection."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_PATIENCE_SECONDS):
                await self.idle.wait()
        return self.answers > 0

    def data_received(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self.close()

    def on_headers_complete(self) -> None:
        self.answers += 1
        if not self._parser.should_keep_alive():
            self.close()

    def on_message_complete(self) -> None:
        self.idle.set()

    def connection_lost(self, exc: Exception | None) -> None:
        was_open, self.is_open = self.is_open, False
        self.idle.set()
        if was_open:
            self._on_unannounced_close()

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            self._transport.abort()


class RestartWatch:
    """Calls `on_restart` whenever one server may have become a new process."""

    def __init__(self, connect: Connect, on_restart: Callable[[], None]) -> None:
        self._connect = connect
        self._on_restart = on_restart
        self._held: _Connection | None = None
        self._early_closes = 0
        self._serves_several: bool | None = None
        """Whether it answers one connection while another is open. None until that is tried."""

    async def poll(self, request: bytes) -> None:
        """Keeps the connection in use, or makes a new one. Raises OSError if that is refused."""
        if self._held is not None and self._held.is_open:
            self._held.ask(request)
            return
        self._held = held = await self._ask_anew(request, self._closed)
        if not self._serves_several:
            # Holding the only connection that a server takes would keep every caller out.
            if self._serves_several is None and await held.is_answered() and held.is_open:
                second = await self._ask_anew(request, lambda: None)
                self._serves_several = await second.is_answered()
                second.close()
            if not self._serves_several:
                await held.is_answered()
                held.close()

    def close(self) -> None:
        if self._held is not None:
            self._held.close()

    async def _ask_anew(self, request: bytes, on_close: Callable[[], None]) -> _Connection:
        """Opens a new connection, and sends the request on it."""
        await self._connect(connection := _Connection(on_close))
        connection.ask(request)
        return connection

    def _closed(self) -> None:
        """Reports a restart, unless this server just closes idle connections quickly."""
        outlived_a_poll = self._held is not None and self._held.answers > 1
        self._early_closes = 0 if outlived_a_poll else self._early_closes + 1
        if self._early_closes <= _CLOSES_TO_IGNORE:
            self._on_restart()
