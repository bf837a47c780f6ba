"""One connection to Memcached, and the commands and replies of its text protocol."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from infercache_backends.store import StoreError

T = TypeVar("T")


class RefusedError(StoreError):
    """The server answered, with an error."""


class NoAnswerError(StoreError):
    """The server could not be reached, or what it sent made no sense."""


class Identity(NamedTuple):
    """Tells one Memcached server from another.

    It is empty if the server is too full to store it.
    """

    token: bytes = b""
    """Random bytes, which the first gateway to connect has stored in the server."""
    stamp: bytes = b""
    """The server's own number for that write. A token restored from a dump gets another."""


class Connection:
    """A connection to one server.

    It is closed if an exchange is cut short, so that no reply reaches a later caller.
    """

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.identity = Identity()
        """The identity of the server at the other end, when it was last asked."""
        self.opened_at = time.monotonic()
        self._reader = reader
        self._writer = writer

    @property
    def is_closed(self) -> bool:
        return self._writer.is_closing()

    async def exchange(
        self,
        commands: Sequence[bytes],
        read: Callable[[asyncio.StreamReader], Awaitable[T]],
        seconds: float | None,
    ) -> T:
        """Sends the commands, and returns what `read` makes of their replies."""
        try:
            if self.is_closed:
                raise ConnectionResetError
            async with asyncio.timeout(seconds):
                self._writer.writelines(commands)
                return await read(self._reader)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._writer.transport.abort()


@contextlib.contextmanager
def as_no_answer() -> Iterator[None]:
    """Turns each way in which a connection can fail into a NoAnswerError that says which."""
    try:
        yield
    except TimeoutError:
        raise NoAnswerError("it did not answer in time") from None
    except asyncio.IncompleteReadError:
        raise NoAnswerError("it closed the connection") from None
    except OSError as error:
        raise NoAnswerError(str(error) or type(error).__name__) from None
    except (ValueError, IndexError, asyncio.LimitOverrunError):
        raise NoAnswerError("it does not speak Memcached's protocol") from None


def store_command(verb: bytes, key: bytes, value: bytes, seconds: int = 0) -> bytes:
    """Builds a `set` or `add` command. With no `seconds`, the item stays until it is evicted."""
    return b"%b %b 0 %d %d\r\n%b\r\n" % (verb, key, seconds, len(value), value)


def delete_command(key: bytes) -> bytes:
    return b"delete %b\r\n" % key


async def read_line(reader: asyncio.StreamReader) -> bytes:
    return (await reader.readuntil(b"\r\n"))[:-2]


async def read_item(reader: asyncio.StreamReader, kind: bytes) -> list[bytes]:
    """Returns the words after `kind` on the next line of a list, or none at the list's end."""
    first, *words = (line := await read_line(reader)).split()
    if first not in (kind, b"END"):
        raise unexpected(line)
    return words


async def read_value(reader: asyncio.StreamReader, words: Sequence[bytes]) -> bytes:
    """Returns the value that follows a VALUE line with these words."""
    return (await reader.readexactly(int(words[2]) + 2))[:-2]


def unexpected(line: bytes) -> Exception:
    """Returns the error to raise for a reply line that does not report success."""
    if not line.startswith((b"ERROR", b"CLIENT_ERROR", b"SERVER_ERROR")):
        return ValueError()
    return RefusedError(line[:200].decode(errors="replace"))
