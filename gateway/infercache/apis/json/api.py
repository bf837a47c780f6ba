"""A JSON route: like an opaque one, but for what its key leaves out, and for its batches."""

from typing import Final

from xxhash import xxh3_128_digest

from infercache.apis.compare_json import same_json
from infercache.apis.http import (
    QUICK_BYTES,
    encoding_of,
    for_a_rewritten_body,
    response_of,
)
from infercache.apis.json.echoes import EchoError, check_unquoted, filled, with_holes
from infercache.apis.json.request import JsonPost, Layout, read_json
from infercache.apis.json.rows import (
    ROW_MARK,
    FieldsDifferError,
    TiedToItsBatchError,
    cut_response,
    join_rows,
    row_in,
)
from infercache.apis.json.text import members
from infercache.apis.opaque import Opaque, stored_form
from infercache.apis.post import Post, PostHead
from infercache.cache.api import Answers, Sharing
from infercache.cache.comparison import Comparison
from infercache.cache.plan import Mode, Query
from infercache.config.routes import JSON, Route
from infercache.protocol.key import Keyspace
from infercache.protocol.outcome import Outcome, Reason
from infercache.protocol.request import Batch, Request, UnsplittableError
from infercache.protocol.status import Reply
from infercache.telemetry.logs import log
from infercache.transport.http_headers import lines_of

_LONGEST_NAME: Final = 512


class JsonApi(Opaque):
    """The API of one JSON route, whose settings say which fields are ignored or are its batch."""

    def __init__(self, route: Route | None) -> None:
        self.name = JSON
        self._layout = Layout(route)
        self.reads_responses = route is not None and bool(route.ignore_fields or route.batch)

    def read(self, head: PostHead, body: bytes) -> Post | None:
        return read_json(head, body, self._layout)

    def is_quick_to_read(self, size: int) -> bool:
        return size <= QUICK_BYTES

    def rows_in(self, request: Request) -> int | None:
        return request.rows or None

    def batch(self, request: Request) -> Batch:
        return _read(request).batch()

    def kind_of(self, request: Request) -> bytes:
        read = _read(request)
        kind: bytes = xxh3_128_digest(read.head.line.encode() + read.batch().keyed_envelope)
        return kind

    def describe(self, space: Keyspace, request: Request) -> list[tuple[str, str]]:
        read = _read(request)
        parts = [*self.describe_head(read), ("body, with no white space", space.brief(read.keyed))]
        if names := sorted({field.name for field in read.ignored}):
            parts.append(("sent, with values not keyed", ", ".join(names)))
        return parts

    def sharing(self, query: Query, reply: Reply) -> Sharing:
        sharing = super().sharing(query, reply)
        if sharing is Sharing.AS_IT_GROWS and _is_rewritten(query):
            return Sharing.WHEN_COMPLETE
        return sharing

    def answers(self, query: Query, reply: Reply) -> Answers:
        if not _is_rewritten(query):
            return super().answers(query, reply)
        request, response = _read(query.request), response_of(reply)
        if encoding_of(response) or not (response.body and self.is_reusable(query, response)):
            return Answers([], Reason.UNCACHEABLE)
        head = lines_of(for_a_rewritten_body(self.head_for_others(query, reply)))
        try:
            if query.mode is Mode.ROWS:
                stored = [row.stored() for row in cut_response(head, response.body, request)]
            else:
                body = with_holes(response.body, request.ignored)
                check_unquoted(head + body, request.ignored)
                stored = [stored_form(head, body)]
        except UnsplittableError:
            raise
        except ValueError as error:
            refused = Answers([], Reason.UNCACHEABLE)
            refused.why = _why_not_stored(error)
            return refused
        if not self.may_pass_on(query, b"".join(stored)):
            return Answers([], Reason.UNCACHEABLE)
        return Answers(stored)

    def reply(self, query: Query, bodies: list[bytes]) -> Outcome:
        request = _read(query.request)
        if query.mode is not Mode.ROWS:
            outcome = super().reply(query, bodies)
            outcome.body = filled(outcome.body, request.ignored)
            return outcome
        rows = [row_in(each) for each in bodies]
        try:
            outcome = Outcome(join_rows(rows, request, Comparison.under(query.model.policy)))
        except FieldsDifferError as error:
            log.warning(
                "a batch's responses differ beside their lists, so it is not cached",
                model=query.model.name,
                field=", ".join(error.paths)[:_LONGEST_NAME],
                hint="if the field is no part of the answer, add it to ignore_response_fields",
            )
            raise
        outcome.head = rows[0].head.encode("latin-1")
        return outcome

    def agree(self, first: bytes, second: bytes, comparison: Comparison) -> bool:
        if not (first.startswith(ROW_MARK) and second.startswith(ROW_MARK)):
            return super().agree(first, second, comparison)
        path = self._layout.response_list
        one, other = row_in(first).as_a_response(path), row_in(second).as_a_response(path)
        return same_json(one, other, comparison)

    def model_behind(self, request: Request) -> str:
        """Names the path, and the body's `model` if it has one, as Ollama's bodies do."""
        read = _read(request)
        try:
            model = members(read.envelope or read.text).get("model", b"")
        except ValueError:
            model = b""
        return f"{super().model_behind(request)} {model[:_LONGEST_NAME].decode(errors='replace')}"

    def pack(self, request: Request) -> bytes:
        return super().pack(Post(_read(request).head, _read(request).text))


def _why_not_stored(error: ValueError) -> str:
    if isinstance(error, EchoError):
        return "has an ignored field's value where a hit could not replace it"
    if isinstance(error, TiedToItsBatchError):
        return str(error)
    return "is not strict JSON with a list where `batch` says"


def _is_rewritten(query: Query) -> bool:
    """Whether the answer to a query is stored in another form than the server gave it."""
    return query.mode is Mode.ROWS or bool(_read(query.request).ignored)


def _read(request: Request) -> JsonPost:
    assert isinstance(request, JsonPost)
    return request
