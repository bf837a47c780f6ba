"""The client of one Memcached server, with a pool. A batch of commands takes one round trip."""

import asyncio
import contextlib
import math
import socket
import ssl
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from infercache_backends.memcached import listing
from infercache_backends.memcached.connection import (
    Connection,
    NoAnswerError,
    RefusedError,
    as_no_answer,
    read_item,
    read_line,
    read_value,
    unexpected,
)
from infercache_backends.memcached.identity import ServerTracker, SeveralNodesError, identify
from infercache_backends.store import StoreError

T = TypeVar("T")

_KEYS_PER_GET = 100
_READ_BUFFER = 1 << 20
_SLOWEST_BYTES_PER_SECOND = 20 << 20
_DONE = (b"STORED", b"NOT_STORED", b"DELETED", b"NOT_FOUND")
_CHECK_CONNECTIONS = 16
"""The connections that a check opens. Two servers picked at random pass once in 32,768 checks."""
_WATCH_SECONDS = 5.0
_WATCH_SECONDS_WHILE_SEVERAL = 1.0
_BUSY_PAUSE_SECONDS = 0.2
_MOST_BUSY_SECONDS = 1800.0
"""How long to wait for a server's one crawler, which all gateways that are erasing share."""


@dataclass(frozen=True)
class MemcachedOptions:
    """The addresses of the Memcached nodes, and how to connect to them."""

    nodes: Sequence[tuple[str, int]]
    prefix: str = "infercache:"
    connect_timeout: float = 1.0
    socket_timeout: float = 0.5
    pool_size: int = 4
    tls: Callable[[], ssl.SSLContext] | None = None
    sni: str | None = None
    on_change: Callable[[str], None] = lambda _name: None
    """Called with the name of a node that has been restarted, flushed or replaced."""


class Node:
    """The client of the server at one address. Every coroutine raises StoreError when it fails.

    While the address leads to several servers, the node counts as down.
    """

    def __init__(self, host: str, port: int, options: MemcachedOptions) -> None:
        self.name = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        self.is_up = True
        """Whether the server answered when it was last asked."""
        self._address = host, port
        self._options = options
        self._pool_limit = asyncio.Semaphore(options.pool_size)
        self._idle: list[Connection] = []
        self._probe: asyncio.Task[None] | None = None
        self._tracker = ServerTracker(self._identify, lambda: options.on_change(self.name))
        self._watch: asyncio.Task[None] | None = None
        self._watched_at = time.monotonic()

    @property
    def is_several(self) -> bool:
        """Whether the node's address has been seen to lead to several servers."""
        return self._tracker.sees_several

    async def get(self, keys: Sequence[bytes], expected_bytes: int = 0) -> dict[bytes, bytes]:
        """Returns the values of the keys that exist. `expected_bytes` lengthens the timeout."""
        starts = range(0, len(keys), _KEYS_PER_GET)
        commands = [b"get %b\r\n" % b" ".join(keys[at : at + _KEYS_PER_GET]) for at in starts]

        async def read(reader: asyncio.StreamReader) -> dict[bytes, bytes]:
            values = {}
            for _ in commands:
                while words := await read_item(reader, b"VALUE"):
                    values[words[0]] = await read_value(reader, words)
            return values

        return await self._exchange(commands, read, expected_bytes) if keys else {}

    async def change(self, commands: Sequence[bytes]) -> None:
        """Runs `store_command`s and `delete_command`s, in order."""

        async def read(reader: asyncio.StreamReader) -> None:
            replies = [await read_line(reader) for _ in commands]
            if refusal := next((reply for reply in replies if reply not in _DONE), None):
                raise unexpected(refusal)

        if commands:
            await self._exchange(commands, read, sum(map(len, commands)))

    async def stats(self, kind: bytes = b"") -> dict[str, int]:
        """Returns the server's integer statistics. A proxy that refuses `stats` has none."""

        async def read(reader: asyncio.StreamReader) -> dict[str, int]:
            stats = {}
            while words := await read_item(reader, b"STAT"):
                if words[-1].isdigit():
                    stats[words[0].decode()] = int(words[-1])
            return stats

        try:
            return await self._exchange([b"stats %b\r\n" % kind], read, 0)
        except RefusedError:
            return {}

    async def list_items(self, prefix: bytes, on_item: listing.OnItem) -> None:
        """Reports each item whose name has this prefix, once the server's crawler is free."""
        give_up_at = time.monotonic() + _MOST_BUSY_SECONDS
        while time.monotonic() < give_up_at:
            with self._noting_failure(), contextlib.closing(await self._connect()) as connection:
                if await listing.list_items(connection, prefix, on_item):
                    return
            await asyncio.sleep(_BUSY_PAUSE_SECONDS)
        raise StoreError(f"its crawler was busy for {_MOST_BUSY_SECONDS / 60:g} minutes")

    async def check_single_server(self) -> None:
        """Makes sure, with many new connections, that the address leads to just one server."""
        with self._noting_failure():
            await self._sample(_CHECK_CONNECTIONS)

    def probe_if_down(self) -> None:
        """Sends a request in the background, so that `is_up` shows when the server is back."""

        async def probe() -> None:
            with contextlib.suppress(StoreError):
                await self.get([b"probe"])

        if not self.is_up and (self._probe is None or self._probe.done()):
            self._probe = asyncio.create_task(probe())

    def close(self) -> None:
        for task in filter(None, (self._probe, self._watch)):
            task.cancel()
        self._drop_idle()
        self._tracker.close()

    def _drop_idle(self) -> None:
        while self._idle:
            self._idle.pop().close()

    @contextlib.contextmanager
    def _noting_failure(self) -> Iterator[None]:
        """Marks the node as down if the block gets no answer, or meets several servers."""
        try:
            with as_no_answer():
                yield
        except (NoAnswerError, SeveralNodesError):
            self.is_up = False
            raise

    async def _exchange(
        self,
        commands: Sequence[bytes],
        read: Callable[[asyncio.StreamReader], Awaitable[T]],
        size: int,
    ) -> T:
        """Sends commands over a pooled connection, and returns what `read` makes of the replies.

        The timeout allows for transferring `size` bytes.
        """
        options = self._options
        seconds = options.socket_timeout + size / _SLOWEST_BYTES_PER_SECOND

        async def over(connection: Connection) -> T:
            result = await connection.exchange(commands, read, seconds)
            self.is_up = True
            self._idle.append(connection)
            return result

        self._watch_if_due()
        with self._noting_failure():
            async with asyncio.timeout(options.connect_timeout + seconds), self._pool_limit:
                if self.is_several:
                    raise SeveralNodesError
                if self._idle and not self._tracker.is_current(self._idle[-1]):
                    self._drop_idle()
                if self._idle:
                    try:
                        return await over(self._idle.pop())
                    except (ConnectionError, asyncio.IncompleteReadError):
                        self._drop_idle()  # the server has closed it since, and the others with it
                return await over(await self._connect())

    async def _connect(self) -> Connection:
        """Returns a new connection to the server that is in use."""
        for _ in range(3):
            connection = await self._open(self._address[0])
            if self._tracker.is_current(connection):
                return connection
            self._tracker.add(connection)
            await self._tracker.compare()
        raise NoAnswerError("each new connection finds it restarted or flushed")

    async def _open(self, host: str) -> Connection:
        """Connects to `host`, which is the node's name or one of its IP addresses."""
        options, (name, port) = self._options, self._address
        context = options.tls() if options.tls else None
        sni = (options.sni or name) if context else None
        async with asyncio.timeout(options.connect_timeout):
            streams = await asyncio.open_connection(
                host, port, ssl=context, server_hostname=sni, limit=_READ_BUFFER
            )
        await self._identify(connection := Connection(*streams))
        return connection

    async def _identify(self, connection: Connection) -> None:
        options = self._options
        await identify(connection, f"{options.prefix}node".encode(), options.socket_timeout)

    def _watch_if_due(self) -> None:
        """Connects anew now and then, as pooled connections would never meet a second server."""

        async def watch() -> None:
            with contextlib.suppress(StoreError), as_no_answer():  # the next exchange reports it
                await self._sample(1)

        seconds = _WATCH_SECONDS_WHILE_SEVERAL if self.is_several else _WATCH_SECONDS
        is_due = time.monotonic() - self._watched_at >= seconds
        if is_due and (self._watch is None or self._watch.done()):
            self._watched_at = time.monotonic()
            self._watch = asyncio.create_task(watch())

    async def _sample(self, count: int) -> None:
        """Compares this many new connections, and at least one to each IP address of the name."""
        async with asyncio.timeout(self._options.connect_timeout):
            loop = asyncio.get_running_loop()
            found = await loop.getaddrinfo(*self._address, type=socket.SOCK_STREAM)
        hosts = {str(info[4][0]) for info in found}

        async def problem_with(host: str) -> StoreError | None:
            try:
                with as_no_answer():
                    # In turn, so that a fleet that purges at once stays within the server's limit.
                    for _ in range(math.ceil(count / len(hosts))):
                        self._tracker.add(await self._open(host))
            except StoreError as error:
                return error
            return None

        problems = list(filter(None, await asyncio.gather(*map(problem_with, hosts))))
        await self._tracker.compare()
        if len(problems) == len(hosts):  # `localhost` may have an IPv6 address that nothing serves
            raise problems[0]
