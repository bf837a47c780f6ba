"""Starts a worker's process."""

import asyncio
import subprocess
import sys
from collections.abc import Callable
from typing import NamedTuple, Protocol


class Descriptors(NamedTuple):
    """The file descriptors that a worker inherits."""

    channel: int
    handoff: int
    """The socket over which it is handed connections."""
    cache: int
    """The shared memory that holds the local tier."""
    counters: int


class Process(Protocol):
    """A running worker."""

    async def end(self) -> int:
        """Kills the process if it still runs, and returns its exit status."""


Launch = Callable[[Descriptors], Process]
"""Starts a worker. The descriptors stay the caller's to close."""


class ChildProcess:
    """A worker in a fresh interpreter. A fork would inherit threads, the loop and sockets."""

    def __init__(self, descriptors: Descriptors) -> None:
        command = [sys.executable, "-P", "-m", "infercache.app.workers", *map(str, descriptors)]
        self._child = subprocess.Popen(command, stdin=subprocess.DEVNULL, pass_fds=descriptors)

    async def end(self) -> int:
        self._child.kill()
        return await asyncio.to_thread(self._child.wait)
