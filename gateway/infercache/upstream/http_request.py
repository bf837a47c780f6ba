"""An HTTP request on its way upstream."""

from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, field

from infercache.transport.http_headers import Headers

SET_FOR_EACH_HOP = (b"host", b"content-length", b"expect")


@dataclass
class HttpRequest:
    """A request for whichever replica is chosen. Its hop-by-hop headers are left behind."""

    method: str
    path: str
    """From its leading slash, with the query, and encoded as it is to be sent."""
    headers: Headers
    body: bytes | AsyncIterator[bytes] = b""
    length: int | None = None
    """Of a body that is streamed, if it is known."""
    unpooled: bool = False
    """For a probe or a retry, which must not meet a stale connection."""
    ignored_response_headers: frozenset[bytes] = frozenset()
    """Those that have no say in whether the response may be reused."""
    spelling: Mapping[bytes, bytes] = field(default_factory=dict)
    """How the caller spelt the names in the call's metadata, which are in lower case."""
