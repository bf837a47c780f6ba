"""A POST that may be cached: its line and headers, which clients repeat, and its body."""

import re
from typing import Final
from urllib.parse import parse_qsl

from mypy_extensions import mypyc_attr

from infercache.protocol.digest import Hash, length_prefixed
from infercache.protocol.headers import SAY_HOW_BODIES_ARE_WRITTEN, is_credential
from infercache.protocol.request import Request
from infercache.protocol.status import Metadata
from infercache.transport.http_headers import BLANKS, Headers
from infercache.upstream.http_request import SET_FOR_EACH_HOP

JSON_LENGTH: Final = b"inference-header-content-length"
"""Says where the JSON ends in a KServe body that binary tensors follow."""
LETS_PUTS_BE_STORED: Final = "cache-control"
"""A PUT's response is stored only if its route has this in `ignore_response_headers`.

HTTP forbids caching a PUT, which is mostly a write: of A, B and A again, the last must arrive too.
A route that disregards `Cache-Control`, as TorchServe's must, has set HTTP's rules aside.
"""
_ADDRESS: Final = re.compile(rb"(?:localhost|[\d.]+|\[[\da-fA-F:.]+\])(?::\d+)?")
"""A `Host` that no web page of another site can make a browser send."""


class PostHead:
    """A POST less its body.

    The path, and the headers that say how bodies are written, are part of the request, so that no
    rule can take them out of the key. The other headers are the call's metadata.
    """

    def __init__(
        self, model: str, version: str, target: str, headers: Headers, method: str = "POST"
    ) -> None:
        """`target` is the path and query. `headers` are end-to-end ones, as they were spelt."""
        self.model, self.version, self.target = model, version, target
        self.method = method
        """POST, or PUT, by which some servers take inferences too."""
        self.of_the_body: Headers = []
        """The headers that say how bodies are written, with their names in lower case."""
        self.spelling: dict[bytes, bytes] = {}
        """Each name that was not sent in lower case."""
        self.host = b""
        metadata: Headers = []
        for sent, value in headers:
            name = sent.lower()
            if name == b"host":
                self.host = value.strip(BLANKS)
            elif name not in SET_FOR_EACH_HOP:
                kind = self.of_the_body if name.startswith(SAY_HOW_BODIES_ARE_WRITTEN) else metadata
                kind.append((name, value.strip(BLANKS)))
                if name != sent:
                    self.spelling[name] = sent
        self.host_name = b"" if _ADDRESS.fullmatch(self.host) else self.host.lower()
        self.of_the_body.sort(key=lambda header: header[0])
        self.metadata: Metadata = tuple(metadata)
        self.credentials = _credentials_in(target.partition("?")[2])
        charset = self.header(b"content-type").lower().partition(b"charset=")[2].strip(b'"')
        self.is_plain_utf8 = charset in (b"", b"utf-8") and not self.header(b"content-encoding")
        """Whether its body is neither compressed nor said to be in another character set."""
        self._hashed_with: Hash | None = None
        self._digest = b""
        self._for_any_encoding: PostHead | None = None

    @property
    def line(self) -> str:
        """Its path and query, after its method unless that is POST."""
        return self.target if self.method == "POST" else f"{self.method} {self.target}"

    def header(self, wanted: bytes) -> bytes:
        """The value of one of `of_the_body`; empty if it was not sent."""
        return b", ".join([value for name, value in self.of_the_body if name == wanted])

    def digest(self, hash_bytes: Hash) -> bytes:
        """The digest of its method, its path and `of_the_body`."""
        if hash_bytes is not self._hashed_with:
            parts = [part for header in self.of_the_body for part in header]
            self._digest = hash_bytes(length_prefixed(self.line, *parts))
            self._hashed_with = hash_bytes
        return self._digest

    def with_headers(self, of_the_body: Headers) -> "PostHead":
        """Makes a head like this one, with other headers to say how bodies are written."""
        spelt = [(self.spelling.get(n, n), value) for n, value in (*of_the_body, *self.metadata)]
        headers = [(b"host", self.host), *spelt]
        return PostHead(self.model, self.version, self.target, headers, self.method)

    def with_header(self, name: bytes, value: bytes) -> "PostHead":
        """Makes a head like this one, with one of `of_the_body` replaced, or left out if empty."""
        others = [header for header in self.of_the_body if header[0] != name]
        return self.with_headers([*others, (name, value)] if value else others)

    def for_any_encoding(self) -> "PostHead":
        """Returns this head less its `Accept-Encoding`, to key an uncompressed response."""
        if self._for_any_encoding is None:
            self._for_any_encoding = self.with_header(b"accept-encoding", b"")
        return self._for_any_encoding


@mypyc_attr(allow_interpreted_subclasses=True)
class Post(Request):
    """A POST as it came. An API that reads the body has a subclass for what it finds there."""

    def __init__(self, head: PostHead, body: bytes) -> None:
        super().__init__(head.model, head.version, b"", len(body), None)
        self.credentials, self.host_name = head.credentials, head.host_name
        self.head = head
        self.body = body
        self._hashed_with: Hash | None = None
        self._digest = b""
        self.per_call_headers: Headers = []
        """As they were spelt. Their values go upstream in the call's metadata."""

    def body_digest(self, hash_bytes: Hash) -> bytes:
        """Returns the digest of its body. It is kept, as a miss makes a second key from it."""
        if hash_bytes is not self._hashed_with:
            self._digest, self._hashed_with = self.hash_body(hash_bytes), hash_bytes
        return self._digest

    def hash_body(self, hash_bytes: Hash) -> bytes:
        """Hashes all of its body that is keyed."""
        return hash_bytes(self.body)

    def has_input(self, text: bytes) -> bool:
        return self.body.count(text) > self.id.count(text)


def as_post(request: Request) -> Post:
    assert isinstance(request, Post)
    return request


def _credentials_in(query: str) -> Metadata:
    """Returns the parameters of a URL's query that are credentials, with `?` before each name."""
    pairs = parse_qsl(query.encode("latin-1").decode("ascii", "replace")) if query else []
    return tuple(
        [(b"?" + n.encode(), v.encode()) for n, v in pairs if is_credential(n.lower().encode())]
    )
