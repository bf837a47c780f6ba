"""What all APIs over HTTP share: how a POST is sent, and which responses others may be given."""

import re
import zlib
from typing import Final

import orjson
from mypy_extensions import mypyc_attr

from infercache.apis.post import LETS_PUTS_BE_STORED, Post, PostHead, as_post
from infercache.cache.api import Api, Sharing
from infercache.cache.plan import Query
from infercache.models.state import Model
from infercache.protocol.http_response import HttpResponse
from infercache.protocol.key import Keyspace
from infercache.protocol.request import Request
from infercache.protocol.status import Reply
from infercache.protocol.terms import Terms
from infercache.transport.http_headers import Headers, lines_of, values_of
from infercache.upstream.http_request import HttpRequest
from infercache.upstream.replicas import Replicas

QUICK_BYTES: Final = 128 << 10
"""A body of up to this size is read in the event loop, and a larger one in a thread."""
_DESCRIBING: Final = frozenset(
    b"""
    cache-control digest etag inference-header-content-length last-modified repr-digest vary
    x-content-type-options
    """.split()
)
_OF_THE_EXACT_BYTES: Final = (b"content-md5", b"content-digest", b"digest", b"repr-digest", b"etag")
_LONGEST_NAME: Final = 512
_GZIP_OR_ZLIB: Final = 32 + zlib.MAX_WBITS
_ID_FIELD: Final = re.compile(rb'[iI][dD]"\s*:\s*"?([^",}\s]+)')


@mypyc_attr(allow_interpreted_subclasses=True)
class HttpApi(Api):
    """An API whose requests are POSTs. A subclass adds `key`, `answers` and `reply`."""

    reads_responses: bool = False
    """Whether responses are asked for uncompressed, so that `Accept-Encoding` is not keyed."""

    def read(self, head: PostHead, body: bytes) -> Post | None:
        """Reads a POST. None if its body is not this API's, so that it must be taken as opaque."""
        return Post(head, body)

    def is_quick_to_read(self, size: int) -> bool:
        """Whether `read` may run in the event loop on a body of this size."""
        return size <= QUICK_BYTES

    def describe(self, space: Keyspace, request: Request) -> list[tuple[str, str]]:
        post = as_post(request)
        digest = post.body_digest(space.hash_bytes).hex()[:12]
        return [*self.describe_head(post), ("body", f"{len(post.body)} bytes, {digest}")]

    def describe_head(self, post: Post) -> list[tuple[str, str]]:
        """Lists what is keyed of a request's line and of the headers about its body."""
        head = self.keyed_head(post)
        headers = [(f"header {n.decode()}", v.decode("latin-1")) for n, v in head.of_the_body]
        return [("path", head.line), *headers]

    def keyed_head(self, post: Post) -> PostHead:
        """Returns a request's head, less what cannot change its answer."""
        return post.head.for_any_encoding() if self.reads_responses else post.head

    def replicas(self, model: Model) -> Replicas:
        return model.http_replicas

    def message(self, request: Request, model: Model) -> HttpRequest:
        post = as_post(request)
        spelling = post.head.spelling
        if post.per_call_headers:
            spelling = {name.lower(): name for name, _ in post.per_call_headers} | spelling
        headers = [(spelling.get(name, name), value) for name, value in post.head.of_the_body]
        message = HttpRequest(post.head.method, post.head.target, headers, post.body)
        message.spelling, message.ignored_response_headers = spelling, self.ignored_headers(model)
        message.host = post.head.host
        return uncompressed(message) if self.reads_responses else message

    def ignored_headers(self, model: Model) -> frozenset[bytes]:
        """Names the response headers that neither forbid storing nor are replayed."""
        facts = model.policy.facts
        return frozenset() if facts is None else facts.ignored_response_headers

    def terms(self, query: Query, response: HttpResponse) -> Terms | None:
        """The terms on which a response may be reused; None if it may not."""
        return response.terms

    def is_reusable(self, query: Query, response: HttpResponse) -> bool:
        """Whether a response's status and headers let other callers have it."""
        is_put = as_post(query.request).head.method == "PUT"
        if is_put and LETS_PUTS_BE_STORED.encode() not in self.ignored_headers(query.model):
            return False
        terms = self.terms(query, response)
        is_whole = response.status == 200 and response.is_framed
        return is_whole and terms is not None and terms.fit(query.version.keyspace.header_filter)

    def sharing(self, query: Query, reply: Reply) -> Sharing:
        is_reusable = self.is_reusable(query, response_of(reply))
        return Sharing.WHEN_COMPLETE if is_reusable else Sharing.NEVER

    def may_pass_on(self, query: Query, part: bytes) -> bool:
        """Whether other callers may be given this part of a body.

        Beyond `Query.may_share`, it looks in JSON's id fields for the call's request id, which may
        be too short to be recognised anywhere else.
        """
        if not query.may_share(part):
            return False
        ids = [v for name, v in query.call.metadata if name.endswith(b"request-id") and v in part]
        fields: list[bytes] = _ID_FIELD.findall(part) if ids else []
        return not any(
            field.endswith(each) or field.startswith(each) for field in fields for each in ids
        )

    def lifetime(self, query: Query, reply: Reply) -> float:
        terms = self.terms(query, response_of(reply))
        return 0.0 if terms is None else terms.lifetime

    def is_quick_to_cut(self, reply: Reply) -> bool:
        response = reply.http
        if response is None:
            return True
        return len(response.body) <= (QUICK_BYTES >> 6 if encoding_of(response) else QUICK_BYTES)

    def head_for_others(self, query: Query, reply: Reply) -> Headers:
        """Returns the headers that describe the body, and not the call or the server."""
        ignored = self.ignored_headers(query.model)
        return [
            (name, value)
            for name, value in response_of(reply).headers
            if _describes_the_body(name.lower()) and name.lower() not in ignored
        ]

    def error_for(self, other: Query, sender: Query, error: Reply) -> Reply | None:
        response = error.http
        if response is None:
            return Reply(code=error.code, message=error.message)
        if response.status < 400 or response.rest is not None:
            return None
        if as_post(other.request).head.method == "PUT":  # it may be a write, to be tried itself
            return None
        # An error may quote any header, or a body that is spelt otherwise.
        headers = self.head_for_others(sender, error)
        own = [v for name, v in sender.call.metadata if (name, v) not in other.call.metadata]
        text = lines_of(headers) + response.body
        if own and (encoding_of(response) or any(each in text for each in own)):
            return None
        if own and not sender.may_share(text):
            return None
        if response.terms is None or not response.terms.fit(sender.version.keyspace.header_filter):
            return None
        if as_post(other.request).body != as_post(sender.request).body:
            return None
        return Reply.of_http(HttpResponse(response.status, headers, response.body))

    def error_stands_for_batch(self, error: Reply) -> bool:
        """Whether the error for some rows of a batch may be given as the whole batch's.

        A refusal of the body may not, as it can quote that body or count its inputs.
        """
        status = 0 if error.http is None else error.http.status
        return not (400 <= status < 500 and status not in (401, 403, 404, 408, 429))

    def is_quick_to_compare(self, body: bytes) -> bool:
        return len(body) <= QUICK_BYTES

    def model_behind(self, request: Request) -> str:
        return as_post(request).head.target[:_LONGEST_NAME]

    def pack(self, request: Request) -> bytes:
        post = as_post(request)
        head = post.head.for_any_encoding() if self.reads_responses else post.head
        headers = [[part.decode("latin-1") for part in header] for header in head.of_the_body]
        method = [] if head.method == "POST" else [head.method]
        line = orjson.dumps([head.model, head.version, head.target, headers, *method])
        return line + b"\n" + post.body

    def unpack(self, packed: bytes) -> Request:
        line, _, body = packed.partition(b"\n")
        model, version, target, headers, *method = orjson.loads(line)
        sent = [(name.encode("latin-1"), value.encode("latin-1")) for name, value in headers]
        if (post := self.read(PostHead(model, version, target, sent, *method), body)) is None:
            raise ValueError(f"not a request of the API {self.name}")
        return post


def response_of(reply: Reply) -> HttpResponse:
    assert reply.http is not None
    return reply.http


def uncompressed(request: HttpRequest) -> HttpRequest:
    """Makes a request ask for its response uncompressed, and returns it."""
    request.headers = [h for h in request.headers if h[0].lower() != b"accept-encoding"]
    request.headers.append((b"accept-encoding", b"identity"))
    return request


def encoding_of(response: HttpResponse) -> bytes:
    """Returns a response's Content-Encoding; empty if it is not compressed."""
    encodings = values_of(response.headers, b"content-encoding")
    return b",".join([each for each in encodings if each != b"identity"])


def inflated(body: bytes, most_bytes: int) -> bytes | None:
    """Decompresses a gzip or deflate body. None if it is neither, or exceeds `most_bytes`."""
    inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
    try:
        plain = inflater.decompress(body, most_bytes)
    except zlib.error:
        return None
    return plain if inflater.eof and not inflater.unused_data else None


def for_a_rewritten_body(headers: Headers) -> Headers:
    """Leaves out the headers that hold only for the very bytes that the server sent."""
    return [header for header in headers if header[0].lower() not in _OF_THE_EXACT_BYTES]


def _describes_the_body(name: bytes) -> bool:
    is_of_a_kind = name.startswith((b"content-", b"access-control-"))
    return name in _DESCRIBING or (is_of_a_kind and name != b"content-length")
