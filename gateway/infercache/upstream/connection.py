"""One HTTP/2 connection to an upstream: opens calls on it, and hands them their events."""

from collections.abc import Callable
from copy import copy
from math import inf
from typing import Final

from infercache.config.settings import Limits
from infercache.protocol.status import DEADLINE_EXCEEDED, Code, Metadata, Reply, RpcError, failure
from infercache.transport.endpoint import MAX_STALLED_STREAMS, Endpoint
from infercache.transport.grpc_headers import reply_from
from infercache.transport.header_limits import size_of
from infercache.transport.header_repair import BadHeadersError, HeaderRepair
from infercache.transport.http2 import (
    CONNECTION_CLOSED,
    DATA_RECEIVED,
    RESPONSE_RECEIVED,
    SETTINGS_RECEIVED,
    STREAM_CLOSED,
    TRAILERS_RECEIVED,
    ErrorCode,
    Event,
    Http2Error,
    Role,
    Setting,
    StreamClosed,
)
from infercache.upstream.calls import (
    UnaryCall,
    UpstreamCall,
    UpstreamStream,
    headers_too_large,
    lost,
)

_CODES_BY_RESET: Final[dict[int, Code]] = {
    ErrorCode.CANCEL: Code.CANCELLED,
    ErrorCode.ENHANCE_YOUR_CALM: Code.RESOURCE_EXHAUSTED,
    ErrorCode.INADEQUATE_SECURITY: Code.PERMISSION_DENIED,
}
_MAX_STRANDED: Final = 16 << 20
_CALL_OVERHEAD: Final = 1024


class UpstreamConnection(Endpoint):
    """Carries gRPC calls to one replica.

    The connection never pings, as Triton hangs up on frequent pings. Polls find dead replicas.
    """

    def __init__(self, address: str, limits: Limits) -> None:
        super().__init__(Role.CLIENT, limits, {Setting.ENABLE_PUSH: 0})
        self.write_whole = 4 << 20
        self.greeted = self.loop.create_future()
        """Done once the server has sent its settings; holds the problem if it hung up first."""
        self.on_lost: Callable[[], None] | None = None
        """Called once the connection has ended."""
        self._address = address
        self._calls: dict[int, UpstreamCall] = {}
        self._streams: set[int] = set()
        """Calls whose reader sets the pace, until they are released."""
        self._max_calls = 0
        self._stranded = 0
        """Bytes of cancelled calls, which libnghttp2 keeps until it can write their resets."""
        max_headers = 16 * limits.metadata_size
        self._repair = HeaderRepair(max_headers, max(max_headers, limits.message_size))

    @property
    def has_room(self) -> bool:
        """Whether another call may be opened on this connection."""
        if self.closed or self._stranded > _MAX_STRANDED:
            return False
        if len(self._streams) >= MAX_STALLED_STREAMS:
            return False
        return len(self._calls) < self._max_calls and self.h2.can_send_request

    def call(self, headers: Metadata, message: bytes, deadline: float = inf) -> UnaryCall:
        """Starts a unary call with its one message."""
        call = UnaryCall(self, self._send_headers(headers))
        self._calls[call.stream_id], call.deadline = call, deadline
        self.queue_message(call.stream_id, message, True)
        self.watch(deadline)
        return call

    def stream(self, headers: Metadata) -> UpstreamStream:
        """Starts a streaming call, with no message yet."""
        stream = UpstreamStream(self, self._send_headers(headers))
        self._calls[stream.stream_id] = stream
        self._streams.add(stream.stream_id)
        return stream

    def release(self, call: UpstreamCall) -> None:
        """Forgets a call, and cancels it upstream unless both sides have ended it."""
        self._streams.discard(call.stream_id)
        if self._calls.pop(call.stream_id, None) is not None:
            if self.paused:
                self._stranded += self.h2.queued_body_size(call.stream_id) + _CALL_OVERHEAD
            self.reset(call.stream_id, ErrorCode.CANCEL)

    def resume_writing(self) -> None:
        self._stranded = 0
        super().resume_writing()

    def receive(self, data: memoryview) -> None:
        try:
            self.h2.receive_data(self._repair.feed(data.tobytes()))
        except (Http2Error, BadHeadersError) as error:
            if isinstance(error, BadHeadersError):
                self.h2.receive_data(error.intact)
            self.on_events(self.h2.events())  # replies that came whole before it still count
            raise

    def on_events(self, events: list[Event]) -> None:
        calls = self._calls
        for event in events:
            if type(event) is DATA_RECEIVED:
                if call := calls.get(event.stream_id):
                    call.on_data(event.data)
                    if event.end_stream:
                        call.end(reply_from(()))
                else:
                    self.acknowledge(event.stream_id, len(event.data))
            elif type(event) is RESPONSE_RECEIVED:
                if call := calls.get(event.stream_id):
                    call.on_headers(event.headers, event.end_stream)
            elif type(event) is TRAILERS_RECEIVED:
                if call := calls.get(event.stream_id):
                    call.end(reply_from(event.headers))
            elif type(event) is STREAM_CLOSED:
                if (call := calls.pop(event.stream_id, None)) and not call.ended.done():
                    call.end(self._why_closed(event))
            elif type(event) is SETTINGS_RECEIVED:
                self.on_settings()
            elif type(event) is CONNECTION_CLOSED:
                self.shut(event.debug_data.decode(errors="replace") or "the server went away")
                self.transport.close()

    def on_settings(self) -> None:
        super().on_settings()
        self._max_calls = max(1, self.h2.remote_settings[Setting.MAX_CONCURRENT_STREAMS])
        if not self.greeted.done():
            self.greeted.set_result("")

    def expire_calls(self, now: float) -> None:
        for call in self._calls.values():
            if call.deadline <= now:
                call.end(copy(DEADLINE_EXCEEDED))
            else:
                self.watch(call.deadline)

    def give_up_calls(self) -> None:
        """Ends as lost the calls that may safely be sent to another replica."""
        for call in self._calls.values():
            if call.repeatable:
                call.end(lost(f"{self._address} has stopped answering", sent=True))

    def end_calls(self, problem: str) -> None:
        if not self.greeted.done():
            self.greeted.set_result(f"{problem}; is it a gRPC port, and is TLS set alike?")
        while self._calls:
            what = f"lost the connection to {self._address}: {problem}"
            self._calls.popitem()[1].end(lost(what, sent=True))
        if self.on_lost is not None:
            self.on_lost()

    def _send_headers(self, headers: Metadata) -> int:
        """Opens a stream with these headers, and returns its id.

        Raises RpcError for headers that are too large, as the server might close the connection.
        """
        if (size := size_of(headers)) > self.max_peer_headers:
            raise RpcError(headers_too_large(size, self.max_peer_headers))
        self.pump_soon()
        stream_id: int = self.h2.send_request(headers)
        return stream_id

    def _why_closed(self, event: StreamClosed) -> Reply:
        """Returns the failure for a stream that was reset before its status came."""
        if event.error_code == ErrorCode.REFUSED_STREAM:
            return lost(f"{self._address} is not taking calls", sent=False)
        why = event.local_error or f"HTTP/2 error {event.error_code}"
        code = _CODES_BY_RESET.get(event.error_code, Code.INTERNAL)
        return failure(code, f"the call to {self._address} was reset ({why})")
