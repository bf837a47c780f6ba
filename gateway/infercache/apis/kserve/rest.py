"""KServe v2 inferences over REST, sent as they came and cached apart from gRPC's.

The key is the request less its `id`. A stored answer is the server's own response, uncompressed and
less its `id`, after a `_LAYOUT` that says where each caller's goes.
"""

import re
import struct
import uuid
from enum import IntEnum
from typing import Final

import orjson

from infercache.apis.http import HttpApi, encoding_of, for_a_rewritten_body, inflated, response_of
from infercache.apis.kserve.rest_body import RestBody
from infercache.apis.kserve.rest_outputs import fault_in, same_outputs
from infercache.apis.post import JSON_LENGTH, Post, PostHead
from infercache.cache.api import Answers
from infercache.cache.comparison import Comparison
from infercache.cache.plan import Query
from infercache.models.state import Model
from infercache.protocol.digest import length_prefixed, new_hasher
from infercache.protocol.headers import KeyedHeaders
from infercache.protocol.key import Keyspace, key_of
from infercache.protocol.kserve.rest.dialect import UntranslatableError
from infercache.protocol.outcome import Outcome, Reason
from infercache.protocol.request import Request
from infercache.protocol.status import Reply
from infercache.transport.http_headers import Headers, lines_of, values_of
from infercache.upstream.http_request import HttpRequest

_LAYOUT: Final = struct.Struct("<5I2?B")
"""The lengths of the header lines and of the JSON; where the `id` member starts, where its value
goes, and where it ends; whether the server compressed it, and echoes ids; and its `Unnamed`."""
_ID_MARK: Final = b"\0"
"""Stands for the `id` in stored header lines. No header can hold this byte."""
_CLOUD_EVENT_ID: Final = b"ce-id"
_SET_FOR_EACH_REPLY: Final = (b"content-encoding", JSON_LENGTH)
_SPELT_BY_CLIENTS: Final = (b"accept", b"authorization", b"cookie")
"""Headers whose names' case is not keyed, as each client library spells them its own way."""
_MOST_INFLATED: Final = 256 << 20
_FIT_FOR_A_HEADER: Final = re.compile(rb"[ -~]+")


class Unnamed(IntEnum):
    """What a server gives as the response's `id` when the request has none.

    The number is stored in each answer, so the values must not change.
    """

    ABSENT = 0
    INVENTED = 1
    EMPTY = 2
    NULL = 3


_BLANK_IDS: Final[dict[int, bytes]] = {Unnamed.EMPTY: b'""', Unnamed.NULL: b"null"}


class RestInference(Post):
    """A REST inference whose `id` has been found."""

    def __init__(self, head: PostHead, body: bytes, plain: bytes, json_length: int | None) -> None:
        """`plain` is the body, decompressed. Raises UntranslatableError if it cannot be read."""
        super().__init__(head, body)
        self.plain = plain
        self.json_length = json_length
        self.id_span = (0, 0)
        """The span of the `id` member in `plain`, which the key leaves out."""
        self.quoted_id = b""
        """Its `id` as JSON spells it; empty if it has none."""
        self.has_ties = False
        """Whether it uses a sequence or shared memory, and so must be relayed."""
        if json_length == 0:  # the body is the model's only input
            return
        if json_length is not None and json_length > len(plain):
            raise UntranslatableError("Inference-Header-Content-Length is beyond the body's end")
        read = RestBody(plain, len(plain) if json_length is None else json_length)
        self.has_ties = read.outside.has_ties
        quoted = plain[read.value[0] : read.value[1]]
        self.id = _text_of(quoted)
        if self.id:  # an empty or null one stays in the key, as servers treat it each their own way
            self.id_span, self.quoted_id = read.member, quoted
        if not read.outside.has_id_hole and read.outside.document.get("id") is not None:
            self.bypass = Reason.INVALID_REQUEST

    def has_input(self, text: bytes) -> bool:
        return self.plain.count(text) > self.quoted_id.count(text)


class KServeRest(HttpApi):
    """The API of `POST /v2/models/NAME/infer`."""

    def __init__(self) -> None:
        self.name = "kserve-rest"

    def read(self, head: PostHead, body: bytes) -> Post | None:
        """Reads an inference. None if its body is not KServe JSON.

        The head must hold the request's Inference-Header-Content-Length, if it has one.
        """
        length = head.header(JSON_LENGTH)
        is_plain = head.header(b"content-encoding").lower() in (b"", b"identity")
        if (plain := body if is_plain else inflated(body, _MOST_INFLATED)) is None:
            return None
        head = head.with_headers([each for each in head.of_the_body if each[0] != JSON_LENGTH])
        try:
            return RestInference(head, body, plain, int(length) if length else None)
        except ValueError:
            return None

    def key(self, space: Keyspace, headers: KeyedHeaders, request: Request) -> bytes:
        read, hash_bytes = _read(request), space.hash_bytes
        (start, end), view, hasher = read.id_span, memoryview(read.plain), new_hasher(hash_bytes)
        hasher.update(view[:start])
        hasher.update(view[end:])
        json_length = -1 if read.json_length is None else read.json_length - (end - start)
        salt = b"" if space.bans is None else space.bans.protocol_salt()
        spelt = _spellings(space, headers, read.head) if len(headers.pairs) > 0 else b""
        digests: bytes = read.head.digest(hash_bytes) + hasher.digest()
        return key_of(space, headers, b"%b%d %b %b" % (digests, json_length, spelt, salt))

    def message(self, request: Request, model: Model) -> HttpRequest:
        message, length = super().message(request, model), _read(request).json_length
        if length is not None:
            message.headers.append((message.spelling.get(JSON_LENGTH, JSON_LENGTH), b"%d" % length))
        return message

    def ignored_headers(self, model: Model) -> frozenset[bytes]:
        """Ignores `ce-id`, which would forbid storing any response from MLServer.

        MLServer marks every response as a CloudEvent, whose id is the request's.
        """
        return frozenset([_CLOUD_EVENT_ID])

    def answers(self, query: Query, reply: Reply) -> Answers:
        response, request = response_of(reply), _read(query.request)
        is_compressed = bool(encoding_of(response))
        plain = inflated(response.body, _MOST_INFLATED) if is_compressed else response.body
        if not (plain and self.is_reusable(query, response)):
            return Answers([], Reason.UNCACHEABLE)
        described = self.head_for_others(query, reply)
        events = [each for each in response.headers if each[0].lower().startswith(b"ce-")]
        lengths = values_of(response.headers, JSON_LENGTH)
        try:
            json_end = int(lengths[0]) if lengths else len(plain)
            read = RestBody(plain, min(json_end, len(plain)))
            quoted = plain[read.value[0] : read.value[1]]
            given = _text_of(quoted)
        except ValueError:
            return Answers([], Reason.UNCACHEABLE)
        if fault := fault_in(read, plain, json_end, query.version.name):
            return Answers([], fault)
        flags = is_compressed, bool(given) or not request.id, _unnamed(query, quoted)
        head = _head_template(described + events, given)
        stored = stored_form(head, plain, json_end if lengths else 0, read, flags)
        if (request.id and given not in (request.id, b"")) or not query.may_share(stored):
            return Answers([], Reason.UNCACHEABLE)
        return Answers([stored])

    def reply(self, query: Query, bodies: list[bytes]) -> Outcome:
        stored, request = bodies[0], _read(query.request)
        head_size, json_length, member, value, after, compressed, echoes, unnamed = (
            _LAYOUT.unpack_from(stored)
        )
        start: int = _LAYOUT.size + head_size
        text, quoted, view = request.id, request.quoted_id if echoes else b"", memoryview(stored)
        if unnamed == Unnamed.INVENTED and not quoted:
            text = str(uuid.uuid4()).encode()
            quoted = b'"%b"' % text
        quoted = quoted or _BLANK_IDS.get(unnamed, b"")
        before, behind = (value, value) if quoted else (member, after)
        outcome = Outcome(b"".join([view[start : start + before], quoted, view[start + behind :]]))
        outcome.head = _with_id(stored[_LAYOUT.size : start], text)
        if json_length:
            length = json_length + len(outcome.body) - (len(stored) - start)
            outcome.head += b"%b: %d\r\n" % (JSON_LENGTH, length)
        outcome.may_compress = compressed
        return outcome

    def agree(self, first: bytes, second: bytes, comparison: Comparison) -> bool:
        return same_outputs(*_without_id(first), *_without_id(second), comparison.tolerance)

    def model_behind(self, request: Request) -> str:
        return self.name

    def pack(self, request: Request) -> bytes:
        read = _read(request)
        (start, end), headers = read.id_span, read.head.of_the_body
        body = (
            read.body
            if read.head.header(b"content-encoding")
            else read.plain[:start] + read.plain[end:]
        )
        if read.json_length is not None:
            length = read.json_length - (len(read.body) - len(body))
            headers = [*headers, (JSON_LENGTH, b"%d" % length)]
        return super().pack(Post(read.head.with_headers(headers), body))


KSERVE_REST: Final = KServeRest()


def stored_form(
    head: bytes, plain: bytes, json_length: int, read: RestBody, flags: tuple[bool, bool, int]
) -> bytes:
    """Writes a response as an answer: a `_LAYOUT`, the header lines, and the body less its id.

    `plain` is the decompressed body, and `read` says where its parts lie. `json_length` is zero if
    it has no binary tensors. `flags` are the last three fields of the layout.
    """
    (member, after), (value, value_end) = read.member, read.value
    filler = b""
    if not read.outside.has_id_hole:  # then a caller's goes first, where Triton puts it
        member = value = value_end = plain.index(b"{") + 1
        filler = b"" if "id" in read.outside.document else b'"id":,'
        flags = flags if filler else (flags[0], False, Unnamed.ABSENT)
        after = member
    growth, place = len(filler) - (value_end - value), value + max(0, len(filler) - 1)
    json_length = json_length and json_length + growth
    layout = _LAYOUT.pack(len(head), json_length, member, place, after + growth, *flags)
    view = memoryview(plain)
    return b"".join([layout, head, view[:value], filler, view[value_end:]])


def _unnamed(query: Query, quoted: bytes) -> Unnamed:
    """Infers what `id` the server gives a request that has none.

    `quoted` is the `id` in the response to this query, as JSON spells it.
    """
    if not _text_of(quoted):
        return {b'""': Unnamed.EMPTY, b"null": Unnamed.NULL}.get(quoted, Unnamed.ABSENT)
    # An echo does not show it. A server that names itself Triton adds no id; the others do.
    is_absent = query.request.id and query.model.policy.is_triton
    return Unnamed.ABSENT if is_absent else Unnamed.INVENTED


def _without_id(stored: bytes) -> tuple[bytes, int]:
    """Returns a stored response's body with no `id`, and where its JSON ends."""
    head_size, json_length, member, _, after, *_ = _LAYOUT.unpack_from(stored)
    start = _LAYOUT.size + head_size
    body = stored[start : start + member] + stored[start + after :]
    return body, json_length - (after - member) if json_length else len(body)


def _head_template(headers: Headers, response_id: bytes) -> bytes:
    """Writes the header lines to store, with a mark in place of each value that is the `id`."""
    lines = []
    for name, value in for_a_rewritten_body(headers):
        lowered = name.lower()
        if lowered == _CLOUD_EVENT_ID or (lowered.endswith(b"id") and value == response_id):
            lines.append(lines_of([(name, b"")]).replace(b"\r\n", _ID_MARK + b"\r\n"))
        elif lowered not in _SET_FOR_EACH_REPLY:
            lines.append(lines_of([(name, value)]))
    return b"".join(lines)


def _with_id(head: bytes, text: bytes) -> bytes:
    """Puts an `id` in stored header lines, or drops those for it if no header could hold it."""
    if _ID_MARK not in head:
        return head
    if _FIT_FOR_A_HEADER.fullmatch(text):
        return head.replace(_ID_MARK, text)
    return b"".join([line for line in head.splitlines(True) if _ID_MARK not in line])


def _spellings(space: Keyspace, headers: KeyedHeaders, head: PostHead) -> bytes:
    """Returns the keyed headers' names in the case that the client sent, for the key.

    Triton shows them to a model in that case. For any other server, the result is empty.
    """
    if not space.triton:
        return b""
    keyed = [name for name, _ in headers.pairs if name not in _SPELT_BY_CLIENTS]
    return length_prefixed(*[head.spelling.get(n, n) for n in keyed if space.keys_header(n)])


def _text_of(quoted: bytes) -> bytes:
    """Decodes a JSON string to UTF-8; empty for null. Raises UntranslatableError."""
    try:
        text: str = (orjson.loads(quoted) or "") if quoted else ""
    except orjson.JSONDecodeError:
        raise UntranslatableError("id is not a valid JSON string") from None
    return text.encode()


def _read(request: Request) -> RestInference:
    assert isinstance(request, RestInference)
    return request
