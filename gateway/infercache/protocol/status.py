"""How a call ends, and the gateway's own errors."""

from enum import IntEnum
from typing import Final

from infercache.protocol.http_response import HttpResponse

Metadata = tuple[tuple[bytes, bytes], ...]
"""Headers as HTTP/2 carries them, so `-bin` values are in base64."""


class Code(IntEnum):
    """The status codes of gRPC."""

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
    """How a call ended: with a gRPC status and message, or with an HTTP server's response.

    `body` counts only for a unary call that is OK.
    """

    http: HttpResponse | None = None
    """The response, if an HTTP server gave one. Its status then stands in place of `code`."""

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

    @staticmethod
    def of_http(response: HttpResponse) -> "Reply":
        """Wraps an HTTP server's response as a reply."""
        reply = Reply()
        reply.http = response
        return reply

    @property
    def failed(self) -> bool:
        """Whether it is an error, or a redirect, in place of an answer."""
        return self.code is not Code.OK if self.http is None else self.http.status >= 300

    @property
    def problem(self) -> str:
        """Says how it failed, for an operator."""
        return (
            f"HTTP status {self.http.status}" if self.http else f"{self.code.name}: {self.message}"
        )

    @property
    def transient(self) -> bool:
        """Whether it is an error that may pass, and is not about the request or its credentials."""
        if self.http is None:
            return self.code not in _FINAL
        return self.http.status in (408, 429) or (
            self.http.status >= 500 and self.http.status != 501
        )

    @property
    def is_unavailable(self) -> bool:
        """Whether the upstream could not be reached, or said that it serves nobody for now."""
        if self.http is not None:
            return self.http.status in (502, 503, 504)
        return self.code in (Code.UNAVAILABLE, Code.DEADLINE_EXCEEDED) and not self.is_restricted

    def discard(self) -> None:
        """Lets go of a reply that will not be sent, whose body may still be arriving."""
        if self.http is not None and self.http.rest is not None:
            self.http.rest.close()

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
        if self.http is not None:
            return self.http.status in (401, 403)
        return self.code in (Code.UNAUTHENTICATED, Code.PERMISSION_DENIED) or self.is_restricted

    @property
    def is_outage(self) -> bool:
        """Whether the upstream failed, as opposed to answering or refusing the call."""
        return self.transient and not self.is_restricted


DEADLINE_EXCEEDED: Final = Reply(code=Code.DEADLINE_EXCEEDED, message="Deadline Exceeded")


def failure(code: Code, message: str) -> Reply:
    """Makes an error of the gateway's own, marked so that nobody looks for it upstream."""
    return Reply(code=code, message=f"infercache: {message}")


def over_limit(setting: str, what: str) -> Reply:
    """Makes the RESOURCE_EXHAUSTED error that names a setting under `limits`."""
    return failure(Code.RESOURCE_EXHAUSTED, f"{what}; the limit is set by limits.{setting}")


class RpcError(Exception):
    """Ends the call in which it is raised with `reply`."""

    def __init__(self, reply: Reply) -> None:
        super().__init__(reply.message)
        self.reply = reply
