"""One client's connection: turns its bytes into requests, and answers them in order."""

import random
import threading
from collections.abc import Callable
from functools import lru_cache
from time import monotonic
from typing import TYPE_CHECKING, Any, Final

import httptools
import numpy as np

from infercache.frontends.budget import Account
from infercache.frontends.grpc.refusals import GAVE_WAY, too_slow
from infercache.frontends.http.exchange import Answering, Exchange
from infercache.frontends.http.head_cache import MAX_CACHED_HEAD_BYTES
from infercache.frontends.http.heads import VARYING, Head
from infercache.frontends.http.responses import HttpError, Response, refusal, response_to_exception
from infercache.frontends.http.states import ConnectionState, InputState, RequestState
from infercache.frontends.http.targets import Kind
from infercache.frontends.http.wire import LINGER_SECONDS, Wire
from infercache.frontends.listener import AGE_JITTER
from infercache.protocol.status import Reply, RpcError, over_limit
from infercache.transport.header_limits import FIELD_OVERHEAD
from infercache.transport.http_headers import Headers

if TYPE_CHECKING:
    import asyncio

    from infercache.frontends.http.server import RestListener

Handlers = dict[Kind, Callable[[Exchange], Response | Answering]]

_READ_BUFFER: Final = 64 << 10
"""The size of a read. It bounds the pipelined requests that wait, as the parser cannot stop."""
_BODY_PIECE: Final = 1 << 20
_UPLOAD_BACKLOG: Final = 256 << 10
UNREADABLE: Final = Head(b"GET", b"/", [], ())
"""Stands in for the head of a request that is refused before its head has been read."""


@lru_cache(maxsize=8)
def _read_buffer(_thread: int) -> memoryview:
    """Returns the read buffer that all of a thread's connections share.

    Sharing is safe because each read is consumed before the next begins.
    """
    return memoryview(bytearray(_READ_BUFFER))


class Connection(Wire):
    """Serves one client's requests. `states.py` has its states.

    A hit is answered in the read that completes its request.
    """

    def __init__(self, listener: "RestListener") -> None:
        super().__init__(Account(listener.budget))
        self.handlers = listener.handlers
        self._listener = listener
        self._limits = limits = listener.limits
        self._serve: Handlers = listener.serve
        self.heads, self._head_cache = listener.heads, listener.head_cache
        self._max_head, self._max_body = limits.metadata_size, limits.message_size
        self._buffer = _read_buffer(threading.get_ident())
        self._parser: Any = httptools.HttpRequestParser(self)
        self._exchanges: list[Exchange] = []
        self._receiving: Exchange | None = None
        """The last exchange, while its body is still coming."""
        self._url = b""
        self._repeated: Headers = []
        self._varying: Headers = []
        self._head_size = self._unparsed = 0
        self._usual: Head | None = None
        self._input = InputState.MATCHING
        self._sending_since = 0.0
        """Since when a request has been half sent; 0 if none is."""
        self._idle_since = self.now
        self._too_old_at = self.now + limits.connection_age * random.uniform(*AGE_JITTER)
        self._refusal: Response | None = None
        self._reading = True
        """False while the socket is not read, to slow the client down."""
        self._advancing = False
        self._unfilled: memoryview | None = None
        """The unfilled end of a large body's latest piece, which the socket is read into."""

    def connection_made(self, transport: "asyncio.BaseTransport") -> None:
        super().connection_made(transport)
        self._listener.admit(self)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._parser = None  # it refers to this connection
        self._listener.forget(self)

    def get_buffer(self, sizehint: int) -> memoryview:
        if self._unfilled is None or self._input is InputState.DISCARDING:
            return self._buffer
        return self._unfilled

    def buffer_updated(self, nbytes: int) -> None:
        self.now = monotonic()
        if self._input is InputState.DISCARDING:
            return
        if self._unfilled is not None:
            self._unfilled = self._unfilled[nbytes:]
        elif (
            self._input is InputState.PARSING
            or self._sending_since
            or self._exchanges
            or self._refusal
        ):
            self._parse(self._buffer[:nbytes])
        else:
            self._read_new_request(nbytes)
        if self._receiving is not None and not self._unfilled:
            self._bypass_parser(self._receiving)
        self._advance()
        if self._exchanges:
            try:
                self.account.check()
            except RpcError as error:
                self._shed(response_to_exception(error))

    # The parser's callbacks. They only gather: requests are served once it has returned.

    def on_message_begin(self) -> None:
        self._sending_since = self.now

    def on_url(self, part: bytes) -> None:
        self._url += part

    def on_header(self, name: bytes, value: bytes) -> None:
        if self._receiving is None:  # or it is a trailer, which must not pass for a header
            self._head_size += len(name) + len(value) + FIELD_OVERHEAD
            if self._head_size <= self._max_head:
                (self._varying if name.lower() in VARYING else self._repeated).append((name, value))

    def on_headers_complete(self) -> None:
        url, repeated, varying, size = self._url, self._repeated, self._varying, self._head_size
        self._url, self._repeated, self._varying = b"", [], []
        self._head_size = self._unparsed = 0
        if self._receiving is not None or self._input is InputState.DISCARDING:
            return
        if size + len(url) > self._max_head:
            self._refuse(self._head_too_large())
            return
        parser = self._parser
        head = self.heads.read(parser.get_method(), url, repeated, varying, self._usual)
        self._usual = head
        exchange = self._receiving = Exchange(self, head, varying)
        self._input = InputState.PARSING if exchange.has_own_metadata else InputState.MATCHING
        if self._exchanges:
            exchange.charge_for_waiting()
        self._exchanges.append(exchange)
        exchange.keep_alive = parser.should_keep_alive()
        exchange.is_http_1_0 = parser.get_http_version() != "1.1"
        if why := self._reason_to_refuse(exchange):
            self._refuse(why)
        elif head.transfer_encoding or exchange.length > _READ_BUFFER:
            target = head.target
            # Only a POST: the HTTP client may send any other again, and needs its body for that.
            if target.method == "POST" and target.kind is Kind.OTHER and not target.is_control:
                exchange.request_state = RequestState.STREAMING

    def on_body(self, piece: bytes) -> None:
        self._unparsed = 0
        if (exchange := self._receiving) is None:
            return
        exchange.add(piece)
        if exchange.received > self._max_body:
            self._refuse(self._body_too_large())
        elif exchange.request_state is RequestState.STREAMING:
            self._sending_since = self.now

    def on_message_complete(self) -> None:
        if (exchange := self._receiving) is not None and not self._parser.should_upgrade():
            self._receiving, self._sending_since, self._unparsed = None, 0.0, 0
            exchange.end()

    def _read_new_request(self, size: int) -> None:
        """Handles a read between requests, skipping the parser if it can.

        Such a read is mostly one whole request, with a head that is in the head cache.
        """
        buffer = self._buffer
        start = buffer[: min(size, MAX_CACHED_HEAD_BYTES)].tobytes()
        end = start.find(b"\r\n\r\n") + 4
        sent = start[:end]
        parsed = self._head_cache.known.get(sent)
        if parsed is not None and parsed.length == size - end:
            exchange = Exchange(self, parsed.head, [])
            exchange.varying, exchange.length = parsed.varying, parsed.length
            exchange.json_length = parsed.json_length
            exchange.add(start[end:] if size == len(start) else buffer[end:size].tobytes())
            exchange.end()
            self._exchanges.append(exchange)
            return
        self._parse(buffer[:size])
        # The parser took the read for one request and no more, so that is where its head ended.
        if end > 4 and len(self._exchanges) == 1 and not self._sending_since:
            exchange = self._exchanges[0]
            if exchange.request_state is RequestState.COMPLETE and exchange.length == size - end:
                self._head_cache.learn(sent, exchange)

    def _parse(self, data: memoryview) -> None:
        """Feeds bytes to the parser, and refuses a request that is malformed."""
        self._unparsed += len(data)
        while self._input is not InputState.DISCARDING:
            try:
                self._parser.feed_data(data)
                if self._unparsed > self._max_head + _READ_BUFFER:  # it keeps a line till its end
                    self._refuse(self._head_too_large())
                return
            except httptools.HttpParserUpgrade as upgrade:
                data = data[upgrade.args[0] :]
                self._decline_upgrade()
            except httptools.HttpParserCallbackError as error:
                self._refuse(response_to_exception(error))
            except httptools.HttpParserError as error:
                self._refuse(HttpError(400, f"the request is not HTTP/1.1 ({error})").response)

    def _bypass_parser(self, exchange: Exchange) -> None:
        """Has the rest of a large body of known length read straight into its own memory.

        The parser would only count those bytes, and copy them.
        """
        missing = exchange.length - exchange.received
        is_buffered = exchange.request_state is not RequestState.STREAMING
        if missing > 0 and exchange.received > _READ_BUFFER // 2 and is_buffered:
            self._unfilled = np.empty(min(missing, _BODY_PIECE), "u1").data
            exchange.add(self._unfilled)
        elif self._unfilled is not None:
            self._unfilled, self._parser = None, httptools.HttpRequestParser(self)
            self.on_message_complete()

    def _decline_upgrade(self) -> None:
        """Goes on in HTTP/1.1 after a request that asks for an upgrade.

        The parser skips such a request's body, so a new parser is told how the body is framed.
        """
        if (exchange := self._receiving) is not None:
            framing = b"content-length: %d" % exchange.length
            if exchange.head.transfer_encoding:
                framing = b"transfer-encoding: chunked"
            self._parser = httptools.HttpRequestParser(self)
            self._parser.feed_data(b"POST / HTTP/1.1\r\n%b\r\n\r\n" % framing)

    def _reason_to_refuse(self, exchange: Exchange) -> Response | None:
        head = exchange.head
        if exchange.length > self._max_body:
            return self._body_too_large()
        if head.transfer_encoding and (
            head.transfer_encoding != b"chunked" or exchange.is_http_1_0
        ):
            return HttpError(400, "Transfer-Encoding must be chunked, in HTTP/1.1").response
        if not head.target.path or head.target.method == "CONNECT":
            return HttpError(400, "the request's target must be a path, in ASCII").response
        if not head.has_one_host and (head.hosts or not exchange.is_http_1_0):
            return HttpError(400, "the request must have one Host header, naming a host").response
        return self._refusal

    def _head_too_large(self) -> Response:
        what = f"the path and headers are over {self._max_head} bytes"
        return refusal(431, over_limit("metadata_size", what))

    def _body_too_large(self) -> Response:
        return refusal(413, over_limit("message_size", f"the body is over {self._max_body} bytes"))

    def _refuse(self, response: Response) -> None:
        """Answers the request that is coming in with an error, and reads nothing after it."""
        if self._input is not InputState.DISCARDING:
            if self._receiving is None:
                self._exchanges.append(Exchange(self, UNREADABLE, []))
            self._refuse_last(response)

    def _shed(self, response: Response) -> None:
        """Frees the requests that wait behind the first, or the first if it is alone.

        The earliest request that is freed is answered with `response`.
        """
        while len(self._exchanges) > 2:
            self._exchanges.pop().close()
        self._refuse_last(response)
        self._advance()

    def _refuse_last(self, response: Response) -> None:
        """Frees the last request, and makes `response` its answer and the connection's last."""
        exchange = self._exchanges[-1]
        self._listener.on_refusal(exchange, response)
        exchange.close()
        exchange.refusal, exchange.keep_alive = response, False
        self._input, self._receiving, self._sending_since = InputState.DISCARDING, None, 0.0

    def _advance(self) -> None:
        """Serves the queued requests in order, until a request has to wait."""
        if self._advancing:  # a task has ended as soon as it started
            return
        exchanges, self._advancing = self._exchanges, True
        while exchanges and not self.paused:
            exchange = exchanges[0]
            if exchange.task is not None:
                break
            if exchange.refusal is not None:
                self._finish(exchange, exchange.refusal)
                continue
            if exchange.request_state is RequestState.BUFFERING:
                break
            if exchange.request_state is not RequestState.COMPLETE:
                if exchange.head.expects_continue and not exchange.is_http_1_0:
                    self.write(b"HTTP/1.1 100 Continue\r\n\r\n")
                if exchange.request_state is RequestState.OPENED:
                    exchange.request_state = RequestState.BUFFERING
                    break
            # A body that is relayed as it comes cannot be given to a new route any more.
            if exchange.is_outdated and exchange.complete:
                exchange.read_again(exchange.head.under(self.heads.routes))
            try:
                response = self._serve[exchange.head.target.kind](exchange)
            except Exception as error:
                response = response_to_exception(error)
            if isinstance(response, Response):
                self._finish(exchange, response)
            else:
                exchange.start(response)
        self._advancing = False
        if exchanges or not self._reading:
            self.regulate()

    def answered(self, exchange: Exchange, response: Response) -> None:
        """Sends the response that a handler's task has returned, and serves the next request."""
        self._finish(exchange, response)
        self._idle_since = monotonic()
        self._advance()

    def _finish(self, exchange: Exchange, response: Response) -> None:
        """Sends the first request's response, and closes the connection if that was its last."""
        del self._exchanges[0]
        exchange.respond(response)
        exchange.close()
        if not exchange.keep_alive:
            is_unread = exchange.request_state is RequestState.ABANDONED
            self.hang_up(is_unread or bool(self._exchanges or self._sending_since))

    def regulate(self) -> None:
        """Pauses or resumes reading, so that a client cannot run far ahead of its responses.

        While one request is being served, reading goes on in order to notice the client leaving.
        """
        exchanges = self._exchanges
        wanted = len(exchanges) < 2
        if wanted and exchanges:
            first = exchanges[0]
            is_ahead = (
                first.request_state is RequestState.STREAMING and first.held > _UPLOAD_BACKLOG
            )
            wanted = not is_ahead and (first.task is not None or not self.paused)
        if wanted != self._reading and not (self.closed or self.transport.is_closing()):
            self._reading = wanted
            if wanted:
                self._sending_since = monotonic() if self._sending_since else 0.0
                self.transport.resume_reading()
            else:
                self.transport.pause_reading()

    def on_writable(self) -> None:
        self._advance()

    def end_requests(self) -> None:
        self._input, self._receiving = InputState.DISCARDING, None
        while self._exchanges:
            self._exchanges.pop().close()

    # The methods that the listener calls.

    def refuse_calls(self, reply: Reply) -> None:
        self._refusal = refusal(503, reply)
        self.go_away()

    def go_away(self) -> None:
        """Makes the next response the last.

        HTTP/1.1 can say so only in a response, so an idle client is given a moment to ask.
        """
        if not self.closed:
            self.state = ConnectionState.DRAINING

    def give_way(self) -> None:
        """Frees what waits for the client: its unread response, or requests not yet begun."""
        if self.paused:
            self.abort("the client stopped reading")
        elif self._receiving is not None or len(self._exchanges) > 1:
            self._shed(refusal(429, GAVE_WAY))

    def enforce_time_limits(self, now: float) -> None:
        limits = self._limits
        if self.closed or self.paused:
            self.enforce_reading(now, limits.transfer_time)
            return
        if self.state is ConnectionState.OPEN and now > self._too_old_at:
            self.state = ConnectionState.EXPIRED
        if self._sending_since:
            patience = LINGER_SECONDS if self._refusal else limits.transfer_time
            if self._reading and now - self._sending_since > patience:
                self._refuse(self._refusal or refusal(408, too_slow(limits)))
                self._advance()
        elif not self._exchanges:
            idle = now - max(self.quiet_since, self._idle_since)
            is_draining = self.state is ConnectionState.DRAINING
            if idle > (LINGER_SECONDS if is_draining else limits.idle_time):
                self.hang_up(False)
