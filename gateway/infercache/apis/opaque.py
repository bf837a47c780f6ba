"""A route whose bodies are never parsed. A stored answer is the response, byte for byte."""

from typing import Final

from infercache.apis.compare_json import MAX_JSON_BYTES, same_json
from infercache.apis.http import HttpApi, encoding_of, inflated, response_of
from infercache.apis.multipart import Upload, read_upload
from infercache.apis.post import Post, PostHead, as_post
from infercache.cache.api import Answers, Sharing
from infercache.cache.comparison import Comparison
from infercache.cache.plan import Query
from infercache.config.routes import OPAQUE
from infercache.protocol.headers import PER_CALL, KeyedHeaders
from infercache.protocol.key import Keyspace, key_of
from infercache.protocol.outcome import Outcome, Reason
from infercache.protocol.request import Request
from infercache.protocol.status import Reply
from infercache.transport.http_headers import lines_of

_LENGTH_BYTES: Final = 4
_MOST_INFLATED: Final = 64 << 20
_QUICK_TO_KEY: Final = 1 << 20


class Opaque(HttpApi):
    """The API for any POST. The key covers the body's bytes, and a hit replays the response's."""

    def __init__(self) -> None:
        self.name = OPAQUE

    def read(self, head: PostHead, body: bytes) -> Post | None:
        return read_opaque(head, body)

    def keyed_head(self, post: Post) -> PostHead:
        return post.keyed_head if isinstance(post, Upload) else super().keyed_head(post)

    def key(self, space: Keyspace, headers: KeyedHeaders, request: Request) -> bytes:
        post, hash_bytes = as_post(request), space.hash_bytes
        return key_of(
            space, headers, self.keyed_head(post).digest(hash_bytes) + post.body_digest(hash_bytes)
        )

    def is_quick_to_read(self, size: int) -> bool:
        return size <= _QUICK_TO_KEY

    def may_pass_on(self, query: Query, part: bytes) -> bool:
        return not _quotes_the_boundary(query, part) and super().may_pass_on(query, part)

    def sharing(self, query: Query, reply: Reply) -> Sharing:
        if not self.is_reusable(query, response_of(reply)) or not query.may_share(
            self._head(query, reply)
        ):
            return Sharing.NEVER
        must_be_checked = isinstance(query.request, Upload) or _may_hide_a_quote(query, reply)
        return Sharing.WHEN_COMPLETE if must_be_checked else Sharing.AS_IT_GROWS

    def answers(self, query: Query, reply: Reply) -> Answers:
        response, head = response_of(reply), self._head(query, reply)
        plain: bytes | None = response.body
        if _may_hide_a_quote(query, reply):
            plain = inflated(response.body, _MOST_INFLATED)
        if not (plain and self.is_reusable(query, response)):
            return Answers([], Reason.UNCACHEABLE)
        if _quotes_the_boundary(query, head):
            return Answers([], Reason.UNCACHEABLE)
        if not (query.may_share(head) and self.may_pass_on(query, plain)):
            return Answers([], Reason.UNCACHEABLE)
        return Answers([stored_form(head, response.body)])

    def reply(self, query: Query, bodies: list[bytes]) -> Outcome:
        head, body = head_and_body(bodies[0])
        outcome = Outcome(body)
        outcome.head = head
        return outcome

    def agree(self, first: bytes, second: bytes, comparison: Comparison) -> bool:
        """Compares two bodies as JSON, or else as bytes; both inflated, as gzip notes the time."""
        one, other = head_and_body(first)[1], head_and_body(second)[1]
        plain, other_plain = inflated(one, MAX_JSON_BYTES), inflated(other, MAX_JSON_BYTES)
        return same_json(plain or one, other_plain or other, comparison)

    def keyed_body(self, request: Request) -> bytes:
        return as_post(request).body

    def is_quick_to_compare(self, body: bytes) -> bool:
        return super().is_quick_to_compare(body) and b"content-encoding" not in body.lower()

    def _head(self, query: Query, reply: Reply) -> bytes:
        """Writes the header lines that are stored with a response."""
        return lines_of(self.head_for_others(query, reply))


OPAQUE_API: Final = Opaque()


def read_opaque(head: PostHead, body: bytes) -> Post:
    """Reads any POST: as an upload, if it is one, and otherwise as its bytes."""
    return read_upload(head, body) or Post(head, body)


def stored_form(head: bytes, body: bytes) -> bytes:
    """Writes header lines and a body as one answer: the lines' length, the lines, the body."""
    return b"".join([len(head).to_bytes(_LENGTH_BYTES, "little"), head, body])


def head_and_body(stored: bytes) -> tuple[bytes, bytes]:
    """Splits what `stored_form` wrote into its header lines and its body."""
    end = _LENGTH_BYTES + (stored[0] | stored[1] << 8 | stored[2] << 16 | stored[3] << 24)
    return stored[_LENGTH_BYTES:end], stored[end:]


def _quotes_the_boundary(query: Query, part: bytes) -> bool:
    return isinstance(query.request, Upload) and query.request.is_quoted_in(part)


def _may_hide_a_quote(query: Query, reply: Reply) -> bool:
    """Whether a response is compressed, and must be inflated to see if it quotes its call.

    One that cannot be inflated is taken on trust, unless it could quote an id or a boundary.
    """
    encoding = encoding_of(response_of(reply))
    if encoding in (b"gzip", b"deflate"):
        return True
    if not encoding:
        return False
    return isinstance(query.request, Upload) or any(n in PER_CALL for n, _ in query.call.metadata)
