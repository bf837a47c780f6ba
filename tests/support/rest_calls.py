"""Calls a server's REST port, and decodes the answer so that two servers' can be compared."""

import gzip
import http.client
import json
import zlib
from dataclasses import dataclass, field

from tests.support.rest_json import decoded

HEADER_LENGTH = "Inference-Header-Content-Length"
COMPRESS = {"gzip": gzip.compress, "deflate": zlib.compress}
_DECOMPRESS = {"gzip": gzip.decompress, "deflate": zlib.decompress, None: bytes}


@dataclass(frozen=True)
class Answer:
    code: int
    document: object
    """None for an empty body."""
    binary: bytes
    status: str | None = field(compare=False)
    """What the gateway did."""


def ask(url, method, path, body=None, headers=None):
    connection = http.client.HTTPConnection(url.removeprefix("http://"), timeout=60)
    try:
        body = json.dumps(body).encode() if isinstance(body, dict) else body
        connection.request(method, path, body, headers or {})
        reply = connection.getresponse()
        content = _DECOMPRESS[reply.getheader("content-encoding")](reply.read())
    finally:
        connection.close()
    parts = decoded(content, reply.getheader(HEADER_LENGTH)) if content else (None, b"")
    return Answer(reply.status, *parts, reply.getheader("infercache-status"))
