"""Keeps a replica's idle connections, and reuses one only while the server surely keeps it too.

A server may close an idle connection just as a request is sent on it. Nothing then says whether the
request was read, and a relayed POST cannot be sent again. So the pool learns how long its server
waits, from what the server says and does, and stays well within that.
"""

import asyncio
import re
from time import monotonic
from typing import Final

from infercache.upstream.http_connection import ConnectionOwner, HttpConnection

_USUAL_IDLE_LIMIT: Final = 0.9
"""In seconds. It is under the idle timeout of every common server."""
_LEAST_IDLE_LIMIT: Final = 0.01
_LESSON_SECONDS: Final = 600.0
"""How long a learnt limit holds. A restart closes connections too, and teaches too low a one."""
_ANNOUNCED_TIMEOUT: Final = re.compile(rb"timeout\s*=\s*(\d{1,6}(?:\.\d{1,6})?)", re.IGNORECASE)


class ConnectionPool(ConnectionOwner):
    """The idle connections to one address, with the most recently used last."""

    def __init__(self) -> None:
        self.keeps_none = False
        """Whether each connection is closed after one request."""
        self._idle: list[HttpConnection] = []
        self._idle_limit = _USUAL_IDLE_LIMIT
        self._learnt_at = 0.0
        self._keep_alive = b""
        self._sweep: asyncio.TimerHandle | None = None
        self._is_closed = False

    def take(self) -> HttpConnection | None:
        """Returns an idle connection that is safe to use, if there is one."""
        if not self._idle:
            return None
        connection = self._idle[-1]
        connection.idle_for = monotonic() - connection.idle_since
        if connection.idle_for < self._idle_limit:
            return self._idle.pop()
        self.drop_idle()
        return None

    def on_idle(self, connection: HttpConnection) -> None:
        if self._is_closed or self.keeps_none:
            connection.abort()
            return
        if connection.keep_alive != self._keep_alive:
            self._keep_alive = connection.keep_alive
            self._heed_keep_alive()
        self._idle.append(connection)
        if self._sweep is None:
            self._sweep = connection.loop.call_later(_USUAL_IDLE_LIMIT, self._close_old_ones)

    def on_closed_by_server(self, connection: HttpConnection) -> None:
        if connection in self._idle:
            self._idle.remove(connection)
            self._learn(monotonic() - connection.idle_since)
        elif connection.answers and (awaited := connection.response) and not awaited.status:
            # The others are no younger, and a fill that is sent again needs a fresh one.
            self.drop_idle()
            if connection.idle_for > 2 * _LEAST_IDLE_LIMIT:
                self._learn(connection.idle_for)

    def drop_idle(self) -> None:
        while self._idle:
            self._idle.pop().abort()

    def close(self) -> None:
        self._is_closed = True
        self.drop_idle()
        if self._sweep is not None:
            self._sweep.cancel()

    def _learn(self, timeout: float) -> None:
        """Notes that the server closes a connection that has been idle for this long."""
        self._idle_limit = min(self._idle_limit, max(timeout / 2, _LEAST_IDLE_LIMIT))
        self._learnt_at = monotonic()

    def _heed_keep_alive(self) -> None:
        if announced := _ANNOUNCED_TIMEOUT.search(self._keep_alive):
            self._learn(float(announced[1]))

    def _close_old_ones(self) -> None:
        """Closes connections that are too old to use, as each may hold a thread of the server's."""
        now, self._sweep = monotonic(), None
        if now - self._learnt_at > _LESSON_SECONDS:
            self._idle_limit = _USUAL_IDLE_LIMIT
            self._heed_keep_alive()
        while self._idle and now - self._idle[0].idle_since >= _USUAL_IDLE_LIMIT:
            self._idle.pop(0).abort()
        if self._idle:
            left = self._idle[0].idle_since + _USUAL_IDLE_LIMIT - now
            self._sweep = self._idle[0].loop.call_later(max(left, 0.1), self._close_old_ones)
