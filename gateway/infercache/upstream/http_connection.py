"""One HTTP/1.1 connection to a replica, which carries one request at a time. llhttp parses."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable
from time import monotonic
from typing import Any, Final, cast

import httptools
from mypy_extensions import mypyc_attr

from infercache.protocol.status import Reply, RpcError
from infercache.transport.http_headers import Headers
from infercache.upstream.calls import lost
from infercache.upstream.http_request import HttpRequest

_LARGEST_HEAD: Final = 256 << 10
_MOST_UNREAD: Final = 128 << 10
"""The socket is not read while this much of a body waits for its reader."""
_JOIN_BELOW: Final = 32 << 10
_WITHOUT_A_BODY: Final = (204, 304)


class OpenResponse:
    """A response that is arriving, in the server's own encoding. It is a `BodyStream`.

    Whoever is given one must close it. That cancels the request, unless all of it has come.
    """

    def __init__(self, connection: "HttpConnection") -> None:
        self.status = 0
        """Zero until the head has come."""
        self.headers: Headers = []
        self.length: int | None = None
        self.is_framed = False
        """False if the body ends only with its connection, so that a break cannot be seen."""
        self.on_close: Callable[[], None] | None = None
        self.shortcut: Callable[[bytes], bool] | None = None
        """Is offered a piece that a reader waits for, to save waking it. Says if it took it."""
        self._connection: HttpConnection | None = connection
        """None once nothing more will arrive."""
        self._pieces: list[bytes] = []
        self._unread = 0
        self._error: Reply | None = None
        self._waiter: asyncio.Future[None] | None = None

    @property
    def is_complete(self) -> bool:
        """Whether all of the body has arrived, be it read or not."""
        return self._connection is None and self._error is None

    @property
    def is_finished(self) -> bool:
        return self.is_complete and not self._pieces

    def next_news(self) -> asyncio.Future[None]:
        """Returns a future that is done when more has arrived, or the response has ended."""
        assert self._connection is not None
        waiter: asyncio.Future[None] = self._connection.loop.create_future()
        self._waiter = waiter
        return waiter

    def has_its_head(self) -> bool:
        """Whether the status and headers have come. Raises RpcError if they never will."""
        if not self.status and self._error is not None:
            raise RpcError(self._error)
        return self.status != 0

    async def read(self) -> bytes:
        while not self._pieces and self._connection is not None:
            await self.next_news()
        return self.read_arrived()

    def read_arrived(self) -> bytes:
        """Returns what has come of the body, without waiting. Raises RpcError if it broke off."""
        pieces = self._pieces
        if not pieces:
            if self._error is not None:
                raise RpcError(self._error)
            return b""
        if self._unread > _MOST_UNREAD and self._connection is not None:
            self._connection.resume_reading()
        self._pieces, self._unread = [], 0
        return pieces[0] if len(pieces) == 1 else b"".join(pieces)

    def close(self) -> None:
        if self._connection is not None:
            self._connection.abort("the request was cancelled")
        on_close, self.on_close = self.on_close, None
        if on_close is not None:
            on_close()

    def add(self, piece: bytes) -> bool:
        """Takes a piece of the body from the connection. Returns whether there is room for more."""
        self._pieces.append(piece)
        self._unread += len(piece)
        return self._unread <= _MOST_UNREAD

    def end(self, error: Reply | None) -> None:
        """Takes word from the connection that the response is complete, or has broken off."""
        self._connection, self._error = None, error
        self.wake()

    def pass_on(self) -> None:
        """Hands what has just arrived to the shortcut, or else wakes the reader."""
        pieces, shortcut = self._pieces, self.shortcut
        is_simple = self._waiter is not None and len(pieces) == 1 and self._unread <= _MOST_UNREAD
        if shortcut is not None and is_simple and shortcut(pieces[0]):
            self._pieces, self._unread = [], 0
        else:
            self.wake()

    def wake(self) -> None:
        waiter, self._waiter = self._waiter, None
        if waiter is not None and not waiter.done():
            waiter.set_result(None)


@mypyc_attr(allow_interpreted_subclasses=True)
class ConnectionOwner:
    """Whom a connection tells that it is free for another request, or that it is gone."""

    def on_idle(self, connection: "HttpConnection") -> None:
        """Runs when a response has come whole, and the connection may carry another request."""

    def on_closed_by_server(self, connection: "HttpConnection") -> None:
        """Runs when the server closes a connection without having said that it would."""


class HttpConnection(asyncio.Protocol):
    """Sends requests, and turns the bytes that come back into an `OpenResponse` for each."""

    _transport: asyncio.Transport

    def __init__(self, owner: ConnectionOwner) -> None:
        self.loop = asyncio.get_running_loop()
        self.is_open = False
        self.answers = 0
        """How many responses have begun on it."""
        self.idle_since = 0.0
        """When its last response ended, on the monotonic clock."""
        self.idle_for = 0.0
        """How long it had been idle when its latest request was sent."""
        self.keep_alive = b""
        """The server's last `Keep-Alive` header, which may say how long it waits."""
        self.response: OpenResponse | None = None
        """The response that is awaited or arriving."""
        self._owner = owner
        self._parser: Any = httptools.HttpResponseParser(self)
        self._is_head_request = False
        self._is_complete = self._is_reusable = self._is_paused = self._is_broken = False
        self._head_size = 0
        self._upload: asyncio.Task[None] | None = None
        self._writable: asyncio.Future[None] | None = None

    def send(self, head: bytes, request: HttpRequest) -> OpenResponse:
        """Writes a request, given its line and headers, on a connection that is open and idle."""
        response = self.response = OpenResponse(self)
        self._is_head_request, self._head_size = request.method == "HEAD", 0
        body = request.body
        if not isinstance(body, bytes):
            self._transport.write(head)
            self._upload = self.loop.create_task(self._send_pieces(body, request.length is None))
        elif len(body) < _JOIN_BELOW:
            self._transport.write(head + body)
        else:
            self._transport.writelines([head, body])
        return response

    def resume_reading(self) -> None:
        if self._is_paused and self.is_open:
            self._is_paused = False
            self._transport.resume_reading()

    def abort(self, problem: str = "") -> None:
        """Closes the socket at once. A response that is under way breaks off with `problem`."""
        if self.is_open:
            self.is_open = False
            self._transport.abort()
        if self._upload is not None:
            self._upload.cancel()
            self._upload = None
        response, self.response = self.response, None
        if response is not None:
            error = lost(
                f"the upstream's HTTP response is missing or broken ({problem})", sent=True
            )
            error.may_have_crossed_a_close = self.answers > 0 and not self._head_size
            response.end(error)

    async def _send_pieces(self, body: AsyncIterator[bytes], is_chunked: bool) -> None:
        """Writes a body as its pieces come, no faster than the server reads."""
        try:
            async for piece in body:
                self._transport.write(
                    b"%x\r\n%b\r\n" % (len(piece), piece) if is_chunked else piece
                )
                if self._writable is not None:
                    await self._writable
            if is_chunked:
                self._transport.write(b"0\r\n\r\n")
        except BaseException:
            self._upload = None
            self.abort("the request's body broke off")
            raise
        self._upload = None

    # The methods that the transport calls.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport, self.is_open = cast(asyncio.Transport, transport), True

    def data_received(self, data: bytes) -> None:
        response = self.response
        if response is None:  # no request asked for this, as when a server says 408 and closes
            self.connection_lost(None)
            self._transport.abort()
            return
        if not response.status:
            self._head_size += len(data)
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self._is_reusable = False
            if not self._is_complete:
                self.abort(type(error).__name__)  # its text could quote the response
        if self._is_complete:
            self._finish(response)
        elif response.status:
            response.pass_on()
        elif self._head_size > _LARGEST_HEAD:
            self.abort(f"its headers are over {_LARGEST_HEAD} bytes")

    def connection_lost(self, exc: Exception | None) -> None:
        if exc is not None and self.is_open and self.response and not self.response.status:
            self._read_last_words()
        was_open, self.is_open, response = self.is_open, False, self.response
        self._parser = None  # it refers to this connection
        if response is not None and response.status and not response.is_framed and exc is None:
            self._is_reusable = False
            self._finish(response)
            return
        if was_open:
            self._owner.on_closed_by_server(self)
        self.abort("the connection closed")

    def pause_writing(self) -> None:
        self._writable = self.loop.create_future()

    def resume_writing(self) -> None:
        writable, self._writable = self._writable, None
        if writable is not None and not writable.done():
            writable.set_result(None)

    def _read_last_words(self) -> None:
        """Reads a response that came before the connection broke.

        A server may refuse an upload and close without reading it. If a write then fails first,
        the transport gives up with that refusal still in the socket.
        """
        transport = self._transport
        if transport.get_extra_info("sslcontext") is not None:
            return
        try:
            data = os.read(transport.get_extra_info("socket").fileno(), _MOST_UNREAD)
        except OSError:
            return
        if data:
            self._is_broken = True
            self.data_received(data)

    def _finish(self, response: OpenResponse) -> None:
        """Ends a complete response, and gives the connection back if it can carry another."""
        self.response, self._is_complete = None, False
        response.end(None)
        # A server that answers early would take the rest of the request for the next one.
        is_all_sent = self._upload is None and not self._transport.get_write_buffer_size()
        if self._is_reusable and is_all_sent and not self._is_broken:
            self.resume_reading()
            self.idle_since = monotonic()
            self._owner.on_idle(self)
        else:
            self.abort()

    # The methods that the parser calls.

    def on_message_begin(self) -> None:
        if self._is_complete:  # a second response to one request must reach no other caller
            self._is_reusable = False

    def on_header(self, name: bytes, value: bytes) -> None:
        response = self.response
        if response is None or response.status:  # it is a trailer, or in a second response
            return
        response.headers.append((name, value))
        lower = name.lower()
        if lower == b"content-length":
            response.length, response.is_framed = int(value), True
        elif lower == b"transfer-encoding":
            response.is_framed = value.lower().rstrip().endswith(b"chunked")
        elif lower == b"keep-alive":
            self.keep_alive = value

    def on_headers_complete(self) -> None:
        response = self.response
        if response is None or response.status:
            return
        status: int = self._parser.get_status_code()
        if status < 200:  # an interim response, which the real one follows
            response.headers, response.length, response.is_framed = [], None, False
            return
        response.status = status
        response.is_framed = response.is_framed or status in _WITHOUT_A_BODY
        self.answers += 1
        # The parser cannot be told that the response to a HEAD has no body.
        self._is_complete = self._is_head_request
        self._is_reusable = not self._is_head_request and self._parser.should_keep_alive()

    def on_body(self, piece: bytes) -> None:
        response = self.response
        if response is None or self._is_complete:
            return
        if not response.add(piece) and not self._is_paused:
            self._is_paused = True
            self._transport.pause_reading()

    def on_message_complete(self) -> None:
        if self.response is not None and self.response.status:
            self._is_complete = True
