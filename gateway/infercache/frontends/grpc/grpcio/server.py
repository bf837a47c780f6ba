"""Runs grpcio's server, admits its calls within the limits, and drains it."""

import asyncio
import socket
import time
from functools import partial

import grpc

from infercache.config.settings import Limits, ListenerTls
from infercache.errors import ConfigError
from infercache.frontends.budget import Account
from infercache.frontends.grpc.grpcio.credentials import server_credentials
from infercache.frontends.grpc.grpcio.exchange import Context, Exchange, Usage
from infercache.frontends.grpc.grpcio.metadata import host_of, request_headers
from infercache.frontends.grpc.headers import HeaderReader
from infercache.frontends.grpc.refusals import check_new_call, reply_to_exception
from infercache.frontends.listener import SPARE_CONNECTIONS, Listener
from infercache.frontends.sockets import address_of
from infercache.protocol.call import Call
from infercache.protocol.status import Reply, RpcError, over_limit
from infercache.services.handlers import RpcHandlers
from infercache.shared_counters import PortGauges
from infercache_backends.tasks import cancel_all

_INT_MAX = (1 << 31) - 1
_SPARE_MESSAGE_BYTES = 16 << 20
_MAX_PENDING_CALLS = 100_000
_FIRST_WAIT_SECONDS = 0.02
_QUIET_SECONDS = 0.1
_MAX_HOLD_SECONDS = 0.5


def _options(limits: Limits, shares_port: bool) -> list[tuple[str, int]]:
    """Returns the options for grpcio's server.

    grpcio's limits are set above the gateway's, so that a refusal can name the gateway's setting.
    """
    options = {
        "grpc.so_reuseport": shares_port,
        "grpc.max_receive_message_length": limits.message_size + _SPARE_MESSAGE_BYTES,
        "grpc.max_metadata_size": 16 * limits.metadata_size,
        "grpc.absolute_max_metadata_size": 16 * limits.metadata_size,
        "grpc.max_concurrent_streams": 2 * limits.streams_per_connection,
        "grpc.max_allowed_incoming_connections": limits.connections + SPARE_CONNECTIONS,
        "grpc.max_connection_idle_ms": limits.idle_time * 1000,
        # grpcio adds the jitter, and takes the largest number to mean no limit.
        "grpc.max_connection_age_ms": max(limits.connection_age * 1000, 1),
        "grpc.max_connection_age_grace_ms": _INT_MAX,
        "grpc.server_handshake_timeout_ms": limits.transfer_time * 1000,
        # By default it cancels calls once 1,000 wait for Python to take them.
        "grpc.server.max_pending_requests": _MAX_PENDING_CALLS,
        "grpc.server.max_pending_requests_hard_limit": _MAX_PENDING_CALLS,
        "grpc.keepalive_permit_without_calls": 1,
        "grpc.http2.max_ping_strikes": 0,
    }
    return [(name, int(min(value, _INT_MAX))) for name, value in options.items()]


class GrpcioListener(Listener, grpc.GenericRpcHandler):
    """The gRPC listener for those who prefer grpcio's HTTP/2 to libnghttp2's."""

    def __init__(
        self,
        methods: RpcHandlers,
        heads: HeaderReader,
        limits: Limits,
        tls: ListenerTls | None,
        gauges: PortGauges | None = None,
    ) -> None:
        super().__init__(limits, gauges)
        self.methods, self.headers = methods, heads
        self._credentials = server_credentials(tls) if tls else None
        self._connections: dict[str, Usage] = {}
        """The connections that have a call open, by peer. grpcio shows no others."""
        self._hold: asyncio.Event | None = None

    async def start(self, bound: socket.socket) -> None:
        address = address_of(bound)
        self._server = grpc.aio.server(handlers=[self], options=_options(self.limits, False))
        bound.close()  # grpcio cannot adopt a socket; as late as can be, so that no one takes it
        await self._listen(address)

    async def join(self, address: str) -> None:
        """Binds the port beside the other workers, so that the kernel shares the connections.

        grpcio cannot be handed a connection that the supervisor has accepted.
        """
        self._server = grpc.aio.server(handlers=[self], options=_options(self.limits, True))
        await self._listen(address)

    async def _listen(self, address: str) -> None:
        try:
            if self._credentials is None:
                self._server.add_insecure_port(address)
            else:
                self._server.add_secure_port(address, self._credentials)
        except RuntimeError:
            problem = f"grpcio cannot listen on {address}; choose another address"
            raise ConfigError(f"listener: {problem}") from None
        await self._server.start()

    async def drain(self, timeout: float) -> None:
        # grpcio cancels the calls that cross its GOAWAY, and cannot send one without stopping.
        # So new calls are held until their clients, waiting for them, fall silent.
        self._hold = asyncio.Event()
        await self._wait_for_quiet()
        asyncio.get_running_loop().call_later(_QUIET_SECONDS, self._hold.set)
        await self._server.stop(timeout)
        await cancel_all(self.handlers)

    def make_room(self, asker: Account, size: int) -> None:
        """Does nothing, as grpcio cannot drop an unread reply. `Usage.check_reply` keeps room."""

    async def _wait_for_quiet(self) -> None:
        """Waits, for a bounded time, until no call is starting or ending."""
        give_up = time.monotonic() + _MAX_HOLD_SECONDS
        await asyncio.sleep(_FIRST_WAIT_SECONDS)
        before: set[asyncio.Task[None]] = set()
        while self.handlers != before and time.monotonic() < give_up:
            before = set(self.handlers)
            await asyncio.sleep(_QUIET_SECONDS)

    def service(self, details: grpc.HandlerCallDetails) -> "grpc.RpcMethodHandler[bytes, bytes]":
        """Gives grpcio a bidirectional handler for any RPC, as all kinds look alike on the wire."""
        return grpc.stream_stream_rpc_method_handler(partial(self._serve, details.method))

    async def _serve(self, path: str, _requests: object, context: Context) -> None:
        """Serves one call from its headers to its status, and counts it against its connection."""
        task, peer = asyncio.current_task(), context.peer()
        assert task is not None
        self.handlers.add(task)
        usage = self._connections.setdefault(peer, Usage(Account(self.budget)))
        usage.calls += 1
        self.note_connections(len(self._connections))
        exchange = Exchange(context, self.limits, usage)
        try:
            if self._hold is not None:
                await self._hold.wait()
            call = None
            try:
                metadata = context.invocation_metadata() or ()
                headers = request_headers(path, metadata, context.time_remaining())
                call = self.headers.read(headers, time.monotonic(), host_of(peer))
                self._admit(call.header_size, usage)
            except RpcError as error:
                reply = error.reply
            else:
                try:
                    reply = await self._handle(call, exchange)
                except asyncio.CancelledError:
                    if exchange.overrun is None:
                        raise
                    task.uncancel()
                    reply = exchange.overrun
            if reply.code and call is not None:
                self.methods.on_error(call, reply)
            await exchange.finish(reply)
        finally:
            exchange.close()
            self.handlers.discard(task)
            usage.calls -= 1
            if not usage.calls:
                del self._connections[peer]
                self.note_connections(len(self._connections))

    def _admit(self, metadata_size: int, usage: Usage) -> None:
        """Raises RpcError if a new call, or its connection, is past a limit."""
        limits = self.limits
        check_new_call(limits, metadata_size, usage.calls - 1, usage.account)
        connections = len(self._connections) + self.connections_elsewhere()
        if usage.calls == 1 and connections > limits.connections:
            what = f"the gateway has calls open on {limits.connections} connections"
            raise RpcError(over_limit("connections", what))

    async def _handle(self, call: Call, exchange: Exchange) -> Reply:
        """Runs the handler of the call's method, and turns its errors into a reply."""
        methods, path = self.methods, call.method
        try:
            if path in methods.unary:
                return await exchange.answer(call, methods.unary[path])
            return await methods.streams.get(path, methods.fallback)(call, exchange)
        except Exception as error:
            return reply_to_exception(call, error)
