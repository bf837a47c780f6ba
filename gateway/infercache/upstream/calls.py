"""The gateway's side of one call to an upstream: unary, or a stream."""

import asyncio
from math import inf
from typing import Final

from infercache.protocol.status import Code, Metadata, Reply, RpcError, failure
from infercache.transport.endpoint import Endpoint
from infercache.transport.framing import Deframer
from infercache.transport.grpc_headers import reply_from
from infercache.transport.inbox import Inbox, charge_for_replies
from infercache.transport.metadata import end_to_end

_METADATA_REFUSED: Final = "received metadata size exceeds"
"""How gRPC's own servers start to say it."""


class Lost(Reply):
    """The failure of a call whose connection broke or refused it, with no server's status."""

    sent: bool = True
    """False if the server cannot have started on it."""
    may_have_crossed_a_close: bool = False
    """Whether the server may only have been closing an idle connection as the call was sent."""


def lost(problem: str, *, sent: bool) -> Lost:
    """Makes a Lost reply. `sent` says whether the server may have started on the call."""
    reply = Lost(code=Code.UNAVAILABLE, message=f"infercache: {problem}")
    reply.sent = sent
    return reply


def headers_too_large(size: int, limit: int) -> Reply:
    """Makes the failure for headers over the upstream's limit, worded as gRPC's servers do."""
    what = f"{_METADATA_REFUSED} the upstream's limit ({size} vs. {limit} bytes)"
    return failure(Code.RESOURCE_EXHAUSTED, what)


def never_started(reply: Reply) -> bool:
    """Whether the call ended before any handler of the server's can have seen it."""
    return not reply.sent if isinstance(reply, Lost) else refuses_headers(reply)


def refuses_headers(reply: Reply) -> bool:
    """Whether the call failed for the size of its headers, which says nothing of its request."""
    text = reply.message.removeprefix("infercache: ")
    return reply.code is Code.RESOURCE_EXHAUSTED and text.startswith(_METADATA_REFUSED)


class UpstreamCall:
    """Gathers one stream's events into a reply, which `ended` then holds."""

    deadline: float = inf
    repeatable: bool = False
    """Whether it may safely be sent to another replica as well."""

    def __init__(self, endpoint: Endpoint, stream_id: int) -> None:
        self.stream_id = stream_id
        self.ended: asyncio.Future[Reply] = endpoint.loop.create_future()
        self._endpoint = endpoint
        self._initial: Metadata = ()
        self._deframer = Deframer(b"identity", endpoint.limits.message_size)

    def on_headers(self, headers: Metadata, end: bool) -> None:
        """Takes the response's headers, which end the call if they hold a status or an error."""
        for name, value in headers:
            if name == b"grpc-encoding":
                self._deframer.encoding = value
            end = end or name == b"grpc-status" or (name == b":status" and value != b"200")
        if end:
            self.end(reply_from(headers))
        else:
            self._initial = end_to_end(headers)

    def on_data(self, data: bytes) -> None:
        raise NotImplementedError

    def end(self, reply: Reply) -> None:
        """Ends the call with this reply, unless the call has already ended."""
        if not self.ended.done():
            self.ended.set_result(reply)


class UnaryCall(UpstreamCall):
    """A call whose one message comes with its status."""

    _body: bytes | None = None

    def on_data(self, data: bytes) -> None:
        self._endpoint.acknowledge(self.stream_id, len(data))
        if self.ended.done():
            return
        try:
            for compressed, message in self._deframer.feed(data):
                if self._body is not None:
                    raise RpcError(failure(Code.INTERNAL, "the upstream replied twice to one call"))
                self._body = self._deframer.inflate(message) if compressed else message
        except RpcError as error:
            self.end(error.reply)

    def end(self, reply: Reply) -> None:
        if not reply.code:
            if self._body is None or self._deframer.mid_message:
                reply = failure(Code.INTERNAL, "the upstream said OK without a whole reply")
            else:
                reply.body = self._body
        reply.initial = self._initial
        super().end(reply)


class UpstreamStream(UpstreamCall):
    """A call whose messages are sent and received one by one."""

    def __init__(self, endpoint: Endpoint, stream_id: int) -> None:
        super().__init__(endpoint, stream_id)
        self.inbox = Inbox(endpoint, stream_id, self._deframer, charge_for_replies.get())
        self._answered = asyncio.Event()

    def on_headers(self, headers: Metadata, end: bool) -> None:
        super().on_headers(headers, end)
        self._answered.set()

    def on_data(self, data: bytes) -> None:
        self.inbox.push([data])

    def end(self, reply: Reply) -> None:
        if not self.ended.done():
            self.inbox.end(whole=not reply.code)
            self._answered.set()
        super().end(reply)

    @property
    def refused(self) -> bool:
        """Whether the server refused the stream unread, as it does when a GOAWAY crosses it."""
        return self.ended.done() and isinstance(end := self.ended.result(), Lost) and not end.sent

    def queue(self, message: bytes) -> None:
        """Queues a message without waiting for the upstream to read it."""
        with self._endpoint:
            self._endpoint.queue_message(self.stream_id, message)

    async def send(self, message: bytes) -> bool:
        """Sends a message, and waits while the upstream is not reading.

        Returns False, having sent nothing, if the upstream has ended the call.
        """
        if self.ended.done():
            return False
        self.queue(message)
        await self._endpoint.drained(self.stream_id)
        return True

    def done_sending(self) -> None:
        """Tells the upstream that no more messages will come."""
        with self._endpoint as h2:
            h2.end_stream(self.stream_id)

    async def initial_metadata(self) -> Metadata:
        """Waits for the response's headers, and returns their metadata."""
        await self._answered.wait()
        return self._initial
