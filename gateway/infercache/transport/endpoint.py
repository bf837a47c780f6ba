"""One end of an HTTP/2 connection: bytes between a socket and libnghttp2, with back-pressure."""

import asyncio
import threading
from functools import lru_cache
from math import inf
from time import monotonic
from typing import Final, cast

from infercache.config.settings import Limits
from infercache.transport.framing import prefix_of
from infercache.transport.header_repair import BadHeadersError
from infercache.transport.http2 import (
    ErrorCode,
    Event,
    Http2Connection,
    Http2Error,
    Role,
    Setting,
    new_connection,
)

COPY_BELOW: Final = 16384
"""A smaller message is joined to its prefix; a larger one is queued as it is."""
WRITE_BATCH: Final = 256 << 10
_READ_BUFFER: Final = 512 << 10
_STREAM_WINDOW: Final = 4 << 20
_CONNECTION_WINDOW: Final = (1 << 31) - 1
MAX_STALLED_STREAMS: Final = _CONNECTION_WINDOW // 2 // _STREAM_WINDOW
"""libnghttp2 reopens a window once half of it is taken: more than these could keep it shut."""
_MAX_FRAME: Final = 128 << 10
"""Smaller frames mean more events; larger frames span reads, and are then copied three times."""
_STREAM_BACKLOG: Final = 64 << 10
_TICK: Final = 0.001
"""A timer may ring this much early."""


@lru_cache(maxsize=8)
def _read_buffer(_thread: int) -> memoryview:
    """Returns the read buffer that all of a thread's connections share.

    Sharing is safe because each read is consumed before the next begins.
    """
    return memoryview(bytearray(_READ_BUFFER))


class Endpoint(asyncio.BufferedProtocol):
    """Moves one connection's bytes between its socket and the HTTP/2 engine.

    Subclasses handle the events. They acknowledge DATA by hand, so that a reader can slow a writer.
    """

    transport: asyncio.Transport

    def __init__(self, role: Role, limits: Limits, settings: dict[Setting, int]) -> None:
        self.limits = limits
        self.loop = asyncio.get_running_loop()
        self.now = monotonic()
        """When the peer last sent anything."""
        self.paused = self.closed = False
        self.muted = False
        """Whether frames are held back, so that nothing is written."""
        self.write_whole = 2 * WRITE_BATCH
        """Up to this much is written in one piece: that saves a copy, but it may sit unread."""
        self.max_peer_headers = (1 << 32) - 1
        """The largest header list that the peer says it takes."""
        self.h2 = new_connection(role, limits.metadata_size)
        sizes = {Setting.INITIAL_WINDOW_SIZE: _STREAM_WINDOW, Setting.MAX_FRAME_SIZE: _MAX_FRAME}
        self.h2.initiate_connection(settings | sizes)
        self.h2.set_local_window_size(_CONNECTION_WINDOW)
        self._buffer = _read_buffer(threading.get_ident())
        self._blocked: dict[int, asyncio.Future[None]] = {}
        self._pump_due = self._unsent = False
        self._alarm: asyncio.TimerHandle | None = None
        self._alarm_at = inf

    def receive(self, data: memoryview) -> None:
        """Feeds bytes from the socket to the engine."""
        self.h2.receive_data(data)

    def on_events(self, events: list[Event]) -> None:
        """Handles the events that the engine has made of the peer's frames."""
        raise NotImplementedError

    def on_settings(self) -> None:
        """Takes note of the peer's new SETTINGS."""
        self.max_peer_headers = self.h2.remote_settings[Setting.MAX_HEADER_LIST_SIZE]

    def on_flushed(self) -> None:
        """Runs when all that can be written has been. Subclasses may override it."""

    def expire_calls(self, now: float) -> None:
        """Ends the calls whose deadlines have passed, and has the others watched again."""
        raise NotImplementedError

    def end_calls(self, problem: str) -> None:
        """Ends every open call, because the connection has closed for the reason given."""
        raise NotImplementedError

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.transport.set_write_buffer_limits(4 * WRITE_BATCH)
        self._pump()

    def connection_lost(self, exc: Exception | None) -> None:
        self.shut(str(exc or "the peer closed the connection"))

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._buffer

    def buffer_updated(self, nbytes: int) -> None:
        if self.closed:
            return
        self.now = monotonic()
        try:
            self.receive(self._buffer[:nbytes])
        except (Http2Error, BadHeadersError) as error:
            self.abort(f"HTTP/2 error: {error}")
        else:
            self._pump()

    def pause_writing(self) -> None:
        self.paused = True

    def resume_writing(self) -> None:
        self.paused = False
        self.pump_soon()

    def shut(self, problem: str) -> None:
        """Marks the connection closed and ends its calls, but leaves the socket open."""
        if not self.closed:
            self.closed, self.now = True, monotonic()
            self.end_calls(problem)
            if self._alarm is not None:
                self._alarm.cancel()

    def abort(self, problem: str) -> None:
        """Ends the connection's calls, and closes its socket without writing what is queued."""
        self.shut(problem)
        self.transport.abort()

    def watch(self, deadline: float) -> None:
        """Arranges for `expire_calls` to run by `deadline`.

        One timer serves all of a connection's calls, as few of them ever reach their deadline.
        """
        if deadline < self._alarm_at and not self.closed:
            if self._alarm is not None:
                self._alarm.cancel()
            self._alarm_at = deadline
            self._alarm = self.loop.call_later(deadline - monotonic() + _TICK, self._on_alarm)

    def __enter__(self) -> Http2Connection:
        """Gives the engine to a `with` block, whose frames go out in this turn of the loop.

        The engine's errors are suppressed in the block, as the peer may have closed the stream.
        """
        return self.h2

    def __exit__(self, _type: object, error: object, _traceback: object) -> bool:
        self.pump_soon()
        return error is not None and isinstance(error, Http2Error)

    def queue_message(self, stream_id: int, message: bytes, end: bool = False) -> None:
        """Queues one gRPC message, with its prefix, on a stream."""
        prefix = prefix_of(message)
        if len(message) < COPY_BELOW:
            self.h2.send_data(stream_id, prefix + message, end_stream=end)
        else:
            self.h2.send_data(stream_id, prefix)
            self.h2.send_data(stream_id, message, end_stream=end)

    def acknowledge(self, stream_id: int, size: int) -> None:
        """Reopens the flow-control windows by `size` bytes that a stream's reader has taken."""
        with self as h2:
            h2.acknowledge_received_data(size, stream_id)

    def reset(self, stream_id: int, code: ErrorCode) -> None:
        with self as h2:
            h2.reset_stream(stream_id, code)

    async def drained(self, stream_id: int) -> None:
        """Waits while the peer is not taking this stream's data."""
        if not self.closed and self.h2.queued_body_size(stream_id) > _STREAM_BACKLOG:
            self._blocked[stream_id] = self.loop.create_future()
            try:
                await self._blocked[stream_id]
            finally:
                del self._blocked[stream_id]

    def pump_soon(self) -> None:
        """Schedules a write of the queued frames, unless a write is already due."""
        self._unsent = True
        if not self._pump_due:
            self._pump_due = True
            self.loop.call_soon(self._pump)

    def _on_alarm(self) -> None:
        self._alarm, self._alarm_at = None, inf
        self.expire_calls(monotonic())

    def _pump(self) -> None:
        """Handles events and writes, until neither is left."""
        h2 = self.h2
        self._pump_due = True
        self.on_events(h2.events())
        while not self.closed:
            self._unsent = self._write()
            if events := h2.events():
                self.on_events(events)
            if not (self._unsent or self.closed):
                self.on_flushed()
            if not self._unsent:
                break
        self._pump_due = False
        for stream_id, blocked in self._blocked.items():
            if not blocked.done() and h2.queued_body_size(stream_id) <= _STREAM_BACKLOG:
                blocked.set_result(None)

    def _write(self) -> bool:
        """Writes one batch of queued frames to the socket. Returns whether there may be more."""
        if self.paused or self.closed or self.muted or self.transport.is_closing():
            return False
        try:
            if not self.h2.want_write:
                return False
            limit = None if self.h2.queued_body_size() <= self.write_whole else WRITE_BATCH
            data: bytes = self.h2.data_to_send(limit)
        except Http2Error as error:
            self.abort(f"HTTP/2 error: {error}")
            return False
        if data:
            self.transport.write(data)
        return len(data) == limit
