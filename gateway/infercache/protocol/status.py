"""How a call ends, in the status codes that the KServe v2 protocol uses."""

from enum import IntEnum
from typing import Final

from infercache.protocol.verbatim import Verbatim

Metadata = tuple[tuple[bytes, bytes], ...]
"""Headers as HTTP/2 carries them, so `-bin` values are in base64."""


class Code(IntEnum):
    OK = 0
    CANCELLED = 1
    UNKNOWN = 2
    INVALID_ARGUMENT = 3
    DEADLINE_EXCEEDED = 4
    NOT_FOUND = 5
    ALREADY_EXISTS = 6
    PERMISSION_DENIED = 7
    RESOURCE_EXHAUSTED = 8
    FAILED_PRECONDITION = 9
    ABORTED = 10
    OUT_OF_RANGE = 11
    UNIMPLEMENTED = 12
    INTERNAL = 13
    UNAVAILABLE = 14
    DATA_LOSS = 15
    UNAUTHENTICATED = 16


_RESTRICTED: Final = "This protocol is restricted"
_FINAL: Final = frozenset(
    {
        Code.OK,
        Code.INVALID_ARGUMENT,
        Code.NOT_FOUND,
        Code.ALREADY_EXISTS,
        Code.PERMISSION_DENIED,
        Code.FAILED_PRECONDITION,
        Code.OUT_OF_RANGE,
        Code.UNIMPLEMENTED,
        Code.UNAUTHENTICATED,
    }
)


class Reply:
    """The end of a call. `body` counts only for a unary call that is OK."""

    verbatim: Verbatim | None = None
    """From a route. With no `body` beside it, it is not to be stored."""

    def __init__(
        self,
        body: bytes = b"",
        trailers: Metadata = (),
        initial: Metadata = (),
        code: Code = Code.OK,
        message: str = "",
    ) -> None:
        self.body = body
        self.trailers = trailers
        self.initial = initial
        self.code = code
        self.message = message

    @property
    def transient(self) -> bool:
        """An error that is not about the request or its credentials, and so may pass."""
        return self.code not in _FINAL

    @property
    def details(self) -> Metadata:
        """The trailers that belong to an error, and not to the call that met it."""
        return tuple(header for header in self.trailers if header[0] == b"grpc-status-details-bin")

    @property
    def is_restricted(self) -> bool:
        """Whether this is Triton refusing a credential, which it does with UNAVAILABLE."""
        return self.code is Code.UNAVAILABLE and self.message.startswith(_RESTRICTED)

    @property
    def refuses_the_caller(self) -> bool:
        """Whether the upstream refused the call's credentials, as a 401 or 403 does."""
        return self.code in (Code.UNAUTHENTICATED, Code.PERMISSION_DENIED) or self.is_restricted

    @property
    def is_outage(self) -> bool:
        """Whether the upstream failed, as opposed to answering or refusing the call."""
        return self.transient and not self.is_restricted


DEADLINE_EXCEEDED: Final = Reply(code=Code.DEADLINE_EXCEEDED, message="Deadline Exceeded")


def failure(code: Code, message: str) -> Reply:
    """An error of the gateway's own, marked so that nobody looks for it in the upstream."""
    return Reply(code=code, message=f"infercache: {message}")


def over_limit(setting: str, what: str) -> Reply:
    return failure(Code.RESOURCE_EXHAUSTED, f"{what}; the limit is set by limits.{setting}")


class RpcError(Exception):
    """Ends the call in which it is raised with `reply`."""

    def __init__(self, reply: Reply) -> None:
        super().__init__(reply.message)
        self.reply = reply
