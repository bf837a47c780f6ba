"""One client's HTTP/2 connection: bytes to events, events to exchanges, and flow control."""

import asyncio
import contextlib
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, cast

import ngh2
from ngh2 import DataReceived, ErrorCode, RequestReceived, Setting, StreamClosed

from infercache.listeners.nghttp2.exchange import Exchange, StreamExchange, UnaryExchange
from infercache.listeners.nghttp2.headers import NOT_GRPC, RESPONSE, STATUS_OK
from infercache.telemetry.logs import log
from infercache.wire.call import Call
from infercache.wire.framing import PREFIX
from infercache.wire.head import size_of
from infercache.wire.status import Reply, RpcError, over_limit

if TYPE_CHECKING:
    from infercache.listeners.nghttp2.server import Nghttp2Listener

_STREAM_WINDOW = 4 << 20
_CONNECTION_WINDOW = 1 << 30
"""So wide that stalled streams cannot stall their neighbours. The byte budget bounds memory."""
_MAX_FRAME = 1 << 20
_WRITE_BATCH = 1 << 20
_STREAM_BACKLOG = 64 << 10
_RESETS = (1_000_000, 100_000)
"""Burst and rate. Every deadline that expires is a reset, and must not close the connection."""
_GOAWAY_PING = b"draining"
_LINGER_SECONDS = 2.0


class Connection(asyncio.BufferedProtocol):
    _transport: asyncio.Transport

    def __init__(self, listener: "Nghttp2Listener") -> None:
        self.limits = limits = listener.limits
        self.loop = asyncio.get_running_loop()
        self.now = time.monotonic()
        """When the client last sent anything."""
        self.exchanges: dict[int, Exchange] = {}
        self.track = listener.track
        # HTTP/2's own limits are looser than ours, so that a caller gets a status naming the limit.
        self.h2 = ngh2.Connection(
            ngh2.Role.SERVER,
            ngh2.Configuration(
                auto_window_update=False,
                stream_reset_rate_limit=_RESETS,
                glitch_rate_limit=_RESETS,
                max_inbound_header_list_size=16 * limits.metadata_size,
                max_inbound_header_count=limits.metadata_size,
                max_send_header_block_length=16 * limits.metadata_size,
                max_continuations=8 + limits.metadata_size // 1024,
            ),
        )
        self._listener = listener
        self._budget = listener.budget
        self._peer = ""
        self._refusal: Reply | None = None
        self._held = self._queued = 0
        self._blocked: dict[int, asyncio.Future[None]] = {}
        self._to_reset: set[int] = set()
        self._pump_due = self._paused = self._closed = self._final_goaway_sent = False
        self._last_call = self.now
        self._leaving_since: float | None = None
        self._closed_since = 0.0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._transport.set_write_buffer_limits(2 * _WRITE_BATCH)
        self._peer = str((transport.get_extra_info("peername") or ("",))[0])
        self.h2.initiate_connection(
            {
                Setting.MAX_CONCURRENT_STREAMS: min(
                    2 * self.limits.streams_per_connection, 1 << 30
                ),
                Setting.INITIAL_WINDOW_SIZE: _STREAM_WINDOW,
                Setting.MAX_FRAME_SIZE: _MAX_FRAME,
            }
        )
        self.h2.set_local_window_size(_CONNECTION_WINDOW)
        self._pump()
        self._listener.admit(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._end_calls()
        self._listener.forget(self)

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._listener.read_buffer

    def buffer_updated(self, nbytes: int) -> None:
        if self._closed:
            return
        self.now = time.monotonic()
        try:
            self.h2.receive_data(self._listener.read_buffer[:nbytes])
        except ngh2.NGH2Error as error:
            log.info("connection dropped", peer=self._peer, problem=str(error))
            self.abort()
        else:
            self._pump()

    def pause_writing(self) -> None:
        self._paused = True
        self._transport.pause_reading()

    def resume_writing(self) -> None:
        self._paused = False
        self._transport.resume_reading()
        self._pump_soon()

    def refuse_calls(self, reply: Reply) -> None:
        self._refusal = reply

    def go_away(self) -> None:
        """Asks the client to move on. Calls that cross the notice are still served."""
        if self._leaving_since is None and not self._closed:
            self._leaving_since = time.monotonic()
            with self.sending():
                self.h2.send_shutdown_notice()
                self.h2.ping(_GOAWAY_PING)

    def abort(self) -> None:
        self._end_calls()
        self._transport.abort()

    def enforce_time_limits(self, now: float) -> None:
        if self._closed:
            if now - self._closed_since > self.limits.transfer_time or (
                now - self._closed_since > _LINGER_SECONDS
                and not self._transport.get_write_buffer_size()
            ):
                self.abort()
            return
        if self._leaving_since is not None and now - self._leaving_since > _LINGER_SECONDS:
            self._send_final_goaway()
        if self.exchanges:
            self._last_call = max(self._last_call, self.now)
        elif now - self._last_call > self.limits.idle_time or self._refusal:
            self.go_away()
        if self._paused and now - self.now > self.limits.transfer_time:
            self.abort()
        for stream_id, exchange in list(self.exchanges.items()):
            self._enforce_transfer_time(stream_id, exchange, now)

    @contextlib.contextmanager
    def sending(self) -> Iterator[None]:
        """What is queued inside goes out in this turn of the loop, unless its stream has gone."""
        with contextlib.suppress(ngh2.NGH2Error):
            yield
        self._pump_soon()

    def send_ok(self, stream_id: int, reply: Reply) -> None:
        """A whole small reply, from inside the pump."""
        h2, body = self.h2, reply.body
        try:
            h2.send_response(stream_id, RESPONSE)
            h2.send_data(stream_id, PREFIX.pack(0, len(body)) + body)
            h2.send_trailers(stream_id, STATUS_OK + reply.trailers)
        except ngh2.NGH2Error:
            pass  # reset later in the same read

    def acknowledge(self, stream_id: int, size: int) -> None:
        with self.sending():
            self.h2.acknowledge_received_data(size, stream_id)

    def reset_once_sent(self, stream_id: int) -> None:
        """Tells a client that is still sending to stop. A reset now would overtake the status."""
        self._to_reset.add(stream_id)

    async def drained(self, stream_id: int) -> None:
        if self.h2.queued_body_size(stream_id) > _STREAM_BACKLOG:
            self._blocked[stream_id] = self.loop.create_future()
            try:
                await self._blocked[stream_id]
            finally:
                del self._blocked[stream_id]

    def charge(self, size: int) -> None:
        """Raises RpcError if that is too much. The charge stands until it is given back."""
        self._held += size
        self._budget.used += size
        if size > 0:
            self._budget.check(self._held + self._queued)

    def admit_output(self, size: int) -> None:
        self._budget.check(self._held + self._queued, size)
        self._note_queued(self._queued + size)

    def _pump_soon(self) -> None:
        if not self._pump_due:
            self._pump_due = True
            self.loop.call_soon(self._pump)

    def _pump(self) -> None:
        """Handles events and writes until neither is left. Hits are answered in here."""
        h2, exchanges = self.h2, self.exchanges
        self._pump_due = wrote = True
        while not self._closed:
            events = h2.events()
            if not (events or wrote):
                break
            for event in events:
                if type(event) is DataReceived:
                    if exchange := exchanges.get(event.stream_id):
                        exchange.on_data(event.data, event.end_stream)
                    else:
                        self.acknowledge(event.stream_id, len(event.data))
                elif type(event) is RequestReceived:
                    self._open(event)
                elif type(event) is StreamClosed:
                    exchange = exchanges.pop(event.stream_id, None)
                    if exchange is not None and not exchange.finished:
                        exchange.close()
                else:
                    self._on_rare_event(event)
            wrote = self._write()
        self._pump_due = False
        if not self._closed:
            self._note_queued(h2.queued_body_size())
            for stream_id, blocked in self._blocked.items():
                if not blocked.done() and h2.queued_body_size(stream_id) <= _STREAM_BACKLOG:
                    blocked.set_result(None)

    def _write(self) -> bool:
        if self._paused or self._closed or self._transport.is_closing():
            return False
        try:
            data = self.h2.data_to_send(_WRITE_BATCH)
        except ngh2.NGH2Error:
            self.abort()
            return False
        if data:
            self._transport.write(data)
            return True
        sent = [each for each in self._to_reset if not self.h2.queued_body_size(each)]
        for stream_id in sent:
            self._to_reset.remove(stream_id)
            if stream_id in self.exchanges:
                self._reset(stream_id, ErrorCode.NO_ERROR)
        return bool(sent)

    def _open(self, event: RequestReceived) -> None:
        listener, stream_id, headers = self._listener, event.stream_id, event.headers
        head = listener.heads.read(headers)
        call = Call(head, headers, self.now, self._peer)
        self._last_call = self.now
        limits = self.limits
        # A head leaves out the headers that change with each call.
        size = head.size if len(headers) == head.count else size_of(headers)
        exchange: Exchange
        if (
            self._refusal
            or not head.is_grpc
            or size > limits.metadata_size
            or len(self.exchanges) >= limits.streams_per_connection
            or self._queued > _WRITE_BATCH
        ) and (refusal := self._reason_to_refuse(call)):
            self._refuse(event, call, refusal)
            return
        if handler := listener.routes.unary.get(head.path):
            exchange = UnaryExchange(self, stream_id, call, handler)
        else:
            streaming = listener.routes.streams.get(head.path, listener.routes.fallback)
            exchange = StreamExchange(self, stream_id, call, streaming)
        self.exchanges[stream_id] = exchange
        if event.end_stream:
            exchange.on_data(b"", True)

    def _reason_to_refuse(self, call: Call) -> Reply | None:
        limits = self.limits
        if (size := size_of(call.headers)) > limits.metadata_size:
            what = f"{size} bytes of metadata are over {limits.metadata_size}"
            return over_limit("metadata_size", what)
        if len(self.exchanges) >= limits.streams_per_connection:
            what = f"this connection has {limits.streams_per_connection} calls open"
            return over_limit("streams_per_connection", what)
        try:
            self._budget.check(self._held + self._queued)
        except RpcError as error:
            return error.reply
        return self._refusal or (None if call.head.is_grpc else Reply())

    def _refuse(self, event: RequestReceived, call: Call, refusal: Reply) -> None:
        exchange = self.exchanges[event.stream_id] = Exchange(self, event.stream_id, call)
        exchange.client_done = event.end_stream
        if call.head.is_grpc:
            exchange.finish(refusal)
        else:
            with self.sending():
                self.h2.send_response(event.stream_id, NOT_GRPC, end_stream=True)
            exchange.close()
            self.reset_once_sent(event.stream_id)

    def _on_rare_event(self, event: ngh2.Event) -> None:
        match event:
            case ngh2.TrailersReceived() if exchange := self.exchanges.get(event.stream_id):
                exchange.on_data(b"", True)
            case ngh2.PingAcknowledged() if event.opaque_data == _GOAWAY_PING:
                self._send_final_goaway()
            case ngh2.ConnectionClosed():
                self._end_calls()
                # Closing with input unread would send a TCP reset, which can discard our replies.
                if self._transport.can_write_eof() and not self._transport.is_closing():
                    self._transport.write_eof()
                else:
                    self._transport.close()

    def _send_final_goaway(self) -> None:
        if not self._final_goaway_sent:
            self._final_goaway_sent = True
            with self.sending():
                self.h2.send_goaway()

    def _enforce_transfer_time(self, stream_id: int, exchange: Exchange, now: float) -> None:
        if exchange.waiting_since is None:
            if exchange.finished or exchange.awaits_request:
                exchange.waiting_since = now
        elif now - exchange.waiting_since > self.limits.transfer_time:
            if exchange.finished:
                self._reset(stream_id, ErrorCode.ENHANCE_YOUR_CALM)
            else:
                what = f"a message was left half sent for {self.limits.transfer_time:g} s"
                exchange.finish(over_limit("transfer_time", what))

    def _reset(self, stream_id: int, code: ErrorCode) -> None:
        with self.sending():
            self.h2.reset_stream(stream_id, code)

    def _note_queued(self, queued: int) -> None:
        self._budget.used += queued - self._queued
        self._queued = queued

    def _end_calls(self) -> None:
        if not self._closed:
            self._closed, self._closed_since = True, time.monotonic()
        while self.exchanges:
            self.exchanges.popitem()[1].close()
        self._note_queued(0)
