"""What the gateway asks of a gRPC listener."""

import socket
from typing import Protocol

SPARE_CONNECTIONS = 128
"""Past the limit, this many are kept long enough to be told so. The rest are just closed."""


class Listener(Protocol):
    @property
    def calls_in_flight(self) -> int: ...

    @property
    def bytes_in_flight(self) -> int: ...

    async def start(self, bound: socket.socket) -> None:
        """Takes the socket over."""

    async def drain(self, timeout: float) -> None:
        """Takes no new calls, and gives those in flight this long to finish."""
