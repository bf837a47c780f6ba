"""One Memcached server, over its text protocol, with each batch of commands in one round trip.

A connection is used again only after a whole exchange, so a reply never reaches the wrong caller.
"""

import asyncio
import contextlib
import ssl
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from infercache_backends.store import StoreError

T = TypeVar("T")
_Connection = tuple[asyncio.StreamReader, asyncio.StreamWriter]

_KEYS_PER_GET = 100
_READ_BUFFER = 1 << 20
_SLOWEST_BYTES_PER_SECOND = 20 << 20
_DONE = (b"STORED", b"NOT_STORED", b"DELETED", b"NOT_FOUND")


@dataclass(frozen=True)
class MemcachedOptions:
    nodes: Sequence[tuple[str, int]]
    prefix: str = "infercache:"
    connect_timeout: float = 1.0
    socket_timeout: float = 0.5
    pool_size: int = 4
    tls: Callable[[], ssl.SSLContext] | None = None
    sni: str | None = None


class RefusedError(StoreError):
    """The server answered, with an error."""


def store_command(verb: bytes, key: bytes, value: bytes, seconds: int = 0) -> bytes:
    """`verb` is `set` or `add`. With no `seconds`, it stays until it is evicted."""
    return b"%b %b 0 %d %d\r\n%b\r\n" % (verb, key, seconds, len(value), value)


def delete_command(key: bytes) -> bytes:
    return b"delete %b\r\n" % key


class Node:
    """Every coroutine raises StoreError when it fails."""

    def __init__(self, host: str, port: int, options: MemcachedOptions) -> None:
        self.name = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        self.is_up = True
        """Whether it answered when it was last asked."""
        self._address = host, port
        self._options = options
        self._turns = asyncio.Semaphore(options.pool_size)
        self._idle: list[_Connection] = []
        self._probe: asyncio.Task[None] | None = None

    async def get(self, keys: Sequence[bytes], expected_bytes: int = 0) -> dict[bytes, bytes]:
        starts = range(0, len(keys), _KEYS_PER_GET)
        commands = [b"get %b\r\n" % b" ".join(keys[at : at + _KEYS_PER_GET]) for at in starts]

        async def read(reader: asyncio.StreamReader) -> dict[bytes, bytes]:
            values = {}
            for _ in commands:
                while words := await _item(reader, b"VALUE"):
                    values[words[0]] = (await reader.readexactly(int(words[2]) + 2))[:-2]
            return values

        return await self._exchange(commands, read, expected_bytes) if keys else {}

    async def change(self, commands: Sequence[bytes]) -> None:
        """Runs `store_command`s and `delete_command`s, in order."""

        async def read(reader: asyncio.StreamReader) -> None:
            replies = [await _line(reader) for _ in commands]
            if refusal := next((reply for reply in replies if reply not in _DONE), None):
                raise _unexpected(refusal)

        if commands:
            await self._exchange(commands, read, sum(map(len, commands)))

    async def figures(self, kind: bytes = b"") -> dict[str, int]:
        """The whole numbers among its statistics; none from a proxy that keeps none."""

        async def read(reader: asyncio.StreamReader) -> dict[str, int]:
            figures = {}
            while words := await _item(reader, b"STAT"):
                if words[-1].isdigit():
                    figures[words[0].decode()] = int(words[-1])
            return figures

        try:
            return await self._exchange([b"stats %b\r\n" % kind], read, 0)
        except RefusedError:
            return {}

    def probe_if_down(self) -> None:
        """Asks it something in the background, so that `is_up` shows when it is back."""

        async def probe() -> None:
            with contextlib.suppress(StoreError):
                await self.get([b"probe"])

        if not self.is_up and (self._probe is None or self._probe.done()):
            self._probe = asyncio.create_task(probe())

    def close(self) -> None:
        if self._probe:
            self._probe.cancel()
        self._drop_idle()

    def _drop_idle(self) -> None:
        while self._idle:
            self._idle.pop()[1].transport.abort()

    async def _exchange(
        self,
        commands: Sequence[bytes],
        read: Callable[[asyncio.StreamReader], Awaitable[T]],
        size: int,
    ) -> T:
        options = self._options
        seconds = options.socket_timeout + size / _SLOWEST_BYTES_PER_SECOND
        try:
            async with asyncio.timeout(options.connect_timeout + seconds), self._turns:
                if self._idle:
                    try:
                        return await self._over(self._idle.pop(), commands, read, seconds)
                    except (ConnectionError, asyncio.IncompleteReadError):
                        self._drop_idle()  # the server has closed it since, and the others with it
                return await self._over(await self._connect(), commands, read, seconds)
        except TimeoutError:
            problem = "it did not answer in time"
        except asyncio.IncompleteReadError:
            problem = "it closed the connection"
        except OSError as error:
            problem = str(error) or type(error).__name__
        except (ValueError, IndexError, asyncio.LimitOverrunError):
            problem = "it does not speak Memcached's protocol"
        self.is_up = False
        raise StoreError(problem)

    async def _connect(self) -> _Connection:
        options = self._options
        context = options.tls() if options.tls else None
        async with asyncio.timeout(options.connect_timeout):
            return await asyncio.open_connection(
                *self._address, ssl=context, server_hostname=options.sni, limit=_READ_BUFFER
            )

    async def _over(
        self,
        connection: _Connection,
        commands: Sequence[bytes],
        read: Callable[[asyncio.StreamReader], Awaitable[T]],
        seconds: float,
    ) -> T:
        reader, writer = connection
        try:
            if writer.is_closing():
                raise ConnectionResetError
            async with asyncio.timeout(seconds):
                writer.writelines(commands)
                result = await read(reader)
        except BaseException:
            writer.transport.abort()
            raise
        self.is_up = True
        self._idle.append(connection)
        return result


async def _line(reader: asyncio.StreamReader) -> bytes:
    return (await reader.readuntil(b"\r\n"))[:-2]


async def _item(reader: asyncio.StreamReader, kind: bytes) -> list[bytes]:
    """The words after `kind` on the next line of a list; none at its end."""
    first, *words = (line := await _line(reader)).split()
    if first not in (kind, b"END"):
        raise _unexpected(line)
    return words


def _unexpected(line: bytes) -> Exception:
    if not line.startswith((b"ERROR", b"CLIENT_ERROR", b"SERVER_ERROR")):
        return ValueError()
    return RefusedError(line[:200].decode(errors="replace"))
