"""One gRPC call that outlives a read of the socket: its messages, deadline and status."""

import asyncio
from collections.abc import Coroutine
from time import monotonic
from typing import TYPE_CHECKING, Any, Final

from infercache.eager import EagerTask
from infercache.frontends.grpc import refusals
from infercache.frontends.grpc.headers import GrpcCall
from infercache.protocol.kserve.pieces import IncrementalScan, size_of_all
from infercache.protocol.status import DEADLINE_EXCEEDED, Code, Metadata, Reply, RpcError, failure
from infercache.services.handlers import Early, StreamHandler
from infercache.transport.endpoint import COPY_BELOW
from infercache.transport.framing import PREFIX_BYTES, Deframer, plain_length
from infercache.transport.grpc_headers import NOT_GRPC, PLAIN_RESPONSE, RESPONSE, trailers_of
from infercache.transport.header_limits import METADATA_TOO_LARGE, fits, fitted
from infercache.transport.inbox import Inbox, charge_for_replies

if TYPE_CHECKING:
    from infercache.frontends.grpc.nghttp2.connection import Connection

_SHUTTING_DOWN: Final = failure(Code.UNAVAILABLE, "the gateway is shutting down")
_SCAN_FROM: Final = 64 << 10
"""A message of this size is scanned as it arrives. A smaller message is quicker to join."""
_EARLY_BACKLOG: Final = 64 << 10
"""With more than this unsent, a stream's replies go through `send`, which waits for the client."""


class Exchange:
    """One call on a connection. This base class only refuses a call; its subclasses serve calls."""

    finished = False
    client_done = False
    _responded = False
    _held = 0
    """Request bytes charged to the connection."""
    _task: EagerTask[Reply] | None = None

    def __init__(self, connection: "Connection", stream_id: int, call: GrpcCall) -> None:
        self._connection = connection
        self._id = stream_id
        self._call = call
        self._finished_at = 0.0

    @property
    def waiting_since(self) -> float | None:
        """Since when the client has left a message half sent, or the reply unread."""
        return self._finished_at if self.finished else None

    def on_data(self, chunks: list[bytes], end: bool) -> None:
        """Takes DATA from the client. `end` says that the client has finished sending."""
        self._connection.acknowledge(self._id, size_of_all(chunks))

    def finish(self, reply: Reply) -> None:
        """Sends the call's status and closes the call, unless it has already finished."""
        if self.finished:
            return
        if reply.initial and not self._responded and not self._client_takes(reply.initial):
            reply = refusals.undelivered(reply, METADATA_TOO_LARGE)
        if reply.code is not Code.OK:
            self._connection.methods.on_error(self._call, reply)
        with self._connection as h2:
            if not self._call.repeated.is_grpc:
                h2.send_response(self._id, NOT_GRPC, end_stream=True)
            elif not self._responded and not reply.initial:
                h2.send_response(self._id, self._status(RESPONSE, reply), end_stream=True)
            else:
                self._respond(reply.initial)
                h2.send_trailers(self._id, self._status((), reply))
        if not self.client_done:
            self._connection.reset_once_sent(self._id)
        self.close()

    def enforce_deadline(self, now: float) -> None:
        """Fails the call if its deadline has passed, and otherwise has it watched again."""
        if self._task is None or (deadline := self._call.deadline) is None:
            return
        if deadline <= now:
            self.finish(DEADLINE_EXCEEDED)
        else:
            self._connection.watch(deadline)

    def close(self) -> None:
        """Cancels the handler and refunds the call's bytes, as the call or its stream has ended."""
        self.finished, self._finished_at = True, monotonic()
        self._charge(-self._held)
        if self._task is not None:
            self._task.cancel()
            self._task = None

    def _start(self, handling: Coroutine[Any, Any, Reply]) -> None:
        """Runs a handler as a task, whose reply will complete the call."""
        task = self._task = EagerTask(handling, self._connection.loop)
        self._connection.handlers.add(task)
        if self._call.deadline is not None:
            self._connection.watch(self._call.deadline)
        task.start(self._on_end)

    def _on_end(self, task: EagerTask[Reply]) -> None:
        self._task = None
        self._connection.handlers.discard(task)
        if task.error is not None:
            self._complete(refusals.reply_to_exception(self._call, task.error))
        else:
            self._complete(task.result or _SHUTTING_DOWN)

    def _complete(self, reply: Reply) -> None:
        """Sends the handler's reply to the client."""
        self.finish(reply)

    def _status(self, leading: Metadata, reply: Reply) -> Metadata:
        """Returns `leading` and the reply's trailers, cut to the size that the client takes."""
        headers = leading + trailers_of(reply)
        if reply.message or reply.trailers:
            return fitted(headers, self._connection.max_peer_headers)
        return headers

    def _client_takes(self, initial: Metadata) -> bool:
        """Whether response headers with this metadata are within the client's limit."""
        return fits(RESPONSE + initial, self._connection.max_peer_headers)

    def _respond(self, initial: Metadata) -> None:
        """Sends the response headers, unless they have been sent."""
        if not self._responded:
            self._responded = True
            is_plain = self._call.repeated.encoding == b"identity" and not initial
            self._connection.h2.send_response(
                self._id, PLAIN_RESPONSE if is_plain else RESPONSE + initial
            )

    def _send_message(self, initial: Metadata, message: bytes) -> None:
        if len(message) >= COPY_BELOW:
            self._connection.admit_output(len(message))
        with self._connection:
            self._respond(initial)
            self._connection.queue_message(self._id, message)

    def _charge(self, size: int) -> None:
        """Charges `size` bytes to the connection, or refunds them if it is negative.

        Raises RpcError past a limit. The charge stands even then, until it is refunded.
        """
        self._held += size
        self._connection.account.add(size)
        if size > 0:
            self._connection.account.check()

    def _new_deframer(self) -> Deframer:
        return Deframer(self._call.repeated.encoding, self._connection.limits.message_size)


class UnaryExchange(Exchange):
    """A call of one request and one reply."""

    _pieces: list[bytes] | None = None
    _deframer: Deframer | None = None
    _scan: IncrementalScan | None = None

    @property
    def waiting_since(self) -> float | None:
        return super().waiting_since or (None if self.client_done else self._call.started)

    def on_data(self, chunks: list[bytes], end: bool) -> None:
        self.client_done = self.client_done or end
        size = size_of_all(chunks)
        self._connection.acknowledge(self._id, size)
        if self.finished:
            return
        try:
            self._charge(size)
            deframer = self._deframer = self._deframer or self._deframer_for(chunks[0])
            for chunk in chunks:
                for compressed, pieces in deframer.feed_pieces(chunk):
                    if self._pieces is not None:
                        raise RpcError(refusals.SECOND_MESSAGE)
                    self._pieces = pieces
                    if compressed:
                        self._pieces = [deframer.inflate(b"".join(pieces))]
                        self._charge(len(self._pieces[0]) - size_of_all(pieces))
            if not end:
                return
            if self._pieces is None or deframer.mid_message:
                raise RpcError(refusals.NO_WHOLE_MESSAGE)
            self.answer_with(self._serve(self._pieces), self._held)
        except Exception as error:
            self.finish(refusals.reply_to_exception(self._call, error))

    def answer_with(self, reply: Reply | Coroutine[Any, Any, Reply], request_size: int) -> None:
        """Sends a handler's reply, or starts the coroutine that will give the reply."""
        self.client_done = True
        if isinstance(reply, Reply):
            self._complete(reply)
            return
        try:
            self._charge(request_size - self._held)
        except RpcError as error:
            reply.close()  # once started, it would reach the upstream
            self.finish(error.reply)
        else:
            self._start(reply)

    def close(self) -> None:
        super().close()
        self._pieces = self._deframer = self._scan = None

    def _deframer_for(self, first_chunk: bytes) -> Deframer:
        """Makes the call's deframer, which also scans a large request as its pieces arrive."""
        deframer = self._new_deframer()
        in_pieces = self._connection.methods.in_pieces.get(self._call.method)
        if in_pieces is not None and plain_length(first_chunk) >= _SCAN_FROM:
            self._scan = in_pieces.new_scan()
            deframer.on_piece = self._scan.feed
        return deframer

    def _serve(self, pieces: list[bytes]) -> Reply | Coroutine[Any, Any, Reply]:
        """Calls the method's handler with the whole request."""
        methods, call = self._connection.methods, self._call
        self._pieces = None  # or a request that is joined would be held twice, and charged once
        if self._scan is None:
            return methods.unary[call.method](call, b"".join(pieces))
        return methods.in_pieces[call.method].handler(call, pieces, self._scan)

    def _complete(self, reply: Reply) -> None:
        sendable = not reply.initial or self._client_takes(reply.initial)
        if sendable and not reply.code and not self.finished:
            self._charge(-self._held)
            try:
                self._send_message(reply.initial, reply.body)
            except RpcError as error:
                reply = refusals.undelivered(reply, error.reply)
        self.finish(reply)


class StreamExchange(Exchange):
    """A call whose handler receives and sends its messages one by one."""

    _sending_since: float | None = None
    _early: Early | None = None
    _is_caught_up = False
    """Whether the handler waits for a message, and has been given all the DATA that has come."""

    def __init__(
        self, connection: "Connection", stream_id: int, call: GrpcCall, handler: StreamHandler
    ) -> None:
        super().__init__(connection, stream_id, call)
        self._inbox = Inbox(connection, stream_id, self._new_deframer(), self._charge)
        self._start(self._serve(handler))

    @property
    def waiting_since(self) -> float | None:
        """Since when a message has been half sent or unread. Silence has no limit."""
        return super().waiting_since or self._sending_since or self._inbox.half_sent_since

    def on_data(self, chunks: list[bytes], end: bool) -> None:
        if self.finished:
            super().on_data(chunks, end)
            return
        self.client_done = end
        try:
            if self._early is not None and self._is_caught_up:
                chunks = self._answer_early(self._early, chunks)
            if chunks:
                self._is_caught_up = False
                self._inbox.push(chunks)
        except Exception as error:
            self.finish(refusals.reply_to_exception(self._call, error))
        if end:
            self._inbox.end(whole=True)

    def offer_early(self, early: Early | None) -> None:
        self._early = early

    def _answer_early(self, early: Early, chunks: list[bytes]) -> list[bytes]:
        """Offers the whole messages at the start of some DATA, and returns the rest of it."""
        if self._inbox.deframer.mid_message:
            return chunks
        for at, chunk in enumerate(chunks):
            taken = self._answer_from(early, chunk)
            if taken:
                self._connection.acknowledge(self._id, taken)
            if taken < len(chunk):
                return [chunk[taken:], *chunks[at + 1 :]]
        return []

    def _answer_from(self, early: Early, chunk: bytes) -> int:
        """Offers a chunk's messages while they are taken. Returns how many bytes those were."""
        connection, taken = self._connection, 0
        while not self.finished and connection.h2.queued_body_size(self._id) <= _EARLY_BACKLOG:
            start = taken + PREFIX_BYTES
            size = plain_length(chunk[taken:start])
            if not 0 < size <= min(len(chunk) - start, connection.limits.message_size):
                break
            if (reply := early(chunk[start : start + size])) is None:
                break
            if reply:
                self._send_message((), reply)
            taken = start + size
            if taken == len(chunk):
                break
        return taken

    def close(self) -> None:
        super().close()
        self._inbox.discard()

    async def receive(self) -> bytes | None:
        """Waits for the client's next message. Returns None after the last."""
        self._is_caught_up = True
        try:
            message = await self._inbox.receive()
        except RpcError as error:
            self.finish(error.reply)
        self._is_caught_up = False
        if self.finished:
            # Not None, which a relay would pass on as a clean end of the stream.
            raise asyncio.CancelledError
        return message

    async def send_initial(self, metadata: Metadata) -> None:
        if not self._client_takes(metadata):
            self.finish(METADATA_TOO_LARGE)
        if not self.finished:
            with self._connection:
                self._respond(metadata)

    async def send(self, message: bytes) -> None:
        """Sends a message, and waits while the client is not reading."""
        if self.finished:
            raise asyncio.CancelledError
        self._send_message((), message)
        self._sending_since = monotonic()
        await self._connection.drained(self._id)
        self._sending_since = None

    async def _serve(self, handler: StreamHandler) -> Reply:
        charge_for_replies.set(self._charge_for_replies)
        return await handler(self._call, self)

    def _charge_for_replies(self, size: int) -> None:
        """Charges for bytes that the call's upstream streams hold, and ends it past the limit.

        The handler cannot be left to fail: it may be stuck sending to a client that does not read.
        """
        if not self.finished:
            try:
                self._charge(size)
            except RpcError as error:
                self.finish(error.reply)
