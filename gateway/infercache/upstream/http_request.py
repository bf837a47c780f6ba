"""An HTTP request on its way upstream."""

from collections.abc import AsyncIterator
from typing import Final

from infercache.transport.http_headers import Headers

SET_FOR_EACH_HOP: Final = (b"host", b"content-length", b"expect")
_NO_SPELLING: Final[dict[bytes, bytes]] = {}
_NO_NAMES: Final[frozenset[bytes]] = frozenset()


class HttpRequest:
    """A request for whichever replica is chosen. Its hop-by-hop headers are left behind."""

    def __init__(
        self,
        method: str,
        path: str,
        headers: Headers,
        body: bytes | AsyncIterator[bytes] = b"",
        length: int | None = None,
        host: bytes = b"",
    ) -> None:
        self.method = method
        self.path = path
        """From its leading slash, with the query, and encoded as it is to be sent."""
        self.headers = headers
        self.body = body
        self.length = length
        """The length of a body that is streamed, if it is known."""
        self.host = host
        """The `Host` by which the caller called the gateway; empty for the gateway's own calls."""
        self.ignored_response_headers = _NO_NAMES
        """Those that have no say in whether the response may be reused."""
        self.spelling = _NO_SPELLING
        """How the caller spelt the names in the call's metadata, which are in lower case."""

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """Lets a load be passed to a supervisor, which a compiled class does not by itself."""
        return HttpRequest, (
            self.method,
            self.path,
            self.headers,
            self.body,
            self.length,
            self.host,
        )
