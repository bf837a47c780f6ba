"""What a service offers a listener, and what a listener offers a streaming service."""

from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass, field
from typing import Any, Final, Protocol, TypeVar

from google.protobuf.message import DecodeError, Message

from infercache.protocol.call import Call
from infercache.protocol.kserve.pieces import IncrementalScan
from infercache.protocol.status import Code, Metadata, Reply, RpcError, failure

M = TypeVar("M", bound=Message)


class Stream(Protocol):
    """The calling side of a stream."""

    async def receive(self) -> bytes | None:
        """Returns the client's next message, or None after its last."""

    async def send_initial(self, metadata: Metadata) -> None: ...

    async def send(self, message: bytes) -> None:
        """Sends a message, and waits while the client is not reading."""


Early = Callable[[bytes], bytes | None]
"""Is offered a message as it arrives. Returns a small reply to send at once, or TAKEN if it will
reply later, or None to leave the message for `receive`."""
TAKEN: Final = b""


class ClientStream(Stream, Protocol):
    """The client's side of a streaming call, on either listener."""

    def offer_early(self, early: Early | None) -> None:
        """Lets the listener offer `early` the messages that arrive while `receive` waits."""


UnaryHandler = Callable[[Call, bytes], Reply | Coroutine[Any, Any, Reply]]
"""Returns the reply itself when it need not wait. It may raise RpcError."""
StreamHandler = Callable[[Call, ClientStream], Awaitable[Reply]]


@dataclass(frozen=True, slots=True)
class InPieces:
    """Handles a large message without joining it. A scan is fed each piece as it arrives."""

    new_scan: Callable[[], IncrementalScan]
    handler: Callable[[Call, list[bytes], IncrementalScan], Reply | Coroutine[Any, Any, Reply]]


async def unimplemented(call: Call, _stream: Stream) -> Reply:
    """Refuses a call to a method that the port does not have."""
    return failure(Code.UNIMPLEMENTED, f"this port has no method {call.method!r}")


def _ignore_error(_call: Call, _reply: Reply) -> None:
    pass


@dataclass(slots=True)
class RpcHandlers:
    """A port's handlers, by the method's path."""

    unary: dict[str, UnaryHandler] = field(default_factory=dict)
    streams: dict[str, StreamHandler] = field(default_factory=dict)
    fallback: StreamHandler = unimplemented
    in_pieces: dict[str, InPieces] = field(default_factory=dict)
    """For the unary methods that can do without joining a large message."""
    on_error: Callable[[Call, Reply], None] = _ignore_error
    """Is told of each call that the listener ends with an error, such as one past a limit."""


def parse(message_type: type[M], message: bytes) -> M:
    """Parses a request's message. Raises RpcError if it is malformed."""
    try:
        return message_type.FromString(message)
    except DecodeError:
        problem = f"the request is not a valid {message_type.DESCRIPTOR.name}"
        raise RpcError(failure(Code.INVALID_ARGUMENT, problem)) from None
