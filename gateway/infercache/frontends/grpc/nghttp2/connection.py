"""One client's connection: turns its events into calls, and holds it to its limits."""

import asyncio
import random
import time
from typing import TYPE_CHECKING, Final

from infercache.frontends.budget import Account
from infercache.frontends.grpc.headers import GrpcCall, RepeatedHeaders
from infercache.frontends.grpc.nghttp2.exchange import Exchange, StreamExchange, UnaryExchange
from infercache.frontends.grpc.refusals import (
    GAVE_WAY,
    check_new_call,
    reply_to_exception,
    too_slow,
)
from infercache.frontends.listener import AGE_JITTER
from infercache.frontends.wrong_port import answer_on_grpc_port, is_http_1
from infercache.protocol.status import Code, Reply, RpcError, failure
from infercache.transport.endpoint import COPY_BELOW, WRITE_BATCH, Endpoint
from infercache.transport.framing import PREFIX_BYTES, is_one_message, prefix_of
from infercache.transport.grpc_headers import PLAIN_RESPONSE, STATUS_OK
from infercache.transport.http2 import (
    CONNECTION_CLOSED,
    DATA_RECEIVED,
    PING_ACKNOWLEDGED,
    REQUEST_RECEIVED,
    SETTINGS_RECEIVED,
    STREAM_CLOSED,
    TRAILERS_RECEIVED,
    ErrorCode,
    Event,
    Http2Error,
    Role,
    Setting,
)
from infercache.transport.labels import labels_of

if TYPE_CHECKING:
    from infercache.frontends.grpc.nghttp2.server import Nghttp2Listener

_GOAWAY_PING: Final = b"draining"
_LINGER_SECONDS: Final = 2.0


class Connection(Endpoint):
    """Serves one client's calls. A small hit is answered in the read that brought it."""

    def __init__(self, listener: "Nghttp2Listener") -> None:
        limits = listener.limits
        # Twice ours, so that a call past the limit is told why instead of being queued.
        streams = min(2 * limits.streams_per_connection, 1 << 30)
        super().__init__(Role.SERVER, limits, {Setting.MAX_CONCURRENT_STREAMS: streams})
        self.exchanges: dict[int, Exchange] = {}
        self.handlers = listener.handlers
        self._listener = listener
        self.methods = listener.methods
        self.account = Account(listener.budget)
        self._max_streams = limits.streams_per_connection
        self._headers = listener.headers
        self._usual: RepeatedHeaders | None = None
        self._called = False
        """Whether a call has come since the time limits were last enforced."""
        self._max_metadata = limits.metadata_size
        self._max_message = limits.message_size
        self._peer = ""
        self._refusal: Reply | None = None
        self._queued = 0
        self._to_reset: set[int] = set()
        self._idle_since = self._unread_since = self.now
        self._unread = 0
        self._too_old_at = self.now + limits.connection_age * random.uniform(*AGE_JITTER)
        self._leaving_since: float | None = None
        self._final_goaway_sent = False
        self.muted = True  # until the client has shown that it speaks HTTP/2

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._peer = str((transport.get_extra_info("peername") or ("",))[0])
        super().connection_made(transport)
        self._listener.admit(self)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._listener.forget(self)

    def pause_writing(self) -> None:
        super().pause_writing()
        self.transport.pause_reading()
        self._unread_since, self._unread = time.monotonic(), self.transport.get_write_buffer_size()

    def resume_writing(self) -> None:
        super().resume_writing()
        self.transport.resume_reading()

    def receive(self, data: memoryview) -> None:
        if self.muted and is_http_1(bytes(data[:8])):
            self.transport.write(answer_on_grpc_port())
            self._hang_up()
        else:
            self.muted = False
            self.h2.receive_data(data)

    def on_events(self, events: list[Event]) -> None:
        exchanges = self.exchanges
        # Unary calls whose headers came in this read. Most end in it too, and need no Exchange.
        opened: dict[int, GrpcCall] = {}
        # A large message comes in many frames, which cost less if they are handed on together.
        unended: dict[int, list[bytes]] = {}
        for event in events:
            if type(event) is STREAM_CLOSED:
                if exchanges or opened:
                    self._on_closed(event.stream_id, opened)
            elif type(event) is DATA_RECEIVED:
                stream_id: int = event.stream_id
                if stream_id in opened:
                    call = opened.pop(stream_id)
                    self._on_first_data(stream_id, call, event.data, event.end_stream)
                elif event.end_stream:
                    self._on_data(stream_id, [*unended.pop(stream_id, ()), event.data], True)
                elif stream_id in unended:
                    unended[stream_id].append(event.data)
                else:
                    unended[stream_id] = [event.data]
            elif type(event) is REQUEST_RECEIVED:
                self._called = True
                call = self._headers.read(event.headers, self.now, self._peer, self._usual)
                self._usual = call.repeated
                if not event.end_stream and self._can_skip_exchange(call, len(opened)):
                    opened[event.stream_id] = call
                else:
                    self._open_exchange(event.stream_id, call, len(opened), event.end_stream)
            else:
                self._keep_open(opened, unended)
                self._on_rare_event(event)
        if opened or unended:
            self._keep_open(opened, unended)

    def on_flushed(self) -> None:
        """Updates the charge for queued replies, and sends the resets that waited for them."""
        self._note_queued(self.h2.queued_body_size())
        if not self._to_reset or self.paused:
            return
        sent = [each for each in self._to_reset if not self.h2.queued_body_size(each)]
        for stream_id in sent:
            self._to_reset.remove(stream_id)
            if stream_id in self.exchanges:
                self.reset(stream_id, ErrorCode.NO_ERROR)

    def expire_calls(self, now: float) -> None:
        for exchange in list(self.exchanges.values()):
            exchange.enforce_deadline(now)

    def end_calls(self, problem: str) -> None:
        self.h2.events()  # dropped: nothing would end a call that they began after this
        while self.exchanges:
            self.exchanges.popitem()[1].close()
        self._note_queued(0)

    def refuse_calls(self, reply: Reply) -> None:
        """Refuses calls for a moment, then sends GOAWAY, so that the client tries again."""
        self._refusal, self._too_old_at = reply, self.now + _LINGER_SECONDS

    def go_away(self) -> None:
        """Asks the client to move on. Calls that cross the notice are still served."""
        if self._leaving_since is None and not self.closed:
            self._leaving_since, self.muted = time.monotonic(), False
            with self as h2:
                h2.send_shutdown_notice()
                h2.ping(_GOAWAY_PING)

    def enforce_time_limits(self, now: float) -> None:
        limits, silence = self.limits, now - self.now
        if self.closed or self.paused:
            unread = self.transport.get_write_buffer_size()
            if unread < self._unread:  # the client is slow, but it reads
                self._unread_since, self._unread = now, unread
            stalled = min(silence, now - self._unread_since)
            if stalled > (limits.transfer_time if unread else _LINGER_SECONDS):
                self.abort("the client stopped reading")
            return
        if self._leaving_since is not None and now - self._leaving_since > _LINGER_SECONDS:
            self._send_final_goaway()
        if now > self._too_old_at:
            self.go_away()
        if self.exchanges or self._called:
            self._idle_since, self._called = time.monotonic(), False
        if self.exchanges:
            self._enforce_transfer_time(now)
        elif self._queued and now - self._idle_since > limits.transfer_time:
            self.abort("the client stopped reading")  # small hits, which have no Exchange to time
        elif now - self._idle_since > limits.idle_time:
            self.go_away()

    def _enforce_transfer_time(self, now: float) -> None:
        """Ends the calls whose client has left a message half sent or unread for too long."""
        limits = self.limits
        for stream_id, exchange in list(self.exchanges.items()):
            if (since := exchange.waiting_since) is None or now - since <= limits.transfer_time:
                continue
            if exchange.finished:
                self.reset(stream_id, ErrorCode.ENHANCE_YOUR_CALM)
            else:
                exchange.finish(too_slow(limits))

    @property
    def quiet_since(self) -> float:
        """When the client last sent anything, or made room in a full socket."""
        return max(self.now, self._unread_since)

    def give_way(self) -> None:
        """Frees what waits for the client: its unread replies, and its half-sent messages."""
        if self.paused:  # no reset could be written, and until then libnghttp2 keeps the data
            self.abort("the client stopped reading")
            return
        for stream_id, exchange in list(self.exchanges.items()):
            if exchange.waiting_since is None:
                continue
            if unread := self.h2.queued_body_size(stream_id):
                self.reset(stream_id, ErrorCode.ENHANCE_YOUR_CALM)
                self.exchanges.pop(stream_id).close()
                self._note_queued(max(0, self._queued - unread))
            else:
                exchange.finish(GAVE_WAY)

    def reset_once_sent(self, stream_id: int) -> None:
        """Resets a stream after its status has gone out, to stop a client that is still sending."""
        self._to_reset.add(stream_id)

    def admit_output(self, size: int) -> None:
        """Charges for a reply that is about to be queued. Raises RpcError if it does not fit."""
        self.account.check(size)
        self._note_queued(self._queued + size)

    def _can_skip_exchange(self, call: GrpcCall, opened: int) -> bool:
        """Whether a call is unary and within every limit, so that it may go without an Exchange."""
        return (
            call.repeated.is_grpc
            and call.method in self.methods.unary
            and call.header_size <= self._max_metadata
            and len(self.exchanges) + opened < self._max_streams
            and self._queued <= WRITE_BATCH
            and not self._refusal
        )

    def _on_closed(self, stream_id: int, opened: dict[int, GrpcCall]) -> None:
        opened.pop(stream_id, None)
        if (exchange := self.exchanges.pop(stream_id, None)) and not exchange.finished:
            exchange.close()

    def _open_exchange(self, stream_id: int, call: GrpcCall, opened: int, end: bool) -> None:
        """Makes the exchange that refuses a new call, or serves it as unary or as a stream."""
        exchange: Exchange
        if refusal := self._reason_to_refuse(call, len(self.exchanges) + opened):
            exchange = self.exchanges[stream_id] = Exchange(self, stream_id, call)
            exchange.client_done = end
            exchange.finish(refusal)
        elif call.method in self.methods.unary:
            exchange = self._unary(stream_id, call)
        else:
            handler = self.methods.streams.get(call.method, self.methods.fallback)
            exchange = self.exchanges[stream_id] = StreamExchange(self, stream_id, call, handler)
        if end:
            exchange.on_data([b""], True)

    def _on_data(self, stream_id: int, chunks: list[bytes], end: bool) -> None:
        if exchange := self.exchanges.get(stream_id):
            exchange.on_data(chunks, end)
        else:
            self.acknowledge(stream_id, sum(map(len, chunks)))

    def _on_first_data(self, stream_id: int, call: GrpcCall, data: bytes, end: bool) -> None:
        """Serves a unary call whose first DATA came in the same read as its headers.

        A small hit is answered here. A call that needs anything more is given an Exchange.
        """
        if not (end and is_one_message(data, self._max_message)):
            self._unary(stream_id, call).on_data([data], end)
            return
        h2 = self.h2
        try:
            h2.acknowledge_received_data(len(data), stream_id)
        except Http2Error:
            return  # the client closed the connection later in the same read
        try:
            reply = self.methods.unary[call.method](call, data[PREFIX_BYTES:])
        except Exception as error:
            reply = reply_to_exception(call, error)
        if isinstance(reply, Reply) and not (reply.code or reply.initial or reply.trailers):
            body = reply.body
            if len(body) < COPY_BELOW:
                try:
                    h2.send_response(stream_id, PLAIN_RESPONSE)
                    h2.send_data(stream_id, prefix_of(body) + body)
                    h2.send_trailers(stream_id, STATUS_OK + labels_of(reply))
                except Http2Error:
                    pass  # the client reset it later in the same read
                return
        self._unary(stream_id, call).answer_with(reply, len(data))

    def _unary(self, stream_id: int, call: GrpcCall) -> UnaryExchange:
        """Makes and registers the exchange of a unary call."""
        exchange = self.exchanges[stream_id] = UnaryExchange(self, stream_id, call)
        return exchange

    def _keep_open(self, opened: dict[int, GrpcCall], unended: dict[int, list[bytes]]) -> None:
        """Gives exchanges to the calls that did not end in this read, and passes on their DATA."""
        while opened:
            self._unary(*opened.popitem())
        while unended:
            self._on_data(*unended.popitem(), False)

    def _reason_to_refuse(self, call: GrpcCall, calls_open: int) -> Reply | None:
        if not call.repeated.is_grpc:
            return failure(Code.INVALID_ARGUMENT, "this port speaks gRPC only")
        try:
            check_new_call(self.limits, call.header_size, calls_open, self.account)
        except RpcError as error:
            return error.reply
        return self._refusal

    def _on_rare_event(self, event: Event) -> None:
        if type(event) is TRAILERS_RECEIVED:
            if exchange := self.exchanges.get(event.stream_id):
                exchange.on_data([b""], True)
        elif type(event) is PING_ACKNOWLEDGED and event.opaque_data == _GOAWAY_PING:
            self._send_final_goaway()
        elif type(event) is SETTINGS_RECEIVED:
            self.on_settings()
        elif type(event) is CONNECTION_CLOSED:
            self._hang_up()

    def _hang_up(self) -> None:
        """Ends the calls, and closes the sending side of the socket."""
        self.shut("the connection was closed")
        # Closing with input unread would send a TCP reset, which can discard our replies.
        if self.transport.can_write_eof() and not self.transport.is_closing():
            self.transport.write_eof()
        else:
            self.transport.close()

    def _send_final_goaway(self) -> None:
        if not self._final_goaway_sent:
            self._final_goaway_sent = True
            with self as h2:
                h2.send_goaway()

    def _note_queued(self, queued: int) -> None:
        """Sets the charge for the replies that libnghttp2 still holds to `queued` bytes."""
        self.account.add(queued - self._queued)
        self._queued = queued
