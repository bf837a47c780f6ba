"""A replica's gRPC port, and calls to it on raw bytes."""

import asyncio
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from math import inf
from time import monotonic
from typing import Final

from infercache.protocol.status import DEADLINE_EXCEEDED, Code, Metadata, Reply, RpcError, failure
from infercache.transport.grpc_headers import method_headers, request_headers
from infercache.transport.methods import MODEL_INFER
from infercache.upstream.calls import Lost, UpstreamStream, lost
from infercache.upstream.connection import UpstreamConnection
from infercache.upstream.dialer import Dialer
from infercache.upstream.replica import Message, Replica

_REDIAL_SECONDS: Final = 0.02
"""Calls in this time after a failed dial share its failure."""
_MAX_CONNECTIONS: Final = 128
_TRIES_IF_REFUSED: Final = 3


class GrpcReplica(Replica):
    """Holds the connections to one server."""

    def __init__(self, dialer: Dialer, address: str, authority: str) -> None:
        super().__init__(address)
        self._authority = authority
        self._dialer = dialer
        self._origin = dialer.origin(authority)
        self._to_infer = method_headers(self._origin, MODEL_INFER)
        self._connections: list[UpstreamConnection] = []
        self._dialing: asyncio.Task[str] | None = None

    async def call(
        self,
        message: Message,
        metadata: Metadata,
        timeout: float | None,
        method: str = MODEL_INFER,
        *,
        repeatable: bool = False,
    ) -> Reply:
        assert isinstance(message, bytes)
        headers = request_headers(self._method_headers(method), metadata, timeout)
        deadline = inf if timeout is None else monotonic() + timeout
        self.in_flight += 1
        try:
            # A call that crosses a server's GOAWAY is refused unread, and so can safely go again.
            for _ in range(_TRIES_IF_REFUSED):
                connection = self._with_room() or await self._connect_by(deadline)
                call = connection.call(headers, message, deadline)
                call.repeatable = repeatable
                self.unanswered += 1
                try:
                    reply = await call.ended
                finally:
                    connection.release(call)
                if not isinstance(reply, Lost):
                    if reply.code is not Code.DEADLINE_EXCEEDED:
                        self.unanswered = 0
                    return reply
                if reply.sent:
                    break
            self.reachable = self.connected_elsewhere = False
            return reply
        except RpcError as error:
            return error.reply
        finally:
            self.in_flight -= 1

    async def stream(
        self, path: str, metadata: Metadata, timeout: float | None
    ) -> AbstractContextManager[UpstreamStream]:
        """Opens any RPC as a bidirectional stream, as they all look alike on the wire."""
        connection = await self._connection()
        stream = connection.stream(request_headers(self._method_headers(path), metadata, timeout))
        return self._holding(connection, stream)

    @property
    def connected(self) -> bool:
        return self._with_room() is not None

    def give_up_calls(self) -> None:
        for connection in self._connections:
            connection.give_up_calls()

    def close(self) -> None:
        if self._dialing is not None:
            self._dialing.cancel()
        for connection in self._connections:
            connection.on_lost = None
            connection.abort("the gateway closed it")

    async def connect(self) -> None:
        await self._connection()

    async def _connection(self) -> UpstreamConnection:
        """Returns a connection with room for a call, or raises RpcError.

        If all are full it dials another, so that streams hold no call up.
        """
        while (connection := self._with_room()) is None:
            self._connections = [each for each in self._connections if not each.closed]
            if len(self._connections) >= _MAX_CONNECTIONS:
                what = f"{self.address} takes no more calls on {_MAX_CONNECTIONS} connections"
                raise RpcError(failure(Code.RESOURCE_EXHAUSTED, what))
            self._dialing = self._dialing or asyncio.create_task(self._dial())
            if problem := await asyncio.shield(self._dialing):
                raise RpcError(lost(f"cannot connect to {self.address}: {problem}", sent=False))
        return connection

    def _method_headers(self, method: str) -> Metadata:
        return self._to_infer if method == MODEL_INFER else method_headers(self._origin, method)

    def _with_room(self) -> UpstreamConnection | None:
        """Returns an open connection that can take another call, or None."""
        for connection in self._connections:
            if connection.has_room:
                return connection
        return None

    async def _connect_by(self, deadline: float) -> UpstreamConnection:
        """Returns a connection with room before the deadline, or raises RpcError."""
        try:
            async with asyncio.timeout(None if deadline == inf else deadline - monotonic()):
                return await self._connection()
        except TimeoutError:
            raise RpcError(DEADLINE_EXCEEDED) from None

    @contextmanager
    def _holding(
        self, connection: UpstreamConnection, stream: UpstreamStream
    ) -> Iterator[UpstreamStream]:
        """Counts a stream as in flight while it is in use, and releases it afterwards."""
        self.in_flight += 1
        try:
            yield stream
        finally:
            self.in_flight -= 1
            connection.release(stream)
            stream.inbox.discard()

    async def _dial(self) -> str:
        """Adds a connection, for all callers that wait. Returns the problem, or ""."""
        try:
            if problem := await self._add_connection():
                self.reachable = self.connected_elsewhere = False
                await asyncio.sleep(_REDIAL_SECONDS)
            return problem
        finally:
            self._dialing = None

    def _note_lost(self) -> None:
        if self.on_disconnect is not None:
            self.on_disconnect()

    async def _add_connection(self) -> str:
        """Opens one more connection. Returns the problem, or "" on success."""
        try:
            connection = await self._dialer.dial(self.address, self._authority)
        except OSError as error:
            return str(error) or "timed out"
        self._connections.append(connection)
        connection.on_lost = self._note_lost
        return "" if connection.has_room else "the server is not taking calls"
