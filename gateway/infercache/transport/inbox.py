"""The messages arriving on one stream. DATA is acknowledged only as it is taken."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field

from infercache.protocol.status import Code, RpcError, failure
from infercache.transport.endpoint import Endpoint
from infercache.transport.framing import PREFIX, Deframer

_CHUNK_OVERHEAD = 64


def _charge_nobody(_size: int) -> None:
    pass


charge_for_replies: ContextVar[Callable[[int], None]] = ContextVar(
    "charge_for_replies", default=_charge_nobody
)
"""A listener sets this in a stream's task, to be told of the bytes that upstream streams opened
there hold. It must not raise, and it writes off what is still charged when its call ends."""


@dataclass(eq=False)
class Inbox:
    """Holds a stream's DATA until its reader asks for the next message."""

    _endpoint: Endpoint
    _id: int
    deframer: Deframer
    _charge: Callable[[int], None]
    """Called with each change in the bytes held. It may raise RpcError."""
    half_sent_since: float | None = None
    _chunks: deque[bytes] = field(default_factory=deque)
    _messages: deque[tuple[bool, bytes]] = field(default_factory=deque)
    _arrived: asyncio.Event = field(default_factory=asyncio.Event)
    _ended: bool = False
    _whole: bool = False
    _last_size: int = 0
    """The last message stays charged: its reader holds it until the next one comes."""

    def push(self, chunks: list[bytes]) -> None:
        """Adds DATA that has arrived, and charges for it. The charge may raise RpcError."""
        self._chunks += chunks
        self._arrived.set()
        self._charge(sum(map(len, chunks)) + len(chunks) * _CHUNK_OVERHEAD)

    def end(self, *, whole: bool) -> None:
        """Marks the end of the stream.

        `whole` says that the sender ended normally, so that a message cut short is an error.
        """
        self._ended, self._whole = True, whole
        self._arrived.set()

    def discard(self) -> None:
        """Drops all that is unread, and ends the stream for its reader."""
        self._messages.clear()
        while self._chunks:  # the connection's window is owed these
            self._endpoint.acknowledge(self._id, len(self._chunks.pop()))
        self.end(whole=False)
        self._charge = _charge_nobody  # or its owner and it would wait for the cycle collector

    async def receive(self) -> bytes | None:
        """Waits for the next message. Returns None after the last.

        Raises RpcError if the framing is broken.
        """
        while not self._messages:
            if self._chunks:
                self._take_chunk()
            elif not self._ended:
                if self.half_sent_since is None and self.deframer.mid_message:
                    self.half_sent_since = time.monotonic()
                self._arrived.clear()
                await self._arrived.wait()
            elif self._whole and self.deframer.mid_message:
                raise RpcError(failure(Code.INTERNAL, "the stream ended in mid-message"))
            else:
                return None
        compressed, message = self._messages.popleft()
        self.half_sent_since = None
        released = self._last_size + len(message) + PREFIX.size
        if compressed:
            message = self.deframer.inflate(message)
        self._last_size = len(message)
        self._charge(len(message) - released)
        return message

    def _take_chunk(self) -> None:
        """Acknowledges the oldest chunk of DATA, and passes it to the deframer."""
        chunk = self._chunks.popleft()
        self._endpoint.acknowledge(self._id, len(chunk))
        self._charge(-_CHUNK_OVERHEAD)
        self._messages.extend(self.deframer.feed(chunk))
