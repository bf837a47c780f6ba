"""Notices when one address leads to several Memcached servers, as a Service over pods does.

Gateways would then write a purge to one server and look for it on another. So each server holds a
random token, which every new connection reads. A token that differs from the last has two meanings:

- The server was restarted, flushed or replaced. An older connection is then dead, or reads the new
  token too. That is safe, because a gateway retires the answers whose generation has gone.
- There is a second server. An older connection still reads the older token, or a later connection
  reads it again.
"""

import asyncio
import contextlib
import math
import secrets
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterable

from infercache_backends.memcached.connection import (
    Connection,
    Identity,
    as_no_answer,
    read_item,
    read_line,
    read_value,
    store_command,
)
from infercache_backends.store import StoreError

_FORGET_SECONDS = 300.0
"""How long a server is believed to be behind an address after a new connection led to it."""
_MOST_REMEMBERED = 64
_CONFIRMATIONS = 2
"""How often differing tokens are read again. A flush between two reads also makes them differ."""


class SeveralNodesError(StoreError):
    """One address leads to more than one server."""

    def __init__(self) -> None:
        super().__init__(
            "this address leads to several Memcached nodes, so a purge written to one would be "
            "lost on the others; list each node's own address under caches.memcached.nodes"
        )


async def identify(connection: Connection, key: bytes, seconds: float) -> None:
    """Sets the connection's identity from this key, and first stores one if the server has none."""

    async def read(reader: asyncio.StreamReader) -> Identity:
        identity = Identity()
        while words := await read_item(reader, b"VALUE"):
            identity = Identity(await read_value(reader, words), words[-1])
        return identity

    ask = [b"gets %b\r\n" % key]
    if not (identity := await connection.exchange(ask, read, seconds)).token:
        offer = store_command(b"add", key, secrets.token_hex(16).encode())
        await connection.exchange([offer], read_line, seconds)  # a rival may win, or none fit
        identity = await connection.exchange(ask, read, seconds)
    connection.identity = identity


class ServerTracker:
    """Tracks which servers one address leads to, by keeping the latest connection to each."""

    def __init__(
        self, identify: Callable[[Connection], Awaitable[None]], on_change: Callable[[], None]
    ) -> None:
        """Starts with no server known. `on_change` is called when a server replaces another."""
        self._identify = identify
        self._on_change = on_change
        self._comparing = asyncio.Lock()
        self._connections: list[Connection] = []
        self._arrived: list[Connection] = []
        self._current: Identity | None = None
        self._former: deque[Identity] = deque(maxlen=_MOST_REMEMBERED)
        self._disagree = False
        self._returned_at = -math.inf

    @property
    def sees_several(self) -> bool:
        """Whether the address leads to several servers, or has lately gone back to an old one."""
        return self._disagree or time.monotonic() - self._returned_at < _FORGET_SECONDS

    def is_current(self, connection: Connection) -> bool:
        """Whether the connection leads to the server that is in use."""
        return self._current is not None and connection.identity.token == self._current.token

    def add(self, connection: Connection) -> None:
        """Takes over a new connection, for the next `compare`."""
        self._arrived = _latest_to_each([*self._arrived, connection])

    async def compare(self) -> None:
        """Decides which server is in use. Raises SeveralNodesError if there is more than one."""
        async with self._comparing:
            self._connections = _latest_to_each([*self._connections, *self._arrived])
            self._arrived = []
            for _ in range(_CONFIRMATIONS):
                if len(self._connections) > 1:
                    await asyncio.gather(*map(self._ask_again, self._connections))
                    self._connections = _latest_to_each(self._connections)
            self._disagree = len(self._connections) > 1
            if len(self._connections) == 1:
                self._use(self._connections[0].identity)
        if self.sees_several:
            raise SeveralNodesError

    def close(self) -> None:
        for connection in (*self._connections, *self._arrived):
            connection.close()

    async def _ask_again(self, connection: Connection) -> None:
        """Reads the identity of a connection's server again."""
        with contextlib.suppress(StoreError), as_no_answer():  # a failure closes the connection
            await self._identify(connection)

    def _use(self, identity: Identity) -> None:
        """Makes this the server in use, and notes whether it is new or a former one returning."""
        before, self._current = self._current, identity
        if before is None or before.token == identity.token:
            return
        if identity in self._former:
            self._returned_at = time.monotonic()
        else:
            self._on_change()
        if before.token:
            self._former.append(before)


def _latest_to_each(connections: Iterable[Connection]) -> list[Connection]:
    """Returns the latest open connection to each server, if it is recent, and closes the rest."""
    latest: dict[bytes, Connection] = {}
    for connection in sorted(connections, key=lambda each: each.opened_at, reverse=True):
        is_recent = time.monotonic() - connection.opened_at < _FORGET_SECONDS
        if is_recent and not connection.is_closed and connection.identity.token not in latest:
            latest[connection.identity.token] = connection
        else:
            connection.close()
    return list(latest.values())
