"""Reads a request's line and headers: which are HTTP's own, and which make the Call."""

import re
from collections.abc import Sequence
from typing import Final

from infercache.apis.http import HttpApi
from infercache.apis.post import JSON_LENGTH, PostHead
from infercache.config.routes import Route
from infercache.frontends.http.encodings import preferred_encoding
from infercache.frontends.http.targets import Target
from infercache.frontends.repeated_headers import HeaderMemo, traced_baggage, without_baggage
from infercache.protocol.cache_control import cache_control_of
from infercache.protocol.headers import (
    BAGGAGE,
    OF_THE_MESSAGE,
    PER_CALL,
    KeyedHeaders,
    keyed_baggage,
)
from infercache.protocol.status import Metadata
from infercache.transport.header_limits import size_of
from infercache.transport.http_headers import BLANKS, Headers, for_next_hop, values_of
from infercache.transport.methods import inference_method

VARYING: Final = PER_CALL | {JSON_LENGTH}
"""The headers that a client does not repeat from request to request."""
_OF_THE_MESSAGE: Final = OF_THE_MESSAGE | {JSON_LENGTH}
_RESERVED: Final = (b"content-", b"grpc-")
_HOST: Final = re.compile(rb"[\w.~%!$&'()*+,;=:\[\]-]*")
_GRPC_NAME: Final = re.compile(rb"[0-9a-z_.-]+")
_GRPC_TEXT: Final = re.compile(rb"[ -~]*")
_BASE64: Final = re.compile(rb"(?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{2,3})?")
_HEAD_OVERHEAD: Final = 1024


def is_metadata(name: bytes) -> bool:
    """Whether a header, named in lower case, means the same over HTTP and over gRPC."""
    return name not in _OF_THE_MESSAGE and not name.startswith(_RESERVED)


def add_metadata(metadata: Headers, headers: Headers) -> str:
    """Adds headers as a gRPC client would send them. Returns why one cannot be, if so."""
    flaw = ""
    for sent, text in headers:
        name, value = sent.lower(), text.strip(BLANKS)
        if not is_metadata(name):
            continue
        is_binary = name.endswith(b"-bin")
        value = value.rstrip(b"=") if is_binary else value
        if _GRPC_NAME.fullmatch(name) and (_BASE64 if is_binary else _GRPC_TEXT).fullmatch(value):
            metadata.append((name, value))
        else:
            flaw = f"gRPC cannot carry the header {name[:100].decode('latin-1')!r} as it is"
    return flaw


class AsPost:
    """A request's line and repeated headers, read for a POST that goes upstream as it came."""

    def __init__(self, head: PostHead, baggage: Metadata) -> None:
        self.head = head
        self.keyed = KeyedHeaders(head.metadata + baggage)
        self.control = cache_control_of(head.metadata)
        self.api: HttpApi | None = None
        """Its route's API, once that has been looked up."""


class Head:
    """What the request line and the headers that a client repeats say."""

    def __init__(
        self,
        method: bytes,
        url: bytes,
        headers: Headers,
        routes: Sequence[Route],
        baggage: Metadata = (),
    ) -> None:
        """`baggage` is the keyed part of a traced client's, which is then not in `headers`."""
        self.method, self.url, self.headers = method, url, headers
        self.routes = routes
        """All the routes that were in force when it was read."""
        self.has_baggage_apart = bool(baggage)
        self.size = len(url) + size_of(tuple(headers) + baggage)
        self.target = Target(method.decode(), url, routes)
        self.rpc_path = inference_method(self.target.rpc)
        self.transfer_encoding = b",".join(values_of(headers, b"transfer-encoding"))
        self.hosts = [value.strip(BLANKS) for name, value in headers if name.lower() == b"host"]
        self.has_one_host = len(self.hosts) == 1 and _HOST.fullmatch(self.hosts[0]) is not None
        self.expects_continue = b"100-continue" in values_of(headers, b"expect")
        encodings = values_of(headers, b"content-encoding")
        self.encoding = b",".join([each for each in encodings if each != b"identity"])
        self.reply_encoding = preferred_encoding(values_of(headers, b"accept-encoding"))
        self.flaw = ""
        """Why the headers cannot be translated, if they cannot."""
        self._baggage = baggage
        self._as_post: dict[str, AsPost] = {}
        metadata: Headers = []
        if (route := self.target.route) is None:
            self.flaw = add_metadata(metadata, for_next_hop(headers))
        else:
            self.rpc_path = f"/POST {route.path}"
        self.metadata: Metadata = tuple(metadata)
        """The headers as a translated call has them."""
        self.keyed = KeyedHeaders(self.metadata + baggage)
        self.control = cache_control_of(self.metadata)

    def under(self, routes: Sequence[Route]) -> "Head":
        """Reads the same line and headers again, under other routes."""
        return Head(self.method, self.url, self.headers, routes, self._baggage)

    def as_post(self, route: Route | None = None) -> AsPost:
        """Reads it for one of its routes, or for a KServe inference that is not translated."""
        target = self.target
        name, version = (route.name, "") if route else (target.model, target.version)
        if (read := self._as_post.get(name)) is None:
            head = PostHead(name, version, target.path, for_next_hop(self.headers), target.method)
            read = self._as_post[name] = AsPost(head, self._baggage)
        return read

    def as_post_to(self, model: str) -> AsPost:
        """Returns what `as_post` has read for this model or route."""
        return self._as_post[model]


class HeadReader:
    """Parses request heads, and caches the result for those that repeat."""

    def __init__(self, routes: Sequence[Route]) -> None:
        self.routes = routes
        self._memo: HeaderMemo[Head] = HeaderMemo()

    def change_routes(self, routes: Sequence[Route]) -> None:
        """Reads heads under these routes from now on, and forgets those that were read before."""
        self.routes, self._memo = routes, HeaderMemo()

    def read(
        self, method: bytes, url: bytes, headers: Headers, varying: Headers, usual: Head | None
    ) -> Head:
        """Returns the parsed form of a request's line and repeated headers.

        `usual` is what the same client sent last time, which is quicker to compare. Traced
        `baggage` is moved to `varying`.
        """
        if (
            usual
            and url == usual.url
            and method == usual.method
            and headers == usual.headers
            and not usual.has_baggage_apart
            and usual.routes is self.routes
        ):
            return usual
        if (known := self._memo.parsed.get((method, url, tuple(headers), ()))) is not None:
            return known
        baggage: Metadata = ()
        if lines := traced_baggage(headers):
            varying.extend(lines)
            headers = without_baggage(headers)
            baggage = keyed_baggage([(BAGGAGE, value.strip(BLANKS)) for _, value in lines])
        key = method, url, tuple(headers), baggage
        if (head := self._memo.parsed.get(key)) is None:
            head = Head(method, url, headers, self.routes, baggage)
            self._memo.add(key, head, head.size + _HEAD_OVERHEAD)
        return head
