"""An HTTP server's own response, which goes beside a reply to the caller who caused it."""

from typing import Protocol

from infercache.protocol.terms import Terms


class Unread(Protocol):
    """The rest of a body. Unless it is read at once, its connection is closed."""

    async def read(self) -> bytes:
        """What has come, as soon as any has; empty at the end. Raises RpcError if it breaks off."""

    def claim(self) -> None:
        """Keeps it open until `close`."""

    def close(self) -> None: ...


class Verbatim:
    """It is never stored."""

    def __init__(
        self,
        status: int,
        headers: list[tuple[bytes, bytes]],
        body: bytes,
        rest: Unread | None = None,
        length: int | None = None,
    ) -> None:
        self.status = status
        self.headers = headers
        self.body = body
        """All of it, unless there is a `rest`."""
        self.rest = rest
        self.length = length
        """Of a body that has a `rest`, if the server said."""
        self.terms: Terms | None = None
        """On which its headers let other callers have it."""
        self.for_others: Verbatim | None = None
        """An error less what is its caller's own, if others may be given it."""
