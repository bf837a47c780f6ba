"""An HTTP server's response: its status and headers, and a body that may still be arriving."""

from typing import Protocol

from infercache.protocol.terms import Terms


class BodyStream(Protocol):
    """The part of a body that is yet to be read. Whoever is given one must close it."""

    @property
    def is_finished(self) -> bool:
        """Whether all of the body has been read."""

    async def read(self) -> bytes:
        """Returns what has come, as soon as any has; empty at the end.

        Raises RpcError if the body breaks off.
        """

    def close(self) -> None: ...


class HttpResponse:
    """A response as the server gave it."""

    def __init__(
        self,
        status: int,
        headers: list[tuple[bytes, bytes]],
        body: bytes,
        rest: BodyStream | None = None,
        length: int | None = None,
    ) -> None:
        self.status = status
        self.headers = headers
        self.body = body
        """What has been read of the body, which is all of it unless there is a `rest`."""
        self.rest = rest
        self.length = length
        """The body's length, if the server said."""
        self.is_framed = True
        """False if the body ends only with its connection, so that a break cannot be seen."""
        self.terms: Terms | None = None
        """The terms on which others may have it; None if they may not."""

    @property
    def age(self) -> int:
        """How many seconds a cache in front of the server had held it."""
        return 0 if self.terms is None else self.terms.age
