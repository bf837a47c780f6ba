"""Accepts clients' connections in the supervisor, and hands each to the worker that has fewest.

The kernel can share a port among processes too, but unevenly, and with any stranger that asks.
"""

import asyncio
import contextlib
import socket
from collections.abc import Callable, Iterator, Sequence

from infercache.board import PORTS, Board
from infercache.telemetry.logs import log

_RETRY_SECONDS = 0.01


class Door:
    """The supervisor's end of the socket over which one worker is handed connections."""

    def __init__(self, board: Board) -> None:
        self._socket, self.far_end = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._socket.setblocking(False)
        self._board = board
        self._handed = [0] * PORTS

    def connections(self, port: int) -> int:
        """Those that the worker has open, or has yet to take."""
        gauges = self._board.ports[port]
        return gauges.connections.own() + self._handed[port] - gauges.connections_taken.own()

    def hand(self, port: int, accepted: socket.socket) -> bool:
        """False if the worker has ended, or is far behind."""
        try:
            socket.send_fds(self._socket, [bytes([port])], [accepted.fileno()])
        except OSError:
            return False
        self._handed[port] += 1
        return True

    def close(self) -> None:
        self._socket.close()


async def hand_out(port: int, bound: socket.socket, doors: Callable[[], Sequence[Door]]) -> None:
    """While no worker can take one, connections wait in the port's backlog."""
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
            while not any(door.hand(port, accepted) for door in _in_order(doors(), port, turn)):
                await asyncio.sleep(_RETRY_SECONDS)


def _in_order(doors: Sequence[Door], port: int, turn: int) -> list[Door]:
    """The least busy first. Equals take turns."""
    first = turn % len(doors) if doors else 0
    return sorted([*doors[first:], *doors[:first]], key=lambda door: door.connections(port))


def receive_connections(door: socket.socket) -> Iterator[tuple[int, socket.socket | None]]:
    """In a worker: those that wait, each with its port's number. None if it may open no more."""
    with contextlib.suppress(BlockingIOError):
        while (received := socket.recv_fds(door, 1, 1))[0]:
            yield received[0][0], socket.socket(fileno=received[1][0]) if received[1] else None
