"""One gRPC call on one HTTP/2 stream: its messages, deadline, cancellation and status."""

import asyncio
from collections import deque
from collections.abc import Awaitable
from typing import TYPE_CHECKING

from infercache.listeners.guard import reply_to_exception
from infercache.listeners.nghttp2.headers import RESPONSE, trailers_of
from infercache.services.routes import StreamHandler, UnaryHandler
from infercache.wire.call import Call
from infercache.wire.framing import PREFIX, Deframer
from infercache.wire.status import Code, Metadata, Reply, RpcError, failure

if TYPE_CHECKING:
    from infercache.listeners.nghttp2.connection import Connection

_COPY_BELOW = 16384
"""A smaller message is joined to its prefix; a larger one is queued as it is, and accounted."""
_CHUNK_OVERHEAD = 64
_DEADLINE_EXCEEDED = Reply(code=Code.DEADLINE_EXCEEDED, message="Deadline Exceeded")


class Exchange:
    """Defaults are class attributes, so that a call answered at once sets almost nothing."""

    finished = False
    client_done = False
    responded = False
    held = 0
    """Request bytes charged to the connection."""
    waiting_since: float | None = None
    """Since when the client has left a message half sent, or a reply unread."""
    _deframer: Deframer | None = None
    _task: asyncio.Task[None] | None = None
    _deadline: asyncio.TimerHandle | None = None

    def __init__(self, connection: "Connection", stream_id: int, call: Call) -> None:
        self._connection = connection
        self._id = stream_id
        self._call = call

    def on_data(self, data: bytes, end: bool) -> None:
        """A call that was refused reads nothing more."""
        self._connection.h2.acknowledge_received_data(len(data), self._id)

    @property
    def awaits_request(self) -> bool:
        """A stream may be silent for as long as it likes; a unary call may not."""
        return False

    def finish(self, reply: Reply) -> None:
        """Sends the status. Only the first one counts."""
        if self.finished:
            return
        connection, trailers = self._connection, trailers_of(reply)
        with connection.sending():
            if not self.responded and not reply.initial:
                connection.h2.send_response(self._id, RESPONSE + trailers, end_stream=True)
            else:
                self._respond(reply.initial)
                connection.h2.send_trailers(self._id, trailers)
        if not self.client_done:
            connection.reset_once_sent(self._id)
        self.close()

    def close(self) -> None:
        """Lets go of all that the call holds: it is over, or its stream is gone."""
        self.finished = True
        self._deframer = self.waiting_since = None
        self._charge(-self.held)
        if self._deadline is not None:
            self._deadline.cancel()
        if self._task is not None:
            # Not at once: a task cancelled before its first step would skip its own clean-up.
            self._connection.loop.call_soon(self._task.cancel)
            self._task = None

    def _start(self, handling: Awaitable[Reply]) -> None:
        loop = self._connection.loop
        self._task = loop.create_task(self._run(handling))
        self._connection.track(self._task)
        if (time_left := self._call.time_left()) is not None:
            self._deadline = loop.call_later(time_left, self.finish, _DEADLINE_EXCEEDED)

    async def _run(self, handling: Awaitable[Reply]) -> None:
        try:
            reply = await handling
        except asyncio.CancelledError:
            self.finish(failure(Code.UNAVAILABLE, "the gateway is shutting down"))
            raise
        except Exception as error:
            reply = reply_to_exception(self._call, error)
        self._task = None
        self._complete(reply)

    def _complete(self, reply: Reply) -> None:
        self.finish(reply)

    def _respond(self, initial: Metadata) -> None:
        if not self.responded:
            self.responded = True
            self._connection.h2.send_response(self._id, RESPONSE + initial)

    def _send_message(self, initial: Metadata, message: bytes) -> None:
        h2, size = self._connection.h2, len(message)
        if size < _COPY_BELOW:
            self._respond(initial)
            h2.send_data(self._id, PREFIX.pack(0, size) + message)
        else:
            self._connection.admit_output(size)
            self._respond(initial)
            h2.send_data(self._id, PREFIX.pack(0, size))
            h2.send_data(self._id, message)

    def _charge(self, size: int) -> None:
        if size:
            self.held += size
            self._connection.charge(size)

    def _new_deframer(self) -> Deframer:
        self._deframer = Deframer(self._call.head.encoding, self._connection.limits.message_size)
        return self._deframer


class UnaryExchange(Exchange):
    _message: bytes | None = None

    def __init__(
        self, connection: "Connection", stream_id: int, call: Call, handler: UnaryHandler
    ) -> None:
        self._connection = connection
        self._id = stream_id
        self._call = call
        self._handler = handler

    def on_data(self, data: bytes, end: bool) -> None:
        connection, size = self._connection, len(data)
        connection.h2.acknowledge_received_data(size, self._id)
        if self.finished:
            return
        self.client_done = end
        try:
            # Nearly every small request is one whole, plain message in one frame.
            whole = end and not self.held and 5 <= size <= connection.limits.message_size
            if whole and PREFIX.unpack_from(data) == (0, size - 5):
                message = data[5:]
            elif (assembled := self._assemble(data, end)) is not None:
                message = assembled
            else:
                return
            reply = self._handler(self._call, message)
        except Exception as error:
            reply = reply_to_exception(self._call, error)
        if not isinstance(reply, Reply):
            self._wait_for(reply, len(message))
        elif reply.code or reply.initial or self.held or len(reply.body) >= _COPY_BELOW:
            self._complete(reply)
        else:
            connection.send_ok(self._id, reply)
            self.finished = True

    @property
    def awaits_request(self) -> bool:
        return not self.client_done

    def close(self) -> None:
        super().close()
        self._message = None

    def _assemble(self, data: bytes, end: bool) -> bytes | None:
        deframer = self._deframer
        if deframer is None:
            deframer = self._new_deframer()
        self._charge(len(data))
        for compressed, message in deframer.feed(data):
            if self._message is not None:
                raise RpcError(failure(Code.UNIMPLEMENTED, "a unary call sent a second message"))
            self._message = deframer.inflate(message) if compressed else message
            self._charge(len(self._message) - len(message))
        if not end:
            return None
        if self._message is None or deframer.mid_message:
            raise RpcError(failure(Code.INTERNAL, "the request ended without a whole message"))
        return self._message

    def _wait_for(self, handling: Awaitable[Reply], size: int) -> None:
        self.waiting_since = None
        self._start(handling)
        try:
            self._charge(size - self.held)
        except RpcError as error:
            self.finish(error.reply)

    def _complete(self, reply: Reply) -> None:
        if not reply.code and not self.finished:
            self._charge(-self.held)
            try:
                with self._connection.sending():
                    self._send_message(reply.initial, reply.body)
            except RpcError as error:
                reply = Reply(b"", reply.trailers, (), error.reply.code, error.reply.message)
        self.finish(reply)


class StreamExchange(Exchange):
    """DATA is acknowledged only as the handler takes it, so the stream's window holds a writer."""

    def __init__(
        self, connection: "Connection", stream_id: int, call: Call, handler: StreamHandler
    ) -> None:
        super().__init__(connection, stream_id, call)
        self._chunks: deque[bytes] = deque()
        self._messages: deque[tuple[bool, bytes]] = deque()
        self._arrived = asyncio.Event()
        self._frames = self._new_deframer()
        self._start(handler(call, self))

    def on_data(self, data: bytes, end: bool) -> None:
        if self.finished:
            super().on_data(data, end)
            return
        self.client_done = end
        self._chunks.append(data)
        self._arrived.set()
        try:
            self._charge(len(data) + _CHUNK_OVERHEAD)
        except RpcError as error:
            self.finish(error.reply)

    def close(self) -> None:
        super().close()
        while self._chunks:  # the connection's window is owed these
            self._connection.acknowledge(self._id, len(self._chunks.pop()))

    async def receive(self) -> bytes | None:
        try:
            while not self._messages and not self.finished:
                if self._chunks:
                    self._take_chunk()
                elif not self.client_done:
                    self._arrived.clear()
                    await self._arrived.wait()
                elif self._frames.mid_message:
                    raise RpcError(failure(Code.INTERNAL, "the stream ended in mid-message"))
                else:
                    return None
            if not self.finished:
                return self._take_message()
        except RpcError as error:
            self.finish(error.reply)
        # Not None, which a relay would pass on as a clean end of the stream.
        raise asyncio.CancelledError

    async def send_initial(self, metadata: Metadata) -> None:
        if not self.finished:
            with self._connection.sending():
                self._respond(metadata)

    async def send(self, message: bytes) -> None:
        if self.finished:
            raise asyncio.CancelledError
        with self._connection.sending():
            self._send_message((), message)
        await self._connection.drained(self._id)

    def _take_chunk(self) -> None:
        chunk = self._chunks.popleft()
        self._connection.acknowledge(self._id, len(chunk))
        self._charge(-_CHUNK_OVERHEAD)
        self._messages.extend(self._frames.feed(chunk))
        if self._messages or not self._frames.mid_message:
            self.waiting_since = None
        elif self.waiting_since is None:
            self.waiting_since = self._connection.now

    def _take_message(self) -> bytes:
        compressed, message = self._messages.popleft()
        self._charge(-len(message) - PREFIX.size)
        return self._frames.inflate(message) if compressed else message
