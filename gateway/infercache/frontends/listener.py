"""What every listener for calls shares, and what the gateway asks of it."""

import socket
from abc import ABC, abstractmethod
from typing import Any

from infercache.config.settings import Limits
from infercache.frontends.budget import Account, ByteBudget
from infercache.shared_counters import PortGauges

SPARE_CONNECTIONS = 128
"""Past the limit, this many are kept long enough to be told so. The rest are just closed."""
AGE_JITTER = (0.9, 1.1)
"""Spreads connections' ages as grpcio does, so that clients do not all reconnect together."""


class Listener(ABC):
    """Serves calls on one port, within the limits."""

    def __init__(self, limits: Limits, gauges: PortGauges | None = None) -> None:
        """Sets up the byte budget. Through `gauges`, workers share the port's limits."""
        self.limits = limits
        self.gauges = gauges
        self.budget = ByteBudget(limits.bytes_in_flight, self.make_room, gauges and gauges.bytes)
        self.handlers: set[Any] = set()
        """The tasks that serve its calls."""

    @property
    def calls_in_flight(self) -> int:
        return len(self.handlers)

    @property
    def bytes_in_flight(self) -> int:
        return self.budget.used

    def connections_elsewhere(self) -> int:
        """Counts the port's connections in the other workers."""
        return self.gauges.connections.elsewhere() if self.gauges else 0

    def note_connections(self, count: int) -> None:
        """Tells the other workers how many connections this worker has."""
        if self.gauges:
            self.gauges.connections.add(count - self.gauges.connections.own())

    @abstractmethod
    def make_room(self, asker: Account, size: int) -> None:
        """Frees bytes that slow clients hold, because `asker` needs `size` more than are left."""

    @abstractmethod
    async def start(self, bound: socket.socket) -> None:
        """Starts serving on a bound socket, which the listener then owns."""

    @abstractmethod
    async def join(self, address: str) -> None:
        """Starts serving a worker's share of the port. A worker calls this in place of `start`."""

    @abstractmethod
    async def drain(self, timeout: float) -> None:
        """Stops taking calls, and gives those in flight `timeout` seconds to finish."""
