"""Accepts clients' connections in the supervisor, and hands each to the worker that has fewest.

The kernel can share a port among processes too, but unevenly, and with any stranger that asks.
"""

import asyncio
import contextlib
import socket
from collections.abc import Callable, Iterator, Sequence

from infercache.shared_counters import PORTS, SharedCounters
from infercache.telemetry.logs import log

_RETRY_SECONDS = 0.01


class Handoff:
    """The supervisor's end of the socket over which one worker is handed connections."""

    def __init__(self, counters: SharedCounters) -> None:
        self._socket, self.far_end = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._socket.setblocking(False)
        self._counters = counters
        self._handed = [0] * PORTS

    def connections(self, port: int) -> int:
        """Counts the port's connections that the worker has open, or has yet to take."""
        gauges = self._counters.ports[port]
        return gauges.connections.own() + self._handed[port] - gauges.connections_taken.own()

    def hand(self, port: int, accepted: socket.socket) -> bool:
        """Passes a connection to the worker. Returns False if it has ended, or is far behind."""
        try:
            socket.send_fds(self._socket, [bytes([port])], [accepted.fileno()])
        except OSError:
            return False
        self._handed[port] += 1
        return True

    def close(self) -> None:
        self._socket.close()


async def hand_out(
    port: int, bound: socket.socket, handoffs: Callable[[], Sequence[Handoff]]
) -> None:
    """Accepts a port's connections for ever, and hands each to a worker.

    While no worker can take one, connections wait in the port's backlog.
    """
    bound.setblocking(False)
    turn = 0
    while True:
        try:
            accepted, _ = await asyncio.get_running_loop().sock_accept(bound)
        except OSError as error:
            log.warning("connection not accepted", problem=str(error))
            await asyncio.sleep(_RETRY_SECONDS)
            continue
        with accepted:
            turn += 1
            while not any(
                handoff.hand(port, accepted) for handoff in _in_order(handoffs(), port, turn)
            ):
                await asyncio.sleep(_RETRY_SECONDS)


def _in_order(handoffs: Sequence[Handoff], port: int, turn: int) -> list[Handoff]:
    """Sorts the workers, with the least busy first. Equals take turns."""
    first = turn % len(handoffs) if handoffs else 0
    return sorted(
        [*handoffs[first:], *handoffs[:first]], key=lambda handoff: handoff.connections(port)
    )


def receive_connections(handoff: socket.socket) -> Iterator[tuple[int, socket.socket | None]]:
    """Yields, in a worker, each connection that has been handed over, with its port's number.

    The connection is None if the worker has run out of file descriptors.
    """
    with contextlib.suppress(BlockingIOError):
        while (received := socket.recv_fds(handoff, 1, 1))[0]:
            yield received[0][0], socket.socket(fileno=received[1][0]) if received[1] else None
