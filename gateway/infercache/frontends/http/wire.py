"""A client's socket: writing at the pace that it reads, and hanging up without losing a reply."""

import asyncio
from collections import deque
from time import monotonic
from typing import Final, cast

from infercache.frontends.budget import Account
from infercache.frontends.http.states import ConnectionState

LINGER_SECONDS: Final = 1.0
_WRITE_BATCH: Final = 256 << 10
_JOIN_BELOW: Final = 32 << 10
BYTES_PER_TURN: Final = 2 << 20
"""Other connections are served after this much is written, as the socket may never fill."""


class Wire(asyncio.BufferedProtocol):
    """The writing side of a client's connection. Bytes that wait are charged to the account."""

    transport: asyncio.Transport

    def __init__(self, account: Account) -> None:
        self.account = account
        self.now = monotonic()
        """When the client last sent anything."""
        self.peer = ""
        self.state = ConnectionState.OPEN
        self.paused = False
        """Whether the socket is full, so that writes are queued."""
        self._unsent: deque[memoryview] = deque()
        self._charged = self._unread = 0
        self._read_at = self._closed_at = self.now
        self._writable: asyncio.Future[None] | None = None

    @property
    def closed(self) -> bool:
        """Whether the connection has stopped serving requests."""
        return self.state is ConnectionState.LINGERING or self.state is ConnectionState.CLOSING

    def on_writable(self) -> None:
        """Runs when a socket that was full can be written to again."""
        raise NotImplementedError

    def end_requests(self) -> None:
        """Drops every request, because the connection has closed."""
        raise NotImplementedError

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.transport.set_write_buffer_limits(_JOIN_BELOW)
        self.peer = str((transport.get_extra_info("peername") or ("",))[0])

    def connection_lost(self, exc: Exception | None) -> None:
        self._drop()

    def eof_received(self) -> bool:
        """Closes the connection once what is ready has been written.

        A client that has finished sending is taken to have given up on its unanswered requests.
        """
        self.hang_up(False)
        return self.transport.can_write_eof()

    def pause_writing(self) -> None:
        self.paused = True
        self._read_at, self._unread = monotonic(), self.transport.get_write_buffer_size()

    def resume_writing(self) -> None:
        # Not from within the transport's own write.
        asyncio.get_running_loop().call_soon(self._resume)

    def write(self, head: bytes, body: bytes = b"") -> None:
        """Writes to the socket, and queues what must wait. Does nothing once closed."""
        # `closed` is spelt out, which saves every hit a call.
        if self.state is ConnectionState.LINGERING or self.state is ConnectionState.CLOSING:
            return
        if self.transport.is_closing():
            return
        if len(body) < _JOIN_BELOW and not self.paused:
            self.transport.write(head + body)
            return
        self._unsent.extend([memoryview(head), memoryview(body)])
        self._charge(len(head) + len(body))
        self._flush()

    def write_pieces(self, pieces: list[bytes | memoryview]) -> None:
        """Writes as `write` does, but never makes a copy of the whole."""
        if not (self.closed or self.transport.is_closing()):
            self._unsent.extend([memoryview(piece) for piece in pieces])
            self._charge(sum([len(piece) for piece in pieces]))
            self._flush()

    async def drained(self) -> None:
        """Waits while the socket is full."""
        if self.paused:
            self._writable = asyncio.get_running_loop().create_future()
            await self._writable

    def hang_up(self, linger: bool) -> None:
        """Closes once all is written. To `linger` is to let the client finish sending first."""
        self._shut(ConnectionState.LINGERING if linger else ConnectionState.CLOSING)
        self._flush()

    def abort(self, problem: str) -> None:
        """Closes the socket at once, and drops what is queued."""
        self._drop()
        self.transport.abort()

    @property
    def quiet_since(self) -> float:
        """When the client last sent anything, or made room in a full socket."""
        return max(self.now, self._read_at)

    def enforce_reading(self, now: float, patience: float) -> None:
        """Ends a paused or closed connection whose client keeps it waiting too long."""
        unread = self.transport.get_write_buffer_size()
        if unread < self._unread:  # the client is slow, but it reads
            self._read_at = now
        self._unread = unread
        if self.paused or unread or self.state is not ConnectionState.LINGERING:
            if now - self._read_at > patience:
                self.abort("the client stopped reading")
        elif now - self.quiet_since > LINGER_SECONDS or now - self._closed_at > patience:
            self.state = ConnectionState.CLOSING
            self._flush()

    def _resume(self) -> None:
        """Writes what was queued, and wakes the sender if the socket still has room."""
        self.paused, self._read_at = False, monotonic()
        self._flush()
        if not self.paused:
            if self._writable is not None and not self._writable.done():
                self._writable.set_result(None)
            self.on_writable()

    def _flush(self) -> None:
        """Writes what is queued until the socket is full, and then finishes any close.

        It writes in batches, as TLS hides how much of one large write is still unread.
        """
        transport, unsent = self.transport, self._unsent
        if transport.is_closing():
            return
        written = 0
        while unsent and not self.paused and not transport.is_closing():
            if written >= BYTES_PER_TURN:
                self.pause_writing()
                self.resume_writing()
                return
            batch = self._next_batch()
            written += len(batch)
            transport.write(batch)
        if unsent:
            return
        self._charge(-self._charged)
        if self.state is ConnectionState.CLOSING:
            transport.close()
        elif self.state is ConnectionState.LINGERING and not transport.is_closing():
            # Closing with input unread would send a TCP reset, which can discard the response.
            transport.resume_reading()
            if transport.can_write_eof():
                transport.write_eof()

    def _next_batch(self) -> bytes | memoryview:
        """Takes what to write next from the queue: part of a large piece, or several small ones."""
        unsent = self._unsent
        data = unsent.popleft()
        if (size := len(data)) > _WRITE_BATCH:
            unsent.appendleft(data[_WRITE_BATCH:])
            return data[:_WRITE_BATCH]
        if len(unsent) < 2:  # a head and its body are not worth a copy
            return data
        batch = [data]
        while unsent and size + len(unsent[0]) <= _WRITE_BATCH:
            size += len(unsent[0])
            batch.append(unsent.popleft())
        return b"".join(batch)

    def _shut(self, state: ConnectionState) -> None:
        """Moves to a closed state, and drops the requests if the connection was not yet closed."""
        was_closed, self.state = self.closed, state
        if not was_closed:
            self._read_at = self._closed_at = monotonic()
            self.end_requests()

    def _drop(self) -> None:
        """Marks the connection closed, and frees what was queued for writing."""
        self._shut(ConnectionState.CLOSING)
        self._unsent.clear()
        self._charge(-self._charged)

    def _charge(self, size: int) -> None:
        self._charged += size
        self.account.add(size)
