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
"""As grpcio's, so that clients that came together do not leave together."""


class Listener(ABC):
    """Serves calls on one port, within the limits."""

    def __init__(self, limits: Limits, gauges: PortGauges | None = None) -> None:
        """A worker's has `gauges`, by which it shares the port's limits with the others."""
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
        return self.gauges.connections.elsewhere() if self.gauges else 0

    def note_connections(self, count: int) -> None:
        if self.gauges:
            self.gauges.connections.add(count - self.gauges.connections.own())

    @abstractmethod
    def make_room(self, asker: Account, size: int) -> None:
        """The budget is spent: takes what it can back from clients that keep it waiting."""

    @abstractmethod
    async def start(self, bound: socket.socket) -> None:
        """Takes the socket over."""

    @abstractmethod
    async def join(self, address: str) -> None:
        """In a worker, in place of `start`: makes ready to serve its share of the port."""

    @abstractmethod
    async def drain(self, timeout: float) -> None:
        """Takes no new calls, and gives those in flight this long to finish."""
