"""One call on grpcio's server: its messages, and the bytes that it is charged for."""

import asyncio
from collections.abc import Awaitable
from dataclasses import dataclass
from typing import TypeAlias

import grpc

from infercache.config.settings import Limits
from infercache.frontends.budget import Account
from infercache.frontends.grpc import refusals
from infercache.frontends.grpc.grpcio.metadata import to_grpcio
from infercache.protocol.call import Call
from infercache.protocol.status import Code, Metadata, Reply, RpcError, over_limit
from infercache.services.handlers import Early, UnaryHandler
from infercache.transport.inbox import charge_for_replies
from infercache.transport.labels import labels_of

Context: TypeAlias = "grpc.aio.ServicerContext[bytes, bytes]"

_STATUS_CODES = {Code[status.name]: status for status in grpc.StatusCode}


@dataclass(slots=True)
class Usage:
    """One connection's bytes, and how many calls it has open."""

    account: Account
    calls: int = 0
    unread: int = 0
    """Bytes of replies that are being written."""

    def check_reply(self, size: int) -> None:
        """Raises RpcError unless the connection may queue another reply of `size` bytes.

        Unread replies may pile up only while they leave as much free for other connections.
        """
        self.account.check(size)
        if self.unread and not self.account.budget.has_room(self.unread + 2 * size):
            what = "this connection's unread replies hold more than is left for others"
            raise RpcError(over_limit("bytes_in_flight", what))


class Exchange:
    """Moves one call's messages to and from grpcio, and charges them to its connection."""

    def __init__(self, context: Context, limits: Limits, usage: Usage) -> None:
        self._context, self._limits = context, limits
        self._usage, self._account = usage, usage.account
        self._request_size = self._unread_replies = self._unwritten = 0
        self._task = asyncio.current_task()
        self.overrun: Reply | None = None
        """Why the call was cancelled, if it was for a limit."""
        charge_for_replies.set(self._charge_for_replies)
        self._responded = self._closed = self._unary = False
        self._writing: asyncio.Task[bool] | None = None

    async def answer(self, call: Call, handler: UnaryHandler) -> Reply:
        """Serves a unary call: reads its message, runs the handler, and sends the reply's body."""
        self._unary = True
        try:
            async with asyncio.timeout(self._limits.transfer_time):
                if (message := await self.receive()) is None:
                    return refusals.NO_WHOLE_MESSAGE
                if await self._read() is not None:
                    return refusals.SECOND_MESSAGE
        except TimeoutError:
            return refusals.too_slow(self._limits)
        reply = handler(call, message)
        if not isinstance(reply, Reply):
            reply = await reply
        del message
        self._hold_request(0)
        if not reply.code:
            await self.send_initial(reply.initial)
            try:
                await self.send(reply.body)
            except RpcError as error:
                return refusals.undelivered(reply, error.reply)
        return reply

    async def receive(self) -> bytes | None:
        """Waits for the client's next message. Returns None after the last."""
        self._hold_request(0)
        if (message := await self._read()) is None:
            # grpcio reports a cancelled call as a clean end, and cancels this task just after.
            # One more trip through its queue lets that land before a relay passes the end on.
            await self._read()
            await asyncio.sleep(0)
            return None
        if len(message) > self._limits.message_size:
            what = f"a message of {len(message)} bytes is over {self._limits.message_size}"
            raise RpcError(over_limit("message_size", what))
        self._hold_request(len(message))
        return message

    def offer_early(self, early: Early | None) -> None:
        """Does nothing, as grpcio hands over messages only through `receive`."""

    async def send_initial(self, metadata: Metadata) -> None:
        """Sends the initial metadata, unless there is none or the response has begun."""
        if metadata and not self._responded:
            await self._write(self._context.send_initial_metadata(to_grpcio(metadata)))

    async def send(self, message: bytes) -> None:
        self._usage.check_reply(len(message))
        self._hold_reply(len(message))
        await self._write(self._context.write(message))
        self._hold_reply(0)

    async def finish(self, reply: Reply) -> None:
        """Sets the call's status and trailers, once any write in progress has ended."""
        if self._writing is not None and not self._writing.done():
            self._stop_reading()
            await asyncio.wait([self._writing])
        await self.send_initial(reply.initial)
        self._context.set_code(_STATUS_CODES[reply.code])
        self._context.set_details(reply.message)
        self._context.set_trailing_metadata(to_grpcio(reply.trailers + labels_of(reply)))

    def close(self) -> None:
        """Refunds all that the call is charged for, and cancels any write in progress."""
        self._stop_reading()
        self._hold_reply(0)
        if self._writing is not None:
            self._writing.cancel()
        # Each task's context leads back here, and a cycle would wait for the collector.
        self._task = self._writing = None

    def _stop_reading(self) -> None:
        """Refunds what was received, from the client or from an upstream, and takes no more."""
        self._hold_request(0)
        self._charge_for_replies(-self._unread_replies)
        self._closed = True

    async def _write(self, write: Awaitable[None]) -> None:
        """Waits for a write to the client. Raises CancelledError if the client has gone.

        A stream's write is shielded from an overrun, and stays charged until `finish` has awaited
        it. If it were cancelled, grpcio would keep its message all the same, and could send no
        status.
        """
        self._responded = True
        writing = _is_written(write)
        if not self._unary:
            self._writing = asyncio.create_task(writing)
        if not await (writing if self._writing is None else asyncio.shield(self._writing)):
            raise asyncio.CancelledError

    def _charge_for_replies(self, size: int) -> None:
        """Charges for bytes that the call's upstream streams hold, and cancels it past the limit.

        The handler cannot be left to fail: it may be stuck sending to a client that does not read.
        """
        if self._closed:
            return
        self._unread_replies += size
        self._account.add(size)
        if size > 0 and self.overrun is None and self._task is not None:
            try:
                self._account.check()
            except RpcError as error:
                self.overrun = error.reply
                self._task.cancel()

    async def _read(self) -> bytes | None:
        try:
            message = await self._context.read()
        except grpc.aio.BaseError:
            raise asyncio.CancelledError from None
        if self._closed:
            raise asyncio.CancelledError
        return message if isinstance(message, bytes) else None

    def _hold_request(self, size: int) -> None:
        """Sets the charge for the current request message to `size`. Raises RpcError."""
        if size:
            self._account.check(size)
        self._account.add(size - self._request_size)
        self._request_size = size

    def _hold_reply(self, size: int) -> None:
        """Sets the charge for the reply that is being written to `size`."""
        self._account.add(size - self._unwritten)
        self._usage.unread += size - self._unwritten
        self._unwritten = size


async def _is_written(write: Awaitable[None]) -> bool:
    """Awaits a write, and returns False if the client has gone."""
    try:
        await write
    except grpc.aio.BaseError:
        return False
    return True
