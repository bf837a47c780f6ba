"""One request and its response: the body as it comes in, the call, and what is sent back."""

import asyncio
from collections.abc import Coroutine
from typing import TYPE_CHECKING, Any, Final

from infercache.apis.post import JSON_LENGTH
from infercache.eager import EagerTask
from infercache.frontends.http.heads import Head, add_metadata
from infercache.frontends.http.responses import (
    HttpError,
    Response,
    openai_error_body,
    response_to_exception,
    status_line,
)
from infercache.frontends.http.states import ConnectionState, RequestState, ResponseState
from infercache.protocol.call import Call
from infercache.transport.http_headers import BLANKS, Headers

if TYPE_CHECKING:
    from infercache.frontends.http.connection import Connection
    from infercache.telemetry.access_log import CallRecord

Answering = Coroutine[Any, Any, Response]

STREAMED: Final = Response(0, b"", b"")
"""What a handler returns once it has sent its response piece by piece."""
_SHUTTING_DOWN: Final = HttpError(503, "the gateway is shutting down")
_SMALL_PIECE: Final = 1024
_CHECKED_FROM: Final = 16 << 10
_MAX_DIGITS: Final = 18
_OBJECT_BYTES: Final = 1536
_HEAD_GROWTH: Final = 8


class Exchange:
    """One request and its response, as a handler sees them. `states.py` has its states.

    The exchange's bytes are charged to the connection until the exchange is closed.
    """

    streamed_status: int = 0
    """The status that `send_head` has sent, if it has been called."""
    record: "CallRecord | None" = None
    """What the access log knows of the request, if there is an access log."""

    def __init__(self, connection: "Connection", head: Head, varying: Headers) -> None:
        self._connection = connection
        self.head = head
        self.varying = varying
        """The headers that are not in `head`."""
        self.flaw = head.flaw
        """Why the headers cannot be translated, if they cannot."""
        self.length = 0
        """Content-Length, which the parser has checked."""
        self.json_length: int | None = None
        self.keep_alive = True
        self.is_http_1_0 = False
        self.has_own_metadata = False
        """Whether it has a header that is new for each call, such as a request id."""
        self.request_state = RequestState.OPENED
        self._response_state = ResponseState.UNSENT
        self.refusal: Response | None = None
        self.received = self.held = self._overhead = 0
        self.task: EagerTask[Response] | None = None
        self._pieces: list[bytes | memoryview] = []
        self._arrival: asyncio.Future[None] | None = None
        self._metadata = head.metadata
        for name, value in varying:
            self._read_varying(name, value)

    @property
    def complete(self) -> bool:
        """Whether the whole of the request's body has come."""
        state = self.request_state
        return state is RequestState.COMPLETE or state is RequestState.RELEASED

    @property
    def is_outdated(self) -> bool:
        """Whether a reload has changed the routes since the request's head was read."""
        return self.head.routes is not self._connection.heads.routes

    def read_again(self, head: Head) -> None:
        """Replaces the head by the same one as it is read under new routes."""
        self.head, self.flaw, self._metadata, self.json_length = (
            head,
            head.flaw,
            head.metadata,
            None,
        )
        for name, value in self.varying:
            self._read_varying(name, value)

    def _read_varying(self, sent: bytes, value: bytes) -> None:
        """Reads one per-call header: a length, or metadata for the call."""
        name = sent.lower()
        if name == b"content-length":
            if len(value) > _MAX_DIGITS:  # `int` refuses thousands of digits, even of zeros
                value = value.lstrip(b"0").strip(BLANKS) or b"0"
            self.length = int(value)
        elif name != JSON_LENGTH and self.head.target.route is not None:
            self._metadata += ((name, value.strip(BLANKS)),)
            self.has_own_metadata = True
        elif name != JSON_LENGTH:
            metadata: Headers = []
            self.flaw = add_metadata(metadata, [(name, value)]) or self.flaw
            self._metadata += tuple(metadata)
            self.has_own_metadata = True
        elif self.json_length is None and len(value) < _MAX_DIGITS and value.strip().isdigit():
            self.json_length = int(value)
        else:
            self.flaw = "Inference-Header-Content-Length must be one whole number"

    def call(self) -> Call:
        """Makes the Call that the request's headers describe."""
        head, connection = self.head, self._connection
        now, peer = connection.now, connection.peer
        return Call(head.rpc_path, self._metadata, head.keyed, head.control, now, None, peer)

    def add(self, piece: bytes | memoryview) -> None:
        """Appends a piece of the request's body. A view may be filled later, but before `end`."""
        pieces, size = self._pieces, len(piece)
        # Merged, or a body sent in tiny chunks would take many times its size.
        if isinstance(piece, bytes) and pieces and size + len(pieces[-1]) < _SMALL_PIECE:
            pieces[-1] = b"".join((pieces[-1], piece))
        else:
            pieces.append(piece)
        self.received += size
        self.charge(size)
        self._wake()

    def end(self) -> None:
        """Marks the request's body as complete."""
        self.request_state = RequestState.COMPLETE
        self._wake()

    def body(self) -> bytes:
        """Returns the body that has come and that `receive` has not taken, still compressed."""
        pieces = self._pieces
        if len(pieces) == 1 and isinstance(only := pieces[0], bytes):
            return only
        body = b"".join(pieces)
        self._pieces = [body]
        return body

    async def receive(self) -> bytes:
        """Takes the next part of the body, which is empty after the last."""
        while not (self._pieces or self.complete):
            self._arrival = asyncio.get_running_loop().create_future()
            await self._arrival
        # Not an empty part, which a relay would pass on as the body's end.
        state = self.request_state
        if state is RequestState.RELEASED or state is RequestState.ABANDONED:
            raise asyncio.CancelledError
        part = self.body()
        self._pieces = []
        self.charge(-len(part))
        self._connection.regulate()
        return part

    def charge(self, size: int) -> None:
        """Charges `size` bytes to the connection, or refunds them if it is negative."""
        self.held += size
        self._connection.account.add(size)

    def charge_for_waiting(self) -> None:
        """Charges for a pipelined request's objects, which take far more than its bytes."""
        self._overhead = _OBJECT_BYTES + _HEAD_GROWTH * self.head.size
        self._connection.account.add(self._overhead)

    def hold(self, size: int) -> None:
        """Charges what a handler has made of the body. Raises RpcError if that is too much."""
        state = self.request_state
        if state is not RequestState.RELEASED and state is not RequestState.ABANDONED:
            self._connection.account.check(size)
            self.charge(size)

    def start(self, handling: Answering) -> None:
        """Runs a handler as a task, whose response will be passed to the connection."""
        task = self.task = EagerTask(handling, asyncio.get_running_loop())
        self._connection.handlers.add(task)
        task.start(self._on_end)

    def close(self) -> None:
        """Frees the body and cancels the handler, as the request is answered or its client gone."""
        state = self.request_state
        if state is RequestState.RELEASED or state is RequestState.ABANDONED:
            return
        is_complete = state is RequestState.COMPLETE
        self.request_state = RequestState.RELEASED if is_complete else RequestState.ABANDONED
        self._connection.account.add(-self.held - self._overhead)
        self.held = 0
        self._pieces = []
        if self.task is not None:
            self.task.cancel()
            self.task = None

    def respond(self, response: Response) -> None:
        """Sends a whole response, or ends one that was sent piece by piece."""
        connection = self._connection
        if self._response_state is not ResponseState.UNSENT:
            if response is not STREAMED:  # only a broken connection says that it is cut short
                connection.abort("the response broke off")
            elif self._response_state is ResponseState.CHUNKED:
                connection.write(b"0\r\n\r\n")
            return
        self.close()
        pieces = response.pieces
        size = len(response.body) if pieces is None else sum([len(piece) for piece in pieces])
        if size >= _CHECKED_FROM:
            try:
                connection.account.check(size)
            except Exception as error:
                response = response_to_exception(error)
                pieces, size = None, len(response.body)
        body = response.body
        if response.problem and self.head.target.speaks_openai:
            size = len(body := openai_error_body(response))
        head = self._head(response.status, response.lines, b"content-length: %d\r\n" % size)
        if pieces is None:
            connection.write(head, b"" if self.head.method == b"HEAD" else body)
        else:
            connection.write_pieces([head, *pieces])

    def send_head(self, status: int, lines: bytes, length: int | None, start: bytes) -> None:
        """Begins a response, in one write with the `start` of its body. The rest is for `send`."""
        self._response_state, framing = ResponseState.UNCHUNKED, b""
        self.streamed_status = status
        if length is not None:
            framing = b"" if status == 204 else b"content-length: %d\r\n" % length
        elif self.is_http_1_0:
            self.keep_alive = False
        elif status not in (204, 304) and self.head.method != b"HEAD":
            self._response_state, framing = ResponseState.CHUNKED, b"transfer-encoding: chunked\r\n"
        self._connection.write(self._head(status, lines, framing), self._framed(start))

    async def send(self, part: bytes) -> None:
        """Sends a part of the response's body, and waits while the client is not reading."""
        if self.task is None:
            raise asyncio.CancelledError
        if part:
            self._connection.write(self._framed(part))
            if self._connection.paused:
                await self._connection.drained()

    def send_if_room(self, part: bytes) -> bool:
        """Sends a part of the body, unless the client is behind. Returns whether it did."""
        if self.task is None or self._connection.paused:
            return False
        self._connection.write(self._framed(part))
        return True

    def _framed(self, part: bytes) -> bytes:
        if part and self._response_state is ResponseState.CHUNKED:
            return b"%x\r\n%b\r\n" % (len(part), part)
        return part

    def _head(self, status: int, lines: bytes, framing: bytes) -> bytes:
        """Builds the response's head, and decides whether the connection stays open after it."""
        # What is left of a body that was not read must never be taken for a request.
        state = self.request_state
        is_read = state is RequestState.RELEASED or state is RequestState.COMPLETE
        if not (self.keep_alive and is_read and self._connection.state is ConnectionState.OPEN):
            self.keep_alive, ending = False, b"connection: close\r\n\r\n"
        else:
            ending = b"connection: keep-alive\r\n\r\n" if self.is_http_1_0 else b"\r\n"
        return b"".join([status_line(status), lines, framing, ending])

    def _wake(self) -> None:
        """Wakes a handler that waits in `receive`."""
        if self._arrival is not None and not self._arrival.done():
            self._arrival.set_result(None)

    def _on_end(self, task: EagerTask[Response]) -> None:
        self._connection.handlers.discard(task)
        if self.task is not None:
            self.task = None
            response = task.result or response_to_exception(task.error or _SHUTTING_DOWN)
            self._connection.answered(self, response)
