"""One model server process, and calls to it on raw bytes."""

import contextlib
from collections.abc import AsyncIterator
from typing import Any

import grpc
from grpc._cython import cygrpc  # type: ignore[attr-defined]

from infercache.wire.metadata import GrpcMetadata, from_grpcio
from infercache.wire.methods import MODEL_INFER
from infercache.wire.status import Code, Metadata, Reply


class Replica:
    def __init__(self, address: str, channel: grpc.aio.Channel) -> None:
        self.address = address
        self.reachable = False
        self.in_flight = 0
        self._channel = channel
        self._infer: grpc.aio.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(
            MODEL_INFER
        )

    async def call(
        self, path: str, message: bytes, metadata: GrpcMetadata, timeout: float | None
    ) -> Reply:
        method = self._infer if path == MODEL_INFER else self._channel.unary_unary(path)
        call = method(message, metadata=metadata, timeout=timeout)
        self.in_flight += 1
        try:
            body = await call
            trailers, initial = await call.trailing_metadata(), await call.initial_metadata()
        except grpc.aio.AioRpcError as error:
            return self._failed(error)
        finally:
            self.in_flight -= 1
            call.cancel()  # grpc.aio does not cancel a call that is merely dropped
        return Reply(body, from_grpcio(trailers), from_grpcio(initial))

    @contextlib.asynccontextmanager
    async def stream(
        self, path: str, metadata: GrpcMetadata, timeout: float | None
    ) -> AsyncIterator["UpstreamStream"]:
        """Any RPC can be called as a bidirectional one: they all look alike on the wire."""
        call: Any = self._channel.stream_stream(path)(metadata=metadata, timeout=timeout)
        self.in_flight += 1
        try:
            yield UpstreamStream(self, call)
        finally:
            self.in_flight -= 1
            call.cancel()

    @property
    def connected(self) -> bool:
        return self._channel.get_state() == grpc.ChannelConnectivity.READY

    def note_failure(self, code: Code) -> None:
        # UNAVAILABLE also means a full queue or an unloaded version; the channel tells them apart.
        if code is Code.UNAVAILABLE and not self.connected:
            self.reachable = False

    async def close(self, grace: float | None = None) -> None:
        await self._channel.close(grace)

    def _failed(self, error: grpc.aio.AioRpcError) -> Reply:
        code = Code[error.code().name]
        self.note_failure(code)
        trailers, initial = error.trailing_metadata(), error.initial_metadata()
        return Reply(b"", from_grpcio(trailers), from_grpcio(initial), code, error.details() or "")


class UpstreamStream:
    def __init__(self, replica: Replica, call: Any) -> None:
        self._replica = replica
        self._call = call

    async def send(self, message: bytes) -> bool:
        """False once the upstream has ended the call."""
        # grpc.aio's write() replaces the server's status with INTERNAL when the two cross.
        await self._call._metadata_sent.wait()
        if self._call.done():
            return False
        try:
            await self._call._cython_call.send_serialized_message(message)
        except cygrpc.InternalError:
            return False
        return True

    async def done_sending(self) -> None:
        await self._call._metadata_sent.wait()
        with contextlib.suppress(cygrpc.InternalError):
            await self._call.done_writing()

    async def initial_metadata(self) -> Metadata:
        return from_grpcio(await self._call.initial_metadata())

    async def messages(self) -> AsyncIterator[bytes]:
        with contextlib.suppress(grpc.aio.AioRpcError):  # `end` reports it
            async for message in self._call:
                yield message

    async def end(self) -> Reply:
        code = Code[(await self._call.code()).name]
        self._replica.note_failure(code)
        trailers = from_grpcio(await self._call.trailing_metadata())
        return Reply(trailers=trailers, code=code, message=await self._call.details() or "")
