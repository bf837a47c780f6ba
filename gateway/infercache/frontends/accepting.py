"""Accepts connections, holds them to their limits, and drains them."""

import asyncio
import contextlib
import socket
import ssl
import time
from abc import abstractmethod
from typing import Protocol

from infercache.config.settings import Limits
from infercache.eager import all_ended
from infercache.frontends.budget import Account
from infercache.frontends.listener import SPARE_CONNECTIONS, Listener
from infercache.protocol.status import Reply, over_limit
from infercache.shared_counters import PortGauges
from infercache.telemetry.background import Background

_CHECK_SECONDS = 0.5
_STALLED_SECONDS = 1.0
_SEARCH_SECONDS = 0.1


class Connection(Protocol):
    """What a listener needs of a client's connection, whichever protocol it speaks.

    A connection calls the listener's `admit` when it is made, and `forget` when it is lost.
    """

    account: Account

    @property
    def quiet_since(self) -> float:
        """When the client last sent anything, or made room in a full socket."""

    def refuse_calls(self, reply: Reply) -> None:
        """Answers new calls with `reply`, and soon closes the connection."""

    def go_away(self) -> None:
        """Asks the client to move to another connection, and lets its calls finish."""

    def give_way(self) -> None:
        """Frees the bytes that wait for the client, by failing the calls that hold them."""

    def abort(self, problem: str) -> None:
        """Closes the connection at once."""

    def enforce_time_limits(self, now: float) -> None:
        """Ends the calls, or the connection, that have stalled, idled or grown too old."""


class AcceptingListener(Listener):
    """A listener that owns its sockets, whichever protocol they speak."""

    def __init__(
        self, limits: Limits, tls: ssl.SSLContext | None, gauges: PortGauges | None
    ) -> None:
        super().__init__(limits, gauges)
        self._server: asyncio.Server | None = None
        self._tls = tls
        self._connections: set[Connection] = set()
        self._spares: set[Connection] = set()
        self._emptied = asyncio.Event()
        self._background = Background()
        self._draining = False
        self._other_workers = Account(self.budget)
        self._no_room_until = 0.0
        self._no_room_for = 0
        """The last search for room failed for this much, and is not repeated at once."""

    @abstractmethod
    def new_connection(self) -> asyncio.BaseProtocol:
        """Makes the protocol object for a connection that has been accepted."""

    async def start(self, bound: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        self._server = await loop.create_server(
            self.new_connection, sock=bound, backlog=1024, ssl=self._tls
        )
        self._background.every(_CHECK_SECONDS, self._check_limits)

    async def join(self, address: str) -> None:
        self._background.every(_CHECK_SECONDS, self._check_limits)

    def adopt(self, accepted: socket.socket) -> None:
        """Serves a connection that the supervisor has accepted."""
        self._background.spawn(self._adopt(accepted))

    async def _adopt(self, accepted: socket.socket) -> None:
        try:
            accepted.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            loop = asyncio.get_running_loop()
            await loop.connect_accepted_socket(self.new_connection, accepted, ssl=self._tls)
        except OSError:  # the client has left, or failed its handshake
            accepted.close()
        finally:
            if self.gauges:
                self.gauges.connections_taken.add(1)

    async def drain(self, timeout: float) -> None:
        self._draining = True
        if self._server:
            self._server.close()
        for connection in list(self._connections):
            connection.go_away()
        if self._connections:
            self._emptied.clear()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    await self._emptied.wait()
        for connection in [*self._connections, *self._spares]:
            connection.abort("the drain ran out of time")
        await self._background.close()
        await all_ended(self.handlers)

    def admit(self, connection: Connection) -> None:
        """Registers a new connection. Past the limit, the connection is refused or closed."""
        if len(self._connections) + self.connections_elsewhere() < self.limits.connections:
            self._connections.add(connection)
            self.note_connections(len(self._connections))
            if self._draining:
                connection.go_away()
        elif len(self._spares) < SPARE_CONNECTIONS:
            self._spares.add(connection)
            what = f"the gateway has {self.limits.connections} connections open"
            connection.refuse_calls(over_limit("connections", what))
        else:
            connection.abort("too many connections")

    def forget(self, connection: Connection) -> None:
        """Unregisters a connection that has closed."""
        self._connections.discard(connection)
        self._spares.discard(connection)
        self.note_connections(len(self._connections))
        if not self._connections:
            self._emptied.set()

    def make_room(self, asker: Account, size: int) -> None:
        """Has other connections free their bytes, largest first, until `size` more fit.

        A connection that holds under twice what the asker would is spared, unless it has stalled.
        """
        now, wanted = time.monotonic(), asker.held + size
        if now < self._no_room_until and wanted >= self._no_room_for:
            return
        offenders = [
            each
            for each in self._connections
            if each.account.held
            and each.account is not asker
            and (each.account.held >= 2 * wanted or now - each.quiet_since > _STALLED_SECONDS)
        ]
        for offender in sorted(offenders, key=lambda each: -each.account.held):
            offender.give_way()
            if self.budget.has_room(size):
                return
        self._no_room_until, self._no_room_for = now + _SEARCH_SECONDS, wanted
        if self.gauges and asker is not self._other_workers:
            self.gauges.bytes_wanted.add(wanted - self.gauges.bytes_wanted.own())

    def enforce_time_limits(self, now: float) -> None:
        for connection in [*self._connections, *self._spares]:
            connection.enforce_time_limits(now)

    async def _check_limits(self) -> None:
        """Enforces the time limits, and frees bytes that another worker has asked for."""
        self.enforce_time_limits(now := time.monotonic())
        if not self.gauges:
            return
        # A worker can take room only from its own clients, so it asks the others to.
        wanted = self.gauges.bytes_wanted
        if (size := wanted.elsewhere()) and not self.budget.has_room(size):
            self.make_room(self._other_workers, size)
        if now > self._no_room_until + 2 * _CHECK_SECONDS:
            wanted.add(-wanted.own())
