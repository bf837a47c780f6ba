"""Opens connections to an upstream's replicas."""

import asyncio
import socket
import ssl
from functools import partial

from infercache.config.settings import Limits, UpstreamSettings
from infercache.config.units import split_address
from infercache.protocol.status import Metadata
from infercache.transport.tls import Renewed, client_context
from infercache.upstream.connection import UpstreamConnection

CONNECT_SECONDS = 5.0
# A host that vanishes sends no reset, and would leave calls with no deadline waiting for ever.
_DEAD_PEER_OPTIONS = {"TCP_KEEPIDLE": 30, "TCP_KEEPINTVL": 10, "TCP_USER_TIMEOUT": 60_000}


class Dialer:
    """Connects with one upstream's TLS settings, and says what to change when that fails."""

    def __init__(self, name: str, upstream: UpstreamSettings, limits: Limits) -> None:
        """Reads the upstream's TLS files. Raises ConfigError if a file is unusable."""
        self._limits = limits
        tls = upstream.tls if upstream.tls and upstream.tls.enabled else None
        self._setting = f"upstreams.{name}.tls"
        self._context = Renewed(tls, partial(client_context, tls, self._setting)) if tls else None
        self._server_name = tls.server_name if tls else None

    def origin(self, authority: str) -> Metadata:
        """Returns the `:scheme` and `:authority` headers.

        `authority` is the configured name and not a resolved address, because proxies route on it.
        """
        scheme = b"https" if self._context else b"http"
        return (b":scheme", scheme), (b":authority", authority.encode())

    async def dial(self, address: str, authority: str) -> UpstreamConnection:
        """Opens a connection to one replica. Raises OSError unless the server answers in HTTP/2."""
        try:
            return await self._open(address, authority)
        except ssl.SSLCertVerificationError as error:
            raise ConnectionError(
                f"its certificate is not trusted ({error.verify_message}); "
                f"check {self._setting}.ca_file and server_name"
            ) from None
        except (ssl.SSLError, ConnectionResetError) as error:
            problem = getattr(error, "reason", None) or "the server hung up"
            raise ConnectionError(f"{problem}; {self._hint()}") from None

    def _hint(self) -> str:
        """Says which TLS setting to check after a failed handshake."""
        if self._context is None:
            return f"if it uses TLS, set {self._setting}"
        return (
            f"if it does not use TLS, remove {self._setting}; "
            "if it wants a client certificate, check cert_file and key_file there"
        )

    async def _open(self, address: str, authority: str) -> UpstreamConnection:
        """Connects, and waits for the server's SETTINGS."""
        host, port = split_address(address)
        name = (self._server_name or split_address(authority)[0]) if self._context else None
        async with asyncio.timeout(CONNECT_SECONDS):
            transport, connection = await asyncio.get_running_loop().create_connection(
                lambda: UpstreamConnection(address, self._limits),
                host,
                port,
                ssl=self._context.current() if self._context else None,
                server_hostname=name,
            )
            try:
                detect_dead_peer(transport.get_extra_info("socket"))
                if problem := await connection.greeted:
                    raise ConnectionError(f"{problem} ({self._hint()})")
            except BaseException:
                transport.abort()
                raise
        return connection


def detect_dead_peer(connected: socket.socket) -> None:
    """Turns on TCP keepalive and its timeouts, where the system has them."""
    connected.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in _DEAD_PEER_OPTIONS.items():
        if hasattr(socket, name):
            connected.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
